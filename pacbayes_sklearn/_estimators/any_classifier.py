"""The wrappers that certify a user's own classifier or regressor on held-out rows.

The manual shows this module's name among a skops file's trusted types, so do not rename it.
"""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import ensemble, model_selection
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from .._data.copies import clone, is_certified, parts
from .._data.encoder import NativeCategories, TableEncoder
from .._data.preprocessing import learns_from_rows
from .._evidence.caveats import warn
from .._fit import sklearn_learner, thresholds
from .._fit.holdout import HoldOutCertifier, RangeLearner, RegressionCertifier
from .._fit.protocol import Certifier, Learner, Schema
from .._fit.sklearn_learner import EstimatorLearner, library_of
from .._fit.thresholds import TARGET_SHARE, ClassErrorsCertifier, OverallErrorCertifier, level
from .._parameters import NON_NEGATIVE, OPEN_UNIT, parameter, with_parameters
from ..metrics._regression import checked_range
from ..metrics._study import is_conventional, positive_class
from .base import CertifiedEstimator, ClassifierMethods
from .parameters import documented, training_share

PLANNING_SHARE = 0.2  # of the rows, to plan thresholds or a range for a frozen estimator
_ALMOST_ALL = 1 - 1e-9  # a split keeps one row on each side, whatever the share
_HANDING_ON = (
    Pipeline,
    CalibratedClassifierCV,
    TransformedTargetRegressor,
    ensemble.StackingClassifier,
    ensemble.StackingRegressor,
    ensemble.VotingClassifier,
    ensemble.VotingRegressor,
    model_selection.FixedThresholdClassifier,
    model_selection.TunedThresholdClassifierCV,
)
_ABOUT_COLUMNS = re.compile(  # the names of parameters, in scikit-learn and the boosters
    rf"{sklearn_learner.CATEGORIES.pattern}|feature_(types|weights)|ignored_features"
    r"|(monoton(e|ic)|interaction)_(constraint|cst)"
)
_NO_COLUMNS = "auto", "from_dtype", "pairwise", "no_interactions", "[]", "()"


@with_parameters
class Wrapper(CertifiedEstimator):
    """An estimator that certifies the user's own `estimator`."""

    estimator: Any = parameter(object, kw_only=False)
    holdout_fraction: float | str = parameter(OPEN_UNIT, default="auto")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if _is_estimator(self.estimator):
            own, inner = tags.input_tags, get_tags(self.estimator).input_tags
            own.sparse, own.positive_only = inner.sparse, inner.positive_only
        return tags


def learner_for(
    model: Wrapper, schema: Schema, share_if_frozen: float = 0.0, *, chooses_threshold: bool = False
) -> Learner:
    """The learner of a wrapper. A frozen estimator needs no training rows of its own."""
    share = training_share(schema, model.holdout_fraction, chooses_threshold)
    if model.estimator == "auto" and len(schema.classes):
        from .networks import tree_blend_learner  # only this choice needs torch

        return tree_blend_learner(model, share)
    estimator, preprocessor = model.estimator, model.preprocessor
    _check_kind(estimator, "classifier" if len(schema.classes) else "regressor")
    if isinstance(preprocessor, str):
        preprocessor = _automatic_preprocessor(estimator, schema)
    needs_rows = schema.steps_need_rows or learns_from_rows(preprocessor)
    is_frozen = isinstance(estimator, FrozenEstimator) and not needs_rows
    return EstimatorLearner(
        estimator=_without_own_holdout(estimator),
        preprocessor=preprocessor,
        training_share=share_if_frozen if is_frozen and model.holdout_fraction == "auto" else share,
        verbose=model.verbose,
    )


def has_probabilities(model: Wrapper) -> bool:
    return isinstance(model.estimator, str) or hasattr(model.estimator, "predict_proba")


def scoring_learner(model: Wrapper, schema: Schema, plans: bool) -> Learner:
    """The learner under a threshold. If it `plans` which to test, it also cross-validates."""
    learner = learner_for(model, schema, PLANNING_SHARE if plans else 0.0, chooses_threshold=True)
    if not (has_probabilities(model) or hasattr(model.estimator, "decision_function")):
        raise TypeError(
            f"{type(model.estimator).__name__} gives no scores to put a threshold on. Use a "
            "classifier with predict_proba or decision_function."
        )
    return thresholds.OutOfFoldLearner.around(learner) if plans else learner


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "__sklearn_tags__") and not isinstance(value, type)


def _check_kind(estimator: Any, kind: str) -> None:
    if not _is_estimator(estimator) or get_tags(estimator).estimator_type != kind:
        raise TypeError(
            f"estimator must be an instance of a scikit-learn {kind}, or a Pipeline that ends in "
            f"one; got {estimator!r:.80}. Transformers go in preprocessor=."
        )
    if get_tags(estimator).input_tags.pairwise:
        raise ValueError(
            "The estimator takes precomputed kernels or distances, whose columns are the rows "
            "themselves, so no row can be held out. Let it compute them from features."
        )


