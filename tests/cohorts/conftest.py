import pytest

from clinigate.cohorts import read_cohort
from clinigate.contracts.inputs import Input
from clinigate.contracts.plan import Plan


@pytest.fixture
def saved(tmp_path):
    def save(content, name="extract.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(saved):
    """Read text or a path as a cohort, with these keys of a plan."""

    def read(content, inputs=(), **keys):
        source = saved(content) if isinstance(content, str | bytes) else content
        return read_cohort(source, Plan(**keys), inputs)

    return read


@pytest.fixture
def column(read):
    """Read these cells as the column `x`, beside a column of row numbers."""

    def column(cells, inputs=(), separator=",", **keys):
        rows = [f'{number}{separator}"{cell}"' for number, cell in enumerate(cells)]
        return read("\n".join([f"row{separator}x", *rows]), inputs, **keys)

    return column


@pytest.fixture(scope="session")
def reasons():
    """Each left-out row's reason, by line."""

    def reasons(cohort):
        rows = zip(cohort.lines.tolist(), cohort.exclusions.codes.tolist(), strict=True)
        return {line: cohort.exclusions.reasons[code].text for line, code in rows if code >= 0}

    return reasons


@pytest.fixture(scope="session")
def inputs():
    return (
        Input(name="age", type="integer", unit="years", range=(0, 120), training_range=(18, 95)),
        Input(
            name="creatinine",
            type="number",
            unit="mg/dL",
            other_units={"umol/L": 1 / 88.4},
            range=(0.1, 25),
            training_range=(0.4, 9),
            required=False,
        ),
        Input(name="a1c", type="category", levels=("None", "Norm", ">7", "NA", "8"), unseen_levels=("8",)),
        Input(name="diabetes", type="boolean"),
    )
