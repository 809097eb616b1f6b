"""Writes the first tutorial's workbook of made-up patients: `python -m tests.journeys.vendor_workbook`."""

import pandas as pd
from openpyxl import Workbook

from clinigate.datasets import simulate
from clinigate.datasets.live_year import with_vendor_score
from tests.manual import DOCS

WORKBOOK = DOCS / "tutorials" / "vendor-extract.xlsx"


def cohort():
    """The vendor's score fits another hospital, and is too high for this one."""
    patients = with_vendor_score(simulate(4000, 3, "local"), release=1)
    return patients.assign(
        score=((100 * patients.score).round(1) / 100).mask(patients.index % 100 == 7),
        readmitted=patients.readmitted.mask(patients.index % 200 == 11),
    )


def write():
    patients = cohort()
    table = pd.DataFrame(
        {
            "MRN": patients.patient_id.str[-7:],
            "Discharged": pd.to_datetime(patients.discharge_date).dt.strftime("%d/%m/%Y"),
            "Sex": patients.sex.str.title().mask(patients.index % 9 == 0, patients.sex.str.upper()),
            "Age": patients.age,
            "Risk score": (100 * patients.score).round(1).astype(object).fillna("N/A"),
            "Status at 30 days": patients.readmitted.map({1: "Readmitted", 0: "Not readmitted"}).fillna(
                "Lost to follow-up"
            ),
            "Simulated": "yes",
        }
    )
    book = Workbook()
    book.active.title = "About"
    book.active.append(["Simulated patients and a made-up vendor's scores. Nobody here is real."])
    sheet = book.create_sheet("Discharges")
    for row in (["Readmission risk, 2025"], [], list(table), *table.values.tolist(), ["Total", len(table)]):
        sheet.append(row)
    book.save(WORKBOOK)


if __name__ == "__main__":
    write()
