"""Any scikit-learn regressor, certified on held-out rows."""

from __future__ import annotations

from typing import Any, ClassVar

from sklearn.base import RegressorMixin

from .._fit.holdout import RangeLearner, RegressionCertifier
from .._fit.protocol import Certifier, Learner, Schema
from .._sklearn_private import StrOptions
from ..metrics._regression import checked_range
from .parameters import AUTO, NON_NEGATIVE, WRAPPER, Constraints, documented, store_parameters
from .wrapping import PLANNING_SHARE, Wrapper, learner_for


@documented
class CertifiedRegressor(RegressorMixin, Wrapper):
    """Any regressor, trained on some rows and certified on the others, in the units of y.

    No sample can bound a mean that one unseen, huge miss could dominate. So either you declare
    the range of y, or each row's loss is clipped, and the certificate says so.

    Parameters
    ----------
    estimator : regressor
        Any scikit-learn regressor or Pipeline. It is cloned. A ``FrozenEstimator`` is not trained
        again; it must have seen none of the rows.
    loss : {"absolute_error", "squared_error"}, default="absolute_error"
        The loss whose mean is certified.
    y_range : (float, float) or "auto", default="auto"
        The least and the greatest value that y can ever take; predictions are kept within them.
        "auto" clips each row's miss at the range of the training rows.
    tolerance : float, default=None
        If set, certify instead the share of rows whose absolute error is at most this. That needs
        no range.
    bound : {"gaffke", "chernoff"}, default="gaffke"
        Gaffke's bound is the tighter, but its proof is a preprint. Chernoff's is classical.
    {holdout}
    {terms}
    {wrapper}

    Attributes
    ----------
    risk_certificate_ : float
        With probability at least 1 - `delta`, the true mean loss is at most this. Unless `y_range`
        is declared, each row's loss is **clipped**. With a `tolerance`, it is the share outside.
    certificate_ : Certificate
        The same bound, with its evidence and assumptions.
    certificates_ : CertificateTable
        That certificate, under the name of its loss.
    y_range_ : (float, float) or None
        The range that was used.
    estimator_ : regressor
        The fitted clone. It takes rows as `preprocessor_` gives them.
    {table_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> X, y = load_diabetes(return_X_y=True)
    >>> 40 < CertifiedRegressor(LinearRegression(), random_state=0).fit(X, y).risk_certificate_ < 60
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **{name: rule for name, rule in WRAPPER.items() if name != "classes"},
        "loss": [StrOptions({"absolute_error", "squared_error"})],
        "y_range": [AUTO, "array-like"],
        "tolerance": [NON_NEGATIVE, None],
        "bound": [StrOptions({"gaffke", "chernoff"})],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        loss: str = "absolute_error",
        y_range: Any = "auto",
        tolerance: float | None = None,
        bound: str = "gaffke",
        holdout_fraction: float | str = "auto",
        delta: float = 0.05,
        n_candidates: int = 1,
        preprocessor: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        store_parameters(self, locals())

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        if self.tolerance is not None and self.loss != "absolute_error":
            raise ValueError("tolerance applies to the absolute error. Leave loss at its default.")
        y_range = None if isinstance(self.y_range, str) else checked_range(self.y_range)
        needs_rows = y_range is None and self.tolerance is None
        inner = learner_for(self, schema, PLANNING_SHARE if needs_rows else 0.0)
        certifier = RegressionCertifier(self.loss, self.tolerance, y_range is None, self.bound)
        return RangeLearner.around(inner, y_range=y_range), certifier
