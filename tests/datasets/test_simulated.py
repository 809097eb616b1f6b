import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from clinigate.datasets import HOSPITALS, simulate


@settings(max_examples=15)
@given(st.integers(1, 300), st.integers(0, 1000), st.sampled_from(list(HOSPITALS)))
def test_a_cohort_has_the_rows_asked_for_in_date_order_within_a_year(rows, seed, hospital):
    cohort = simulate(rows, seed, hospital)
    assert cohort["encounter_id"].nunique() == len(cohort) == rows
    assert cohort["discharge_date"].is_monotonic_increasing
    assert cohort["discharge_date"].str.startswith("2025-").all()
    assert cohort["simulated"].all()
    assert cohort.equals(simulate(rows, seed, hospital))


def test_hospitals_and_seeds_share_no_patient():
    patients = [
        set(simulate(200, seed, hospital)["patient_id"]) for hospital in HOSPITALS for seed in (1, 11)
    ]
    assert len(set.union(*patients)) == sum(map(len, patients))


def test_a_patient_who_returns_is_the_same_person_and_stays_away_over_30_days():
    cohort = simulate(5000)
    visits = cohort.groupby("patient_id")
    assert (visits.size() > 1).mean() > 0.1
    assert (visits[["sex", "age", "diabetes", "heart_failure"]].nunique() == 1).all(axis=None)
    assert pd.to_datetime(cohort["discharge_date"]).groupby(cohort["patient_id"]).diff().min().days > 30


@pytest.mark.parametrize("hospital", ["development", "local"])
def test_outcomes_follow_the_teaching_texts_effects(hospital):
    cohort = simulate(60_000, hospital=hospital).dropna()
    effects = {
        "age": 0.05,
        "prior_admissions": 0.7,
        "comorbidities": 0.25,
        "heart_failure": 1.3,
        "haemoglobin": -0.25,
    }
    fitted = LogisticRegression(C=1e6, solver="newton-cholesky").fit(
        cohort[list(effects)], cohort["readmitted"]
    )
    np.testing.assert_allclose(fitted.coef_[0], list(effects.values()), rtol=0.1)
    assert 0.08 < cohort["readmitted"].mean() < 0.18
