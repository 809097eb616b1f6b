"""Reading in chunks, and writing."""

import csv
import gzip
import json
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow.parquet import write_table as write_parquet

from clinigate.cohorts import read_chunks, write_left_out, write_table
from clinigate.cohorts.formats import sources
from clinigate.contracts.errors import BadInput
from clinigate.contracts.inputs import Input
from clinigate.contracts.plan import Plan

DOSE = [Input(name="dose", type="number", range=(0, 5000))]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_SIZE", 64)


def copy(source, out):
    with write_table(out, source) as writer:
        for chunk in read_chunks(source, Plan(), DOSE):
            dose = chunk.inputs[:, 0]
            high = np.ma.masked_array(dose > 1, np.isnan(dose))
            writer.write(chunk.table, {"risk": dose / 10, "high": high, "error": chunk.errors})


def test_the_last_chunk_settles_the_decimal_mark_for_the_first(saved):
    chunks = list(read_chunks(saved("n,dose\n" + "1,1.234\n" * 50 + '2,"0,5"\n'), Plan(), DOSE))
    assert len(chunks) > 3
    assert np.concatenate([chunk.inputs[:, 0] for chunk in chunks]).tolist() == [1234] * 50 + [0.5]
    assert np.concatenate([chunk.lines for chunk in chunks]).tolist() == list(range(2, 53))
    assert chunks[-1].progress == 1


def test_rules_warn_and_totals_are_not_scored(saved):
    plan = Plan(eligibility=[{"column": "ward", "keep": ["A"]}, {"column": "sex", "keep": ["F"]}])
    [chunk] = read_chunks(saved("ward,n,dose\nA,1,1\nB,1,1\n,1,1\nTotal,,3\n"), plan, DOSE)
    ward, sex = plan.eligibility
    assert chunk.errors.tolist() == ["", "", "", "a totals row"]
    assert chunk.warnings[:3].tolist() == [
        sex.unchecked_warning,
        f"{ward.outside_warning}; {sex.unchecked_warning}",
        f"{ward.unchecked_warning}; {sex.unchecked_warning}",
    ]


@pytest.mark.parametrize("name", ["out.csv", "out.TSV", "out.csv.gz", "out.parquet", "out.jsonl"])
def test_the_files_own_columns_come_back_untouched(saved, tmp_path, name):
    copy(saved("id,note,dose\n" + '007,"a, ""b""\tc\né",2.50\n008,,oops\n' * 4), out := tmp_path / name)
    if name.endswith("parquet"):
        rows = pd.read_parquet(out).replace({np.nan: None}).to_dict("records")
    else:
        with (gzip.open if name.endswith("gz") else open)(out, "rt", encoding="utf-8", newline="") as file:
            reader = csv.DictReader(file, delimiter="\t" if "TSV" in name else ",")
            rows = list(map(json.loads, file) if name.endswith("jsonl") else reader)
    assert [list(row.values())[:3] for row in rows] == [
        ["007", 'a, "b"\tc\né', "2.50"],
        ["008", "", "oops"],
    ] * 4
    assert (float(rows[0]["risk"]), str(rows[0]["high"]).lower()) == (0.25, "true")
    assert {rows[1]["risk"], rows[1]["high"]} <= {"", None}
    assert rows[1]["error"] == "dose is unreadable: it must be a number from 0 to 5000"
    assert os.name != "posix" or out.stat().st_mode & 0o777 == 0o600


def test_typed_columns_keep_their_types(saved, tmp_path):
    record = {"id": 7, "ok": True, "dose": 2.5, "seen": "2025-01-31T23:30:00-05:00"}
    copy(saved(json.dumps(record), "in.jsonl"), tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text()).items() >= record.items()
    frame = pd.DataFrame({"dose": [1.5], "seen": pd.to_datetime(["2025-01-31"]), "tags": [[1, 2]]})
    copy(source := saved(frame.to_parquet(), "in.parquet"), tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").dtypes[:3].equals(frame.dtypes)
    copy(source, tmp_path / "out.csv")
    assert '"[1, 2]"' in (tmp_path / "out.csv").read_text()


def test_text_never_becomes_a_formula(saved, tmp_path):
    copy(saved("=head,dose\n=1+1,1\n@SUM(A1),1\n-2+3,1\n+cmd,1\n-1.5,1\n-,1\n"), tmp_path / "out.csv")
    cells = [line.split(",")[0] for line in (tmp_path / "out.csv").read_text().splitlines()]
    assert cells == ["'=head", "'=1+1", "'@SUM(A1)", "'-2+3", "'+cmd", "-1.5", "-"]


def test_a_failure_leaves_the_earlier_file(saved, tmp_path):
    out = saved("earlier", "out.csv")
    with pytest.raises(BadInput, match="line 52"):
        copy(saved("n,dose\n" + "1,2\n" * 50 + "1,2,3\n"), out)
    assert out.read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"extract.csv", "out.csv"}


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("dose\n1\n", "extract.csv", "is the file being read"),
        ("dose\n1\n", "out.xlsx", "End its name with"),
        ("dose,Risk\n1,1\n", "out.csv", "already has a column 'risk'"),
        ("dose\n\n", "out.csv", "no rows"),
    ],
)
def test_refusals(saved, tmp_path, text, name, message):
    with pytest.raises(BadInput, match=message):
        copy(saved(text), tmp_path / name)
    assert (tmp_path / "extract.csv").read_text() == text


def test_rows_left_out_are_listed_without_their_values(read, tmp_path):
    keys = {"patient": "id", "score": "risk", "outcome": "died"}
    write_left_out(
        out := tmp_path / "left-out.csv", read("id,risk,died\nP1,.1,1\n\nP2,high,1\nP3,.2,\n", **keys)
    )
    assert out.read_text() == "line,reason\n4,risk is unreadable\n5,missing outcome\n"
    write_left_out(out, read("id,risk,died\nP1,.1,1\n", **keys))
    assert out.read_text() == "line,reason\n"


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_time_beyond_the_calendar_does_not_stop_a_file(tmp_path, name):
    times = pa.array([2**62, 1_738_366_200_000_000, None], pa.timestamp("us"))
    write_parquet(pa.table({"dose": [1, 2, 3], "seen": times}), tmp_path / "in.parquet")
    copy(tmp_path / "in.parquet", tmp_path / name)
    lines = (tmp_path / name).read_text().splitlines()[-3:]
    assert ["2025-01-31 23:30:00" in line for line in lines] == [False, True, False]
