"""Logistic regression, with a ridge penalty chosen on the validation part."""

from typing import Self

import numpy as np
import sklearn
from sklearn.linear_model import LogisticRegression

from clinigate.contracts.progress import Progress
from clinigate.inference.graphs import GraphWriter
from clinigate.training.features import Matrix
from clinigate.training.learners import Examples, Learner, best_of

# A weaker penalty would give a rare level with no events a risk near zero, and tuning would not notice.
INVERSE_PENALTIES = (0.03, 0.1, 0.3, 1.0)


class Logistic(Learner):
    scaled = True
    keeps_gaps = False

    def __init__(self, training: Examples, inverse_penalty: float) -> None:
        self.regression = LogisticRegression(solver="newton-cholesky", tol=1e-8)
        # Weighting the rows is the same as setting C, which scikit-learn 1.10 deprecates.
        weights = np.full(len(training.outcomes), inverse_penalty)
        self.regression.fit(training.features, training.outcomes, sample_weight=weights)
        self.settings = {"C": inverse_penalty}
        self.libraries = {"scikit-learn": sklearn.__version__}

    @classmethod
    def fit(cls, training: Examples, validation: Examples, seed: int, progress: Progress) -> Self:
        return best_of(INVERSE_PENALTIES, lambda each: cls(training, each), validation, progress)

    def predict(self, features: Matrix) -> Matrix:
        return np.asarray(self.regression.predict_proba(features)[:, 1])

    def export(self, graph: GraphWriter, features: str) -> str:
        # In 32 bits, the rounding of this sum would depend on the size of the batch.
        weighted = graph.add("MatMul", features, self.regression.coef_.T)
        return graph.add("Sigmoid", graph.add("Add", weighted, self.regression.intercept_))
