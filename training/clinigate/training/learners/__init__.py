"""The ways to fit a model. A new one is a subclass of `Learner` and a line in `LEARNERS`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from clinigate.contracts.errors import BadInput
from clinigate.contracts.inputs import Input
from clinigate.contracts.progress import Progress
from clinigate.inference.graphs import GraphWriter
from clinigate.training.features import Matrix
from clinigate.training.splitting import Rows


class Listed(NamedTuple):
    title: str
    path: str
    """Named, not imported, so that a run loads only its own learner's library."""
    most_values: int
    """Rows times features. A comparison's folds are subsampled to this, which takes seconds to fit."""
    library: str = "sklearn"
    sequential: bool = False
    """Whether it reads timed measurements step by step."""

    @property
    def missing(self) -> str | None:
        """Why it cannot run here."""
        if find_spec(self.library):
            return None
        package = "'.[torch]'" if self.library == "torch" else self.library
        return f"{self.library} is not installed (pip install {package})"


# Simplest first.
LEARNERS = {
    "logistic": Listed("Logistic regression", "logistic:Logistic", 20_000_000),
    "naive-bayes": Listed("Naive Bayes", "bayes:NaiveBayes", 20_000_000),
    "svm": Listed("Support vector machine", "svm:SupportVectors", 5_000_000),
    "tree": Listed("Decision tree", "trees:DecisionTree", 20_000_000),
    "forest": Listed("Random forest", "trees:RandomForest", 5_000_000),
    "xgboost": Listed("XGBoost", "boosting:Boosting", 5_000_000, "xgboost"),
    "network": Listed("Neural network", "network:Network", 5_000_000, "torch"),
    "lstm": Listed("LSTM", "lstm:Lstm", 5_000_000, "torch", sequential=True),
}
ESTIMATORS = {
    "linear": Listed("Linear regression", "estimators:Linear", 20_000_000),
    "xgboost": Listed("XGBoost", "boosted_estimates:BoostedEstimates", 5_000_000, "xgboost"),
}
"""In their place, for a quantity."""


class Examples(NamedTuple):
    features: Matrix
    outcomes: Matrix
    patients: Rows | None = None
    """Without them, every row is a patient."""
    numbers: Sequence[Input] = ()
    """The inputs that its first features stand for."""
    indicators: int = 0
    """How many of its last features can only be 0 or 1."""


class Learner(ABC):
    """An instance is a fitted model."""

    scaled: ClassVar[bool]
    """Whether it needs numbers on a common scale."""
    keeps_gaps: ClassVar[bool]
    """Whether it takes NaN for a missing number."""

    settings: dict[str, Any]
    """What tuning chose, for the manifest."""
    libraries: dict[str, str]

    @classmethod
    @abstractmethod
    def fit(cls, training: Examples, validation: Examples, seed: int, progress: Progress) -> Self:
        """Fit to `training` and tune on `validation`, with the same result on any number of cores."""

    @abstractmethod
    def predict(self, features: Matrix) -> Matrix:
        """Risks from the library itself, which the graph must reproduce."""

    @abstractmethod
    def export(self, graph: GraphWriter, features: str) -> str:
        """Write the model into the graph, and return the name of its risk."""

    def split_points(self) -> set[tuple[int, float]]:
        """Each feature and value at which the risk jumps."""
        return set()


def find_learner(name: str, quantity: bool = False) -> type[Learner]:
    listed = (ESTIMATORS if quantity else LEARNERS)[name]
    if listed.missing:
        raise BadInput(f"Cannot train the learner '{name}': {listed.missing}.")
    learner: type[Learner] = resolve_name(f"{__name__}.{listed.path}")
    return learner


Setting = TypeVar("Setting")
Fitted = TypeVar("Fitted", bound=Learner)


def best_of(
    settings: Sequence[Setting], fit: Callable[[Setting], Fitted], validation: Examples, progress: Progress
) -> Fitted:
    """The fit with the lowest log loss on the validation part."""
    candidates = []
    with one_core():
        for setting in settings:
            candidates.append(fit(setting))
            progress(len(candidates), len(settings))
        return min(
            candidates, key=lambda one: _log_loss(one.predict(validation.features), validation.outcomes)
        )


def linear(graph: GraphWriter, features: str, weights: Matrix, intercept: Matrix) -> str:
    """In 64 bits, since in 32 the rounding of this sum would depend on the size of the batch."""
    return graph.add("Add", graph.add("MatMul", features, weights), intercept)


def _log_loss(risks: Matrix, outcomes: Matrix) -> float:
    return -float(np.log(np.where(outcomes == 1, risks, 1 - risks).clip(min=1e-15)).mean())


def one_core() -> AbstractContextManager[object]:
    """For linear algebra, whose threads would add up in an order that depends on their number."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1)
    return limit


@cache
def _thread_pools() -> ThreadpoolController:
    """Found once, since searching the loaded libraries can deadlock with a thread that is loading one."""
    import_module("scipy.linalg")  # it has a pool of its own
    return ThreadpoolController()
