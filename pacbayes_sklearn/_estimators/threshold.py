"""A classifier whose threshold guarantees a recall, a specificity or a precision."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from .._fit.protocol import Certifier, Learner, Schema
from .._fit.thresholds.rules import ThresholdCertifier
from .._fit.thresholds.scores import TARGET_SHARE, level
from .._sklearn_private import StrOptions
from ..exceptions import CertificateWarning
from ..metrics._study import is_conventional, positive_class
from .docstrings import documented
from .parameters import OPEN_UNIT, WRAPPER, Constraints, store_parameters
from .wrapping import Wrapper, scoring_learner


@documented
class CertifiedThresholdClassifier(ClassifierMixin, Wrapper):
    """Picks the threshold that guarantees a target, and certifies a second metric at it.

    The estimator is trained on some rows, and the threshold is set on the others. If they are too
    few for the target, `fit` warns, and the certificate claims only what was reached.

    Parameters
    ----------
    estimator : classifier
        Any two-class scikit-learn classifier or Pipeline with ``predict_proba`` or
        ``decision_function``. It is cloned. A ``FrozenEstimator`` is not trained again, so all
        rows set the threshold (four fifths, for precision); it must have seen none of them.
    metric : {"recall", "specificity", "precision"}, default="recall"
        What to guarantee. The second metric is specificity for recall, and recall otherwise.
    target : float, default=0.9
        The least value that `metric` may have.
    pos_label : label, default=None
        The positive class. None takes the last of `classes_`, with a warning unless it is 1.
    {holdout}
    {terms}
    {declared_classes}
    {wrapper}

    Attributes
    ----------
    threshold_ : float
        A row is positive if the estimator's score for `pos_label` is at least this. The score is
        its probability, or its ``decision_function`` where that probability is within 1e-5 of 0
        or 1 or does not exist. An infinite threshold accepts nothing.
    certificates_ : CertificateTable
        The certificates on `metric` and on the second metric, which hold together.
    certificate_ : Certificate
        The first of those.
    risk_certificate_ : float
        One minus its ``bound``. It is **not** a bound on the error rate.
    estimator_ : classifier
        The fitted clone. It takes rows as `preprocessor_` gives them.
    {table_attributes}
    {classes}

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = CertifiedThresholdClassifier(GaussianNB(), target=0.9, pos_label=0, random_state=0)
    >>> model.fit(X, y).certificates_["recall"].bound
    0.9
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **WRAPPER,
        "metric": [StrOptions({"recall", "specificity", "precision"})],
        "target": [OPEN_UNIT],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        metric: str = "recall",
        target: float = 0.9,
        pos_label: Any = None,
        holdout_fraction: float | str = "auto",
        delta: float = 0.05,
        n_candidates: int = 1,
        classes: Any = None,
        preprocessor: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        store_parameters(self, locals())

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        classes, label = schema.classes.tolist(), self.pos_label
        if len(classes) != 2:
            raise ValueError(
                f"Only binary classification is supported; y has {len(classes)} classes. For one "
                "class against the rest, pass y == label."
            )
        if label is None and not is_conventional(classes):
            label = classes[1]
            warnings.warn(
                f"pos_label is not set, so {label!r} is taken as the positive class. Pass "
                f"pos_label={label!r} or pos_label={classes[0]!r}.",
                CertificateWarning,
                stacklevel=4,
            )
        positive = classes.index(positive_class(label, classes))
        budget = level(self, TARGET_SHARE)
        learner = scoring_learner(self, schema, plans=self.metric == "precision")
        return learner, ThresholdCertifier(self.metric, float(self.target), positive, budget)

    @property
    def threshold_(self) -> float:
        """Read-only, since the certificates are about this threshold and no other."""
        return float(self._model.predictor.thresholds[0])

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """How far each row's score lies from the threshold; positive for the last of `classes_`."""
        model = self._model
        excess = model.predictor.excess(model.blocks(X), model.device)
        return excess if model.predictor.positive else -excess

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.classifier_tags.poor_score = True  # accuracy is not its aim
        return tags
