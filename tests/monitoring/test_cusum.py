"""The CUSUM against R's, and its limits against a plain simulation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from clinigate.stats.counts import grouped_slope
from clinigate.stats.cusum import CusumLimits, cusum_path, cusum_weights

FOLDER = Path(__file__).parents[1] / "reference-values"
FIXTURES = json.loads((FOLDER / "oracle.json").read_text())["fixtures"]


@pytest.mark.parametrize("name", FIXTURES)
def test_the_path_is_rs(name):
    rows = pd.read_csv(FOLDER / f"{name}.csv")
    for expected in FIXTURES[name]["cusum"]:
        path = cusum_path(
            cusum_weights(rows.risk.to_numpy(), rows.outcome.to_numpy(), 1, expected["odds_ratio"])
        )
        assert (path[-1], path.max()) == pytest.approx((expected["final"], expected["max"]), abs=1e-9)


@pytest.mark.parametrize(
    "name", ["well_calibrated", "miscalibrated", "ties", "inverted", "separated", "constant"]
)
def test_the_grouped_slope_is_rs(name):
    groups = pd.read_csv(FOLDER / f"{name}.csv").groupby("risk").outcome.agg(["size", "sum"]).astype(float)
    slope, _ = grouped_slope(logit(groups.index.to_numpy()), *groups.to_numpy().T)
    expected = (FIXTURES[name]["overall"]["calibration"]["slope"] or {}).get("estimate")
    assert np.isnan(slope) if expected is None else slope == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("odds", [(1.25, 1.875), (0.8, 1 / 1.875)])
@pytest.mark.parametrize("weekly", [10, 50, 200, 1000])
def test_a_model_at_the_edge_of_tolerance_alarms_in_about_one_year_in_forty(weekly, odds):
    rng, risks, years = np.random.default_rng(0), np.array([0.03, 0.1, 0.3]), 4000
    limits, true = CusumLimits(*odds, 0.025 / 52), expit(logit(risks) + np.log(odds[0]))
    sums, alarmed = np.zeros(years), np.zeros(years, bool)
    for _ in range(52):
        counts = rng.multinomial(rng.poisson(weekly), [0.5, 0.35, 0.15])
        events = rng.binomial(counts, true, (years, 3)).sum(axis=1)
        cost = counts @ np.log((1 - risks + odds[1] * risks) / (1 - risks + odds[0] * risks))
        sums = np.maximum(sums + events * np.log(odds[1] / odds[0]) - cost, 0)
        alarmed |= sums > limits.after(risks, counts)
    # With one event a week, the sum moves in steps too coarse to spend it all.
    assert (0.008 if weekly > 10 else 0) < alarmed.mean() < 0.03
