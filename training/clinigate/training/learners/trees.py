"""A decision tree and a random forest, in which no leaf describes fewer than twenty patients."""

from typing import Any, NamedTuple, Self

import numpy as np
import sklearn
from scipy.special import logit
from sklearn.tree import DecisionTreeRegressor

from clinigate.contracts.progress import Progress
from clinigate.inference.graphs import GraphWriter
from clinigate.training.features import Matrix
from clinigate.training.learners import Examples, Learner, best_of
from clinigate.training.learners.ensembles import LEAF, Tree, splits_of, write_trees
from clinigate.training.learners.scaling import Scaling
from clinigate.training.splitting import Rows

FEWEST_IN_A_LEAF = 20
# As if each leaf had this many more rows at the overall event rate, so that no risk is 0 or 1.
PRIOR_ROWS = 5
DEPTHS = (3, 4, 6, 8)
TREES = 100
MOST_LEAVES = (32, 128)
SHARE_A_TREE = 0.632  # as many different patients as a bootstrap sample has
MOST_PATIENTS_A_TREE = 20_000
FEATURES_A_NODE = 0.3


class _Grown(NamedTuple):
    tree: DecisionTreeRegressor
    risks: Matrix
    """By node."""

    def predict(self, features: np.ndarray) -> Matrix:
        return np.asarray(self.risks[self.tree.apply(features, check_input=False)])

    def written(self, weight: float) -> Tree:
        nodes = self.tree.tree_
        # scikit-learn sends `x <= threshold` left: for 32-bit x, that is `x <` the next such number above it.
        rounded = nodes.threshold.astype(np.float32)
        above = np.where(rounded > nodes.threshold, rounded, np.nextafter(rounded, np.float32(np.inf)))
        return {
            "left_children": nodes.children_left.tolist(),
            "right_children": nodes.children_right.tolist(),
            "split_indices": nodes.feature.clip(min=0).tolist(),
            "split_conditions": np.where(nodes.children_left == LEAF, weight * self.risks, above).tolist(),
            "default_left": [0] * nodes.node_count,
        }


class _Grower:
    def __init__(self, training: Examples, seed: int) -> None:
        self._features, self._outcomes = _rounded(training.features), training.outcomes
        patients = np.arange(len(self._outcomes)) if training.patients is None else training.patients
        self._by_patient: Rows = np.argsort(patients, kind="stable")
        _, self._firsts, self._counts = np.unique(
            patients[self._by_patient], return_index=True, return_counts=True
        )
        self._rng = np.random.default_rng(seed)
        self.patients = len(self._counts)

    def grow(self, patients: int, **limits: Any) -> _Grown:
        """Splits come from one row of each patient, so that the size of a leaf counts patients."""
        chosen = np.sort(self._rng.choice(self.patients, patients, replace=False))
        rows = self._by_patient[self._firsts[chosen] + self._rng.integers(self._counts[chosen])]
        # On a 0/1 outcome, squared error is Gini impurity.
        tree = DecisionTreeRegressor(
            min_samples_leaf=FEWEST_IN_A_LEAF, random_state=self._rng.integers(2**31), **limits
        ).fit(self._features[rows], self._outcomes[rows], check_input=False)
        # Every row has a say in its leaf's risk, since patients with many rows are seldom typical.
        leaves = tree.apply(self._features, check_input=False)
        events, sizes = (np.bincount(leaves, each, tree.tree_.node_count) for each in (self._outcomes, None))
        return _Grown(tree, (events + PRIOR_ROWS * self._outcomes.mean()) / (sizes + PRIOR_ROWS))


class DecisionTree(Learner):
    scaled = False
    keeps_gaps = False

    def __init__(self, trees: list[_Grown], settings: dict[str, Any]) -> None:
        self.trees = trees
        self.settings = settings
        self.libraries = {"scikit-learn": sklearn.__version__}

    @classmethod
    def fit(cls, training: Examples, validation: Examples, seed: int, progress: Progress) -> Self:
        grower = _Grower(training, seed)
        return best_of(
            DEPTHS,
            lambda depth: cls([grower.grow(grower.patients, max_depth=depth)], {"max_depth": depth}),
            validation,
            progress,
        )

    def predict(self, features: Matrix) -> Matrix:
        rounded = _rounded(features)
        return np.asarray(sum(tree.predict(rounded) for tree in self.trees) / len(self.trees))

    def export(self, graph: GraphWriter, features: str) -> str:
        return write_trees(graph, features, self._written())

    def split_points(self) -> set[tuple[int, float]]:
        return splits_of(self._written())

    def _written(self) -> list[Tree]:
        return [tree.written(1 / len(self.trees)) for tree in self.trees]


class RandomForest(DecisionTree):
    """The mean of its trees is then scaled, since averaging pulls every risk towards the middle."""

    def __init__(self, grower: _Grower, patients: int, leaves: int, validation: Examples) -> None:
        limits = {"max_leaf_nodes": leaves, "max_features": FEATURES_A_NODE}
        super().__init__([grower.grow(patients, **limits) for _ in range(TREES)], limits | {"trees": TREES})
        self.scaling = Scaling.fit(self._log_odds(validation.features), validation.outcomes)

    @classmethod
    def fit(cls, training: Examples, validation: Examples, seed: int, progress: Progress) -> Self:
        grower = _Grower(training, seed)
        patients = min(round(SHARE_A_TREE * grower.patients), MOST_PATIENTS_A_TREE)
        # A limit that no tree can reach is the same as any higher one.
        limits = sorted({min(leaves, max(patients // FEWEST_IN_A_LEAF, 2)) for leaves in MOST_LEAVES})
        return best_of(limits, lambda leaves: cls(grower, patients, leaves, validation), validation, progress)

    def predict(self, features: Matrix) -> Matrix:
        return self.scaling.apply(self._log_odds(features))

    def export(self, graph: GraphWriter, features: str) -> str:
        mean = super().export(graph, features)
        odds = graph.add("Div", mean, graph.add("Sub", np.ones(1), mean))
        return self.scaling.export(graph, graph.add("Log", odds))

    def _log_odds(self, features: Matrix) -> Matrix:
        return np.asarray(logit(super().predict(features)))


def _rounded(features: Matrix) -> np.ndarray:
    return np.ascontiguousarray(features, np.float32)
