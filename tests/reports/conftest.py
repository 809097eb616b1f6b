import pytest

from tests.reports.documents import Report, cohort


@pytest.fixture(scope="session")
def full(cli, tmp_path_factory):
    """A report with every section that one score a row can have, from the real command."""
    folder = tmp_path_factory.mktemp("full")
    local = cohort().astype({"died": "Int64"})
    local.loc[:39, "died"] = None
    local.loc[40:46, "ward"] = "burns"
    local.to_csv(folder / "local.csv", index=False)
    cohort(odds=2, seed=2).eval("risk = risk ** 1.5").to_csv(folder / "earlier.csv", index=False)
    options = (
        "--score risk --outcome died --patient patient --time day --subgroup sex --subgroup ward "
        "--compare old --threshold 0.285 --threshold 0.1 --sensitivity 0.8 "
        "--site Northfield --reference earlier.csv --out out"
    )
    cli("validate", "local.csv", *options.split(), cwd=folder)
    return Report.read(folder / "out")