def _without_own_holdout(estimator: Any) -> Any:
    """The wrapper certifies, so one of our estimators inside it may train on all that it gets."""
    if not is_certified(estimator):
        return estimator
    params = estimator.get_params(deep=False)
    if params.get("holdout_fraction") == "auto" and "target" not in params:
        return clone(estimator).set_params(holdout_fraction=1 - _ALMOST_ALL)
    if (params.get("prior"), params.get("prior_fraction")) == ("learned", "auto"):
        return clone(estimator).set_params(prior_fraction=_ALMOST_ALL)
    return estimator


def _automatic_preprocessor(estimator: Any, schema: Schema) -> Any:
    inside = list(filter(_is_estimator, parts(estimator)))
    if any(map(_reads_raw_columns, inside)):
        return None
    models = [part for part in inside if not _hands_columns_on(part)]
    if all(map(sklearn_learner.takes_categories, models)):
        columns = schema.columns, schema.row_size
        declared = {j for m in models for j in sklearn_learner.declared_categories(m, *columns)}
        if not schema.is_sparse and (declared or not schema.is_numeric):
            return NativeCategories(tuple(sorted(declared)))
    if any(_points_at_columns(part, schema) for part in inside):
        return None  # an encoder would move them
    if not schema.is_numeric:
        return TableEncoder("auto" if get_tags(estimator).input_tags.sparse else "dense")
    imputes = any(type(part).__module__.startswith("sklearn.impute") for part in inside)
    if imputes or any(hasattr(p, "predict") and get_tags(p).input_tags.allow_nan for p in inside):
        return None
    return SimpleImputer(keep_empty_features=True)  # it leaves all other numbers as they are


def _hands_columns_on(part: Any) -> bool:
    """Whether it passes the table on to its inner models unchanged."""
    is_search = hasattr(part, "param_grid") or hasattr(part, "param_distributions")
    has_inner = len(list(parts(part))) > 1
    is_wrapper = isinstance(part, _HANDING_ON) and getattr(part, "passthrough", False) is False
    return has_inner and (is_search or is_wrapper)


def _points_at_columns(part: Any, schema: Schema) -> bool:
    """Whether one of its parameters refers to columns, by name or by position."""
    params = part.get_params(deep=False)
    listed = (value for value in params.values() if isinstance(value, list | set | dict))
    words = {word for value in listed for word in value if isinstance(word, str)}
    by_position = any(
        _ABOUT_COLUMNS.match(name) and value is not None and str(value) not in _NO_COLUMNS
        for name, value in params.items()
    )
    return (by_position and not schema.is_numeric) or not words.isdisjoint(schema.columns or ())


def _reads_raw_columns(part: Any) -> bool:
    if isinstance(part, ColumnTransformer | FunctionTransformer | FrozenEstimator):
        return True
    if library_of(part):
        return any(part.get_params().get(name) for name in ("text_features", "embedding_features"))
    tags, library = get_tags(part), type(part).__module__.partition(".")[0]
    is_users_step = tags.estimator_type is None and library not in ("sklearn", "imblearn")
    is_encoder = tags.input_tags.categorical and not hasattr(part, "categorical_features")
    reads_text = not tags.input_tags.two_d_array
    return is_certified(part) or is_users_step or is_encoder or reads_text


@documented
@with_parameters
class CertifiedClassifier(ClassifierMethods, Wrapper):
    """Any classifier, trained on some rows and certified on the others.

    The estimator sees the training rows alone, so a search or a feature selection inside it
    costs nothing. It is never refitted on the held-out rows, which would void the bound.

    Parameters
    ----------
    estimator : classifier or "auto", default="auto"
        Any scikit-learn classifier or Pipeline. It is cloned. "auto" blends this package's default
        network with extra trees and boosting, and needs torch. A ``FrozenEstimator`` is not
        trained again, so all rows certify it; it must have seen none.
    {holdout}
    bound : {"binomial", "chernoff"}, default="binomial"
        The binomial bound is never the looser.
    {terms}
    {declared_classes}
    {wrapper}

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone. It takes rows as `preprocessor_` gives them.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.ensemble import ExtraTreesClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = CertifiedClassifier(ExtraTreesClassifier(), random_state=0).fit(X, y)
    >>> model.risk_certificate_ < 0.1
    True
    """

    estimator: Any = parameter(object, default="auto", kw_only=False)
    bound: str = parameter({"binomial", "chernoff"}, default="binomial")
    classes: Any = parameter("array-like", Mapping, None, default=None)

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        return learner_for(self, schema), HoldOutCertifier(self.bound)

    predict_proba = available_if(has_probabilities)(ClassifierMethods.predict_proba)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """The estimator's scores: one for each row with two classes, else one for each class."""
        scores = self._model.predictor.margins(self._model.blocks(X))
        return scores[:, 1] if len(self.classes_) == 2 else scores


