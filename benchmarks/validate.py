"""A million rows with 12 inputs, 11 subgroups and 12 months, Parquet to finished report, beside NannyML."""

import json
from functools import partial

from benchmarks import workload
from benchmarks.harness import CLINIGATE, HERE, alternate, peer_python, report, timed


def run(folder, rounds):
    home, local, reference, small = (
        folder / name for name in ("home", "local.parquet", "reference.parquet", "small.csv")
    )
    workload.cohort(1_000_000, seed=2).to_parquet(local)
    workload.cohort(100_000, seed=3).to_parquet(reference)
    workload.cohort(1000, seed=4).to_csv(small, index=False)
    workload.go_live(home)
    scores = [
        *(
            "--score",
            "vendor_risk",
            "--outcome",
            "readmitted",
            "--patient",
            "patient_id",
            "--time",
            "discharged",
        ),
        *("--threshold", 0.15, *(f"--subgroup={column}" for column in workload.SUBGROUPS)),
    ]
    python = peer_python("nannyml", "nannyml==0.13.1", "statsmodels", "pandas<3", "pyarrow")
    commands = {
        "clinigate": [
            CLINIGATE,
            "validate",
            local,
            *scores,
            "--reference",
            reference,
            "--out",
            folder / "report",
        ],
        "nannyml": [
            python,
            HERE / "peers" / "nannyml_report.py",
            local,
            reference,
            folder,
            ",".join(workload.SUBGROUPS),
            *workload.INPUTS,
        ],
    }

    def measure(title, commands):
        report(
            title,
            alternate({name: partial(timed, command, home) for name, command in commands.items()}, rounds),
        )

    measure("Validating a million scores", commands)
    ours = json.loads((folder / "report" / "report.json").read_text())["subgroups"]
    for subgroup, theirs in json.loads((folder / "subgroups.json").read_text()).items():
        column, level = subgroup.split(": ")
        assert abs(ours[column][level]["auc"]["estimate"] - theirs) < 1e-9, "the contenders disagree"

    with_model = [CLINIGATE, "validate", local, "--model", workload.MODEL, "--out", folder / "report"]
    measure("The same, scoring every row with 300 trees first", {"clinigate": with_model})
    measure(
        "Validating 1,000 scores to JSON", {"clinigate": [CLINIGATE, "validate", small, *scores, "--json"]}
    )
    measure("clinigate --help", {"clinigate": [CLINIGATE, "--help"]})
