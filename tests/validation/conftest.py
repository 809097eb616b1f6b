import shutil

import numpy as np
import pandas as pd
import pytest

from clinigate import sdk
from clinigate.datasets import simulate


@pytest.fixture(scope="session")
def patients():
    """An AUC near 0.75 and 10% of events, calibrated unless `shift` or `slope` says otherwise."""

    def draw(n, seed=0, shift=0.0, slope=1.0, mean=-2.56, sd=1.0, **columns):
        rng = np.random.default_rng(seed)
        logit = rng.normal(mean, sd, n)
        truth = 1 / (1 + np.exp(-(shift + mean + slope * (logit - mean))))
        outcome = (rng.random(n) < truth).astype(int)
        return pd.DataFrame({"risk": 1 / (1 + np.exp(-logit)), "outcome": outcome, **columns})

    return draw


@pytest.fixture(scope="session")
def validate():
    return lambda table, **options: sdk.validate(table, **{"score": "risk", "outcome": "outcome"} | options)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    simulate(12_000, 1, hospital="development").to_csv(folder / "development.csv", index=False)
    sdk.train("readmission", folder / "development.csv", home=folder / "home")
    return folder


@pytest.fixture
def development(trained, home):
    """The file that `readmission@1` was fitted on, with that version registered in this test's home."""
    shutil.copytree(trained / "home", home)
    return trained / "development.csv"


@pytest.fixture(scope="session")
def similar():
    """New patients like the development ones. Copy before changing."""
    return simulate(8000, 2, hospital="similar")
