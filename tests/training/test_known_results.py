"""The built-in recipes on the prepared datasets, judged with scikit-learn and plain sums."""

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from clinigate import sdk
from clinigate.datasets import simulate
from clinigate.sdk.site import open_registry


def auc_and_oe(trained, cohort):
    registry = open_registry()
    model = registry.load(registry.find(str(trained)))
    codes = {
        spec.name: cohort[spec.name].map(spec.level_codes) for spec in model.manifest.inputs if spec.levels
    }
    risks = model.risks(cohort.assign(**codes)[[spec.name for spec in model.manifest.inputs]].to_numpy(float))
    return roc_auc_score(cohort["readmitted"], risks), cohort["readmitted"].sum() / risks.sum()


def test_a_simulated_model_suits_a_similar_hospital_and_over_predicts_at_the_local_one():
    trained = sdk.train("readmission", simulate())
    auc, oe = auc_and_oe(trained, simulate(hospital="similar"))
    assert auc > 0.75
    assert 0.95 < oe < 1.05
    auc, oe = auc_and_oe(trained, simulate(hospital="local"))
    assert auc > 0.75
    assert oe < 0.65


def test_diabetes_130_discriminates_and_over_predicts_later_patients(shared, tmp_path):
    dataset = sdk.prepare_dataset("diabetes130", tmp_path, source=shared / "data/diabetes130")
    steps = []
    trained = sdk.train(dataset.recipe, dataset.development.file, progress=lambda done, _: steps.append(done))
    assert (trained.training.learner, trained.excluded, trained.simulated) == ("xgboost", {}, False)
    assert trained.held_out.auc >= 0.65
    assert len(steps) > 100
    assert steps == sorted(steps)
    auc, oe = auc_and_oe(trained, pd.read_csv(dataset.local.file))
    assert auc == pytest.approx(0.65, abs=0.015)
    assert oe == pytest.approx(0.84, abs=0.03)