@documented
@with_parameters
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

    metric: str = parameter({"recall", "specificity", "precision"}, default="recall")
    target: float = parameter(OPEN_UNIT, default=0.9)
    pos_label: Any = parameter(object, default=None)
    classes: Any = parameter("array-like", Mapping, None, default=None)

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        classes, label = schema.classes.tolist(), self.pos_label
        if len(classes) != 2:
            raise ValueError(
                f"Only binary classification is supported; y has {len(classes)} classes. For one "
                "class against the rest, pass y == label."
            )
        if label is None and not is_conventional(classes):
            label = classes[1]
            warn(
                f"pos_label is not set, so {label!r} is taken as the positive class. Pass "
                f"pos_label={label!r} or pos_label={classes[0]!r}."
            )
        positive = classes.index(positive_class(label, classes))
        terms = float(self.target), positive, level(self, TARGET_SHARE)
        learner = scoring_learner(self, schema, plans=self.metric == "precision")
        return learner, thresholds.ThresholdCertifier(self.metric, *terms)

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


@documented
@with_parameters
class CertifiedAbstainingClassifier(ClassifierMixin, Wrapper):
    """Decides as many rows as it can at a guaranteed error, and certifies how many that is.

    `predict` answers every row. **The guarantee covers the rows for which** :meth:`decides` **is
    True**; refer the others to a person. If the rows cannot support `max_error`, `fit` warns,
    and the certificate claims only what was reached.

    Parameters
    ----------
    estimator : classifier
        Any scikit-learn classifier or Pipeline with ``predict_proba`` or ``decision_function``.
        It is cloned. A ``FrozenEstimator`` is not trained again; it must have seen none of the
        rows.
    max_error : float or dict, default=0.02
        A number limits the error rate among the decided rows. ``{label: rate}`` limits, for each
        class named, the share of all its rows that are decided wrongly.
    {holdout}
    {terms}
    {declared_classes}
    {wrapper}

    Attributes
    ----------
    certificates_ : CertificateTable
        ``["error"]`` among the decided rows, ``["coverage"]``, which is the share decided, and
        ``["error", label]`` for each class in `max_error`. They hold together.
    certificate_ : Certificate
        The first of those.
    risk_certificate_ : float
        Its bound.
    estimator_ : classifier
        The fitted clone. It takes rows as `preprocessor_` gives them.
    {table_attributes}
    {classes}

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = make_classification(3000, random_state=0)
    >>> model = CertifiedAbstainingClassifier(LogisticRegression(), max_error=0.05, random_state=0)
    >>> model.fit(X, y).certificates_["error"].bound
    0.05
    >>> bool(model.certificates_["coverage"].bound < model.decides(X).mean() < 1)
    True
    """

    max_error: Any = parameter(OPEN_UNIT, Mapping, default=0.02)
    classes: Any = parameter("array-like", Mapping, None, default=None)

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        by_class = isinstance(self.max_error, Mapping)
        learner = scoring_learner(self, schema, plans=not by_class)
        if not by_class:
            return learner, OverallErrorCertifier(float(self.max_error), level(self, TARGET_SHARE))
        classes, rates = schema.classes.tolist(), self.max_error
        if not rates or not all(
            label in classes and isinstance(rate, Real) and 0 < float(rate) < 1
            for label, rate in rates.items()
        ):
            raise ValueError(
                f"max_error must map classes among {classes!r:.200} to rates strictly between 0 "
                f"and 1; got {rates}."
            )
        limits = {classes.index(label): float(rate) for label, rate in rates.items()}
        return learner, ClassErrorsCertifier(limits, level(self, TARGET_SHARE / len(limits)))

    def decides(self, X: Any) -> NDArray[np.bool_]:
        """Which rows get an answer from `predict` that the guarantee covers.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Raw rows, with the columns that `fit` saw.

        Returns
        -------
        ndarray of bool, of shape (n_samples,)
            False where it abstains.
        """
        return self._model.decisions(X)[1]

    predict_proba = available_if(has_probabilities)(ClassifierMethods.predict_proba)


@documented
@with_parameters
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

    loss: str = parameter({"absolute_error", "squared_error"}, default="absolute_error")
    y_range: Any = parameter("array-like", default="auto")
    tolerance: float | None = parameter(NON_NEGATIVE, None, default=None)
    bound: str = parameter({"gaffke", "chernoff"}, default="gaffke")

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        if self.tolerance is not None and self.loss != "absolute_error":
            raise ValueError("tolerance applies to the absolute error. Leave loss at its default.")
        y_range = None if isinstance(self.y_range, str) else checked_range(self.y_range)
        needs_rows = y_range is None and self.tolerance is None
        inner = learner_for(self, schema, PLANNING_SHARE if needs_rows else 0.0)
        certifier = RegressionCertifier(self.loss, self.tolerance, y_range is None, self.bound)
        return RangeLearner.around(inner, y_range=y_range), certifier
