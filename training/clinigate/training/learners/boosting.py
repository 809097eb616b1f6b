"""Gradient-boosted trees, with their depth and number chosen on the validation part."""

import json
from typing import Any, Self

import numpy as np
import xgboost

from clinigate.contracts.progress import Progress
from clinigate.inference.graphs import GraphWriter
from clinigate.training.features import Matrix
from clinigate.training.learners import Examples, Learner
from clinigate.training.learners.ensembles import splits_of, write_trees

DEPTHS = (2, 3, 4)
MOST_TREES = 1000
PATIENCE = 40
SETTINGS = {"eta": 0.05, "min_child_weight": 5, "lambda": 10, "subsample": 0.8, "colsample_bynode": 0.5}


class Boosting(Learner):
    scaled = False
    keeps_gaps = True
    objective = "binary:logistic", "logloss"
    """And the measure that stops it."""

    def __init__(self, booster: xgboost.Booster, settings: dict[str, Any]) -> None:
        self.booster = booster
        # Early stopping leaves in the booster the trees that it grew after the best round.
        self.tree_count = booster.best_iteration + 1
        self.settings = settings | {"trees": self.tree_count}
        self.libraries = {"xgboost": xgboost.__version__}

    @classmethod
    def fit(cls, training: Examples, validation: Examples, seed: int, progress: Progress) -> Self:
        # Threads would add up in an order that depends on their number.
        common = {"objective": cls.objective[0], "eval_metric": cls.objective[1], "seed": seed, "nthread": 1}
        examples = xgboost.QuantileDMatrix(training.features, training.outcomes, nthread=1)
        watched = [(xgboost.DMatrix(validation.features, validation.outcomes, nthread=1), "validation")]
        candidates = []
        for done, depth in enumerate(DEPTHS):
            settings = SETTINGS | {"max_depth": depth}
            booster = xgboost.train(
                common | settings,
                examples,
                MOST_TREES,
                evals=watched,
                early_stopping_rounds=PATIENCE,
                verbose_eval=False,
                callbacks=[_Reporter(progress, done * MOST_TREES)],
            )
            candidates.append(cls(booster, settings))
        return min(candidates, key=lambda fit: fit.booster.best_score)

    def predict(self, features: Matrix) -> Matrix:
        risks = self.booster.inplace_predict(features, iteration_range=(0, self.tree_count))
        return np.asarray(risks, np.float64)

    def export(self, graph: GraphWriter, features: str) -> str:
        base_risk, trees = self._contents()
        log_odds = graph.add(
            "Add", write_trees(graph, features, trees), np.log([base_risk / (1 - base_risk)])
        )
        return graph.add("Sigmoid", log_odds)

    def split_points(self) -> set[tuple[int, float]]:
        return splits_of(self._contents()[1])

    def _contents(self) -> tuple[float, list[dict[str, Any]]]:
        """The risk before any tree, and the trees in use."""
        learner = json.loads(self.booster.save_raw("json"))["learner"]
        base_risk = float(learner["learner_model_param"]["base_score"].strip("[]"))
        return base_risk, learner["gradient_booster"]["model"]["trees"][: self.tree_count]


class _Reporter(xgboost.callback.TrainingCallback):
    def __init__(self, progress: Progress, done: int) -> None:
        self._progress, self._done = progress, done

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._progress(self._done + epoch + 1, len(DEPTHS) * MOST_TREES)
        return False
