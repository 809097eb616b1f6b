"""A million rows with 12 inputs, 11 subgroups and 12 months, Parquet to finished report, beside two peers."""

import json

from benchmarks import workload
from benchmarks.harness import CLINIGATE, HERE, MONITORS, peer_python, race

SCORES = ["--score=vendor_risk", "--outcome=readmitted", "--patient=patient_id", "--time=discharged"]
USUAL = [*SCORES, "--threshold=0.15", *(f"--subgroup={column}" for column in workload.SUBGROUPS)]


def run(folder, rounds, rows=1_000_000):
    home, local, reference, small = (
        folder.absolute() / name for name in ("home", "local.parquet", "reference.parquet", "small.csv")
    )
    workload.cohort(rows, seed=2).to_parquet(local)
    workload.cohort(rows // 10, seed=3).to_parquet(reference)
    workload.cohort(1000, seed=4).to_csv(small, index=False)
    out = {name: folder.absolute() / name for name in ("clinigate", "nannyml", "seismometer")}
    for path in out.values():
        path.mkdir()

    def measure(title, **commands):
        race(title, commands, home, rounds)

    measure(
        f"Validating {rows:,} scores",
        clinigate=[CLINIGATE, "validate", local, *USUAL, "--reference", reference, "--out", out["clinigate"]],
        nannyml=[
            peer_python("nannyml", *MONITORS["nannyml"]),
            HERE / "peers" / "nannyml_report.py",
            *(local, reference, out["nannyml"], ",".join(workload.SUBGROUPS), *workload.INPUTS),
        ],
        seismometer=[
            peer_python("seismometer", "seismometer==0.5.0"),
            HERE / "peers" / "seismometer_report.py",
            *(local, out["seismometer"], *workload.SUBGROUPS),
        ],
    )
    for peer in ("nannyml", "seismometer"):
        check_aucs(out["clinigate"], out[peer])

    workload.go_live(home)
    with_model = [CLINIGATE, "validate", local, "--model", workload.MODEL, "--out", out["clinigate"]]
    measure("The same, scoring every row with 300 trees first", clinigate=with_model)
    measure("Validating 1,000 scores to JSON", clinigate=[CLINIGATE, "validate", small, *USUAL, "--json"])
    measure("clinigate --help", clinigate=[CLINIGATE, "--help"])


def check_aucs(ours, theirs):
    aucs = {
        f"{column}: {level}": found["auc"]["estimate"]
        for column, levels in json.loads((ours / "report.json").read_text())["subgroups"].items()
        for level, found in levels.items()
    }
    others = json.loads((theirs / "subgroups.json").read_text())
    assert aucs.keys() == others.keys(), f"{theirs.name} has other subgroups"
    assert all(abs(auc - others[name]) < 1e-9 for name, auc in aucs.items()), f"{theirs.name} disagrees"
