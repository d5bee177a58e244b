"""Any scikit-learn estimator as a learner, with what CatBoost, LightGBM and XGBoost need to fit."""

import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._certify import context
from .._data import tables
from .._data.copies import clone, comes_from, has_parameters, parts, seeded_copy
from .._data.encoder import plain_names
from .._data.scores import class_margins, class_scores
from .._data.split import Indices, Seeds, Split
from .._guards import changed_model
from .._guards.changed_model import ForeignState, library_versions
from .._guards.seen_rows import holds_a_frozen_part
from .._progress import progress_bar
from .._sklearn_private import GroupsConsumerMixin
from .protocol import Learned, Learner, TrainingRows

_GOT_ENCODING = (
    'It got the table as preprocessor="auto" encodes it: centred numbers, without column names. '
    "For another form, pass your own preprocessor=, or None."
)
_GOT_TEXT = (
    "It got the table with its text, as does any estimator that names columns or has a step of "
    "your own. Encode those columns in a Pipeline, or in preprocessor=."
)
_STOPPING_SHARE = 0.15  # of the rows that a booster gets
# Each library's parameters, under all their aliases.
CATEGORIES = re.compile(r"cat(egorical)?_(features?|column)")
_STOPPING = re.compile(
    r"early_stopping(_rounds?)?|n_iter_no_change|od_(type|wait|pval)|use_best_model"
)
_PER_CLASS = "num_class", "num_classes", "classes_count", "class_names", "class_weights"


class EstimatorPredictor:
    """A fitted estimator, answering in terms of all `classes`, even those that it never saw."""

    # Stored predictors may lack these.
    numbered: NDArray[np.int64] | None = None
    foreign: ForeignState | None = None

    def __init__(
        self, estimator: Any, classes: NDArray[Any], numbered: NDArray[np.int64] | None = None
    ) -> None:
        """If the estimator learnt the labels 0, 1, ..., `numbered` has their index in `classes`."""
        self.estimator, self.classes, self.numbered = estimator, classes, numbered
        self.output = get_config()["transform_output"]  # which a Pipeline's steps may rely on
        self.foreign = ForeignState.of(estimator)

    def _call(self, method: Callable[[Any], Any], blocks: Iterable[Any]) -> NDArray[Any]:
        with config_context(transform_output=self.output):
            answers = np.concatenate([method(block) for block in blocks])
        if self.foreign:
            self.foreign.note(self.estimator, answers)
        return answers

    def codes(self, labels: NDArray[Any]) -> NDArray[np.int64]:
        """The index in `classes` of each of the estimator's own labels."""
        if self.numbered is not None:
            return self.numbered[labels.astype(np.intp)]
        distinct, inverse = np.unique(labels, return_inverse=True)
        index = {label: i for i, label in enumerate(self.classes.tolist())}
        if unknown := [label for label in distinct.tolist() if label not in index]:
            raise ValueError(
                f"The estimator answers {unknown[:5]}, but the classes in y are "
                f"{list(index)[:5]}. If it knows classes that these rows lack, list them all in "
                "classes=. If it spells them otherwise, spell y as it does."
            )
        return np.array([index[label] for label in distinct.tolist()], dtype=np.int64)[inverse]

    def _by_class(self, scores: NDArray[Any], absent: float) -> NDArray[np.float64]:
        result = np.full((len(scores), len(self.classes)), absent)
        result[:, self.codes(np.asarray(self.estimator.classes_))] = scores
        return result

    def labels(self, blocks: Iterable[Any], device: Any) -> NDArray[Any]:
        predicted = self._call(self.estimator.predict, blocks)
        if predicted.size != len(predicted):
            raise ValueError(f"predict must give one value for each row; got {predicted.shape}.")
        predicted = predicted.ravel()
        return self.codes(predicted) if len(self.classes) else predicted.astype(np.float64)

    def probabilities(self, blocks: Iterable[Any], device: Any) -> NDArray[np.float64]:
        return self._by_class(self._call(self.estimator.predict_proba, blocks), 0.0)

    def margins(self, blocks: Iterable[Any]) -> NDArray[np.float64]:
        """`decision_function`, as a column for each class."""
        if isinstance(self.estimator, DummyClassifier):
            return self.probabilities(blocks, "cpu") - 0.5
        return self._by_class(self._call(partial(class_margins, self.estimator), blocks), -np.inf)

    def ranking_scores(self, blocks: Iterable[Any]) -> NDArray[np.float64]:
        """The scores that a threshold is compared with."""
        scores = self._call(partial(class_scores, self.estimator, only_ranks=True), blocks)
        return self._by_class(scores, 0.0 if hasattr(self.estimator, "predict_proba") else -np.inf)

    def fingerprint(self) -> str:
        numbers = changed_model.digest(self.estimator)
        return self.foreign.fingerprint(self.estimator, numbers) if self.foreign else numbers


@dataclass(frozen=True, kw_only=True)
class EstimatorLearner(Learner):
    estimator: Any
    verbose: int = 0

    def learn(self, rows: TrainingRows, seeds: Seeds) -> Learned:
        estimator, numbered = seeded_copy(self.estimator, seeds("estimator")), None
        if not isinstance(estimator, FrozenEstimator):
            if len(rows.classes) and len(np.unique(rows.y)) < 2:  # most classifiers would refuse
                estimator = DummyClassifier()
            with progress_bar(type(estimator).__name__, 1, "fit", self.verbose) as bar:
                try:
                    estimator, numbered = _fitted(estimator, rows, seeds)
                except (TypeError, ValueError) as error:
                    error.add_note(f"The estimator gets only the {len(rows)} training rows.")
                    if rows.encoded:
                        error.add_note(_GOT_ENCODING)
                    elif not tables.is_numeric(rows.inputs):
                        error.add_note(_GOT_TEXT)
                    raise
                bar.update()
        versions = library_versions(estimator)
        return Learned(
            predictor=EstimatorPredictor(estimator, rows.classes, numbered),
            attributes={"estimator_": estimator},
            assumptions=(context.OWN_ESTIMATOR, context.FIXED),
            record={"versions": versions} if versions else {},
            fitted_elsewhere=estimator if holds_a_frozen_part(estimator) else None,
        )


def _fitted(estimator: Any, rows: TrainingRows, seeds: Seeds) -> tuple[Any, Any]:
    """The fitted estimator, and `EstimatorPredictor.numbered`."""
    libraries = set(map(library_of, parts(estimator))) - {None}
    y, numbered = rows.y, None
    if libraries:
        seed = seeds("early stopping")
        estimator = _swapped(estimator, lambda p: StandIn(p, seed) if library_of(p) else p)
    if libraries and len(rows.classes):
        last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
        meets_all = isinstance(last, StandIn) and counts_classes(last)
        met = np.arange(len(rows.classes)) if meets_all else np.unique(rows.codes)
        labels = rows.classes[met]
        if "xgboost" in libraries and labels.tolist() != list(range(len(met))):
            for part in parts(estimator):
                if getattr(part, "pos_label", None) in labels.tolist():
                    part.set_params(pos_label=labels.tolist().index(part.pos_label))
            y, labels, numbered = np.searchsorted(met, rows.codes), np.arange(len(met)), met
        if meets_all:
            last.classes = labels
    _fit_with_groups(estimator, rows.inputs, y, rows.groups)
    if libraries:
        estimator = _swapped(estimator, lambda p: p.booster if isinstance(p, StandIn) else p)
    return estimator, numbered


def _fit_with_groups(estimator: Any, X: Any, y: NDArray[Any], groups: Any) -> None:
    """Hand the groups to every part that splits by them, however deep it lies."""
    if groups is None:
        estimator.fit(X, y)
    elif has_fit_parameter(estimator, "groups"):
        estimator.fit(X, y, groups=groups)
    elif _routes_groups(estimator):
        with config_context(enable_metadata_routing=True):
            estimator.fit(X, y, groups=groups)
    else:
        splits_by_group = isinstance(getattr(estimator, "cv", None), GroupsConsumerMixin)
        estimator.fit(X, y, **({"groups": groups} if splits_by_group else {}))


def _routes_groups(estimator: Any) -> bool:
    """Whether scikit-learn's metadata routing would take them to a part that asks for them."""
    inside = list(parts(estimator))
    if any(isinstance(part, StackingClassifier | StackingRegressor) for part in inside):
        return False  # these hand them to their final estimator too, which refuses them
    keeps_rows = not any(hasattr(part, "fit_resample") for part in inside)
    with config_context(enable_metadata_routing=True):
        for part in inside:
            if hasattr(type(part), "set_fit_request") and has_fit_parameter(part, "groups"):
                part.set_fit_request(groups=keeps_rows)
        try:
            return bool(get_routing_for_object(estimator).consumes("fit", ["groups"]))
        except NotImplementedError:  # as for AdaBoost
            return False


def library_of(model: Any) -> str | None:
    """The library of a booster; None for any other model."""
    libraries = ("catboost", "lightgbm", "xgboost") if has_parameters(model) else ()
    return next((name for name in libraries if comes_from(model, name)), None)


def takes_categories(model: Any) -> bool:
    if library_of(model) == "xgboost":
        return model.tree_method != "exact" and model.booster != "gblinear"
    return library_of(model) is not None


def declared_categories(booster: Any, labels: list[Any] | None, width: int) -> set[int]:
    """The positions of the columns that the booster's parameters call categorical."""
    params = booster.get_params()
    types = params.get("feature_types")
    positions = {j for j, kind in enumerate(() if types is None else types) if kind == "c"}
    for name in filter(CATEGORIES.fullmatch, params):
        if isinstance(given := params.get(name), str):  # LightGBM's "0,2" or "name:site,plan"
            words = [word for word in given.removeprefix("name:").split(",") if word != "auto"]
            given = [int(w) if w.isdigit() and "name:" not in given else w for w in words if w]
        for column in () if given is None else given:
            if isinstance(column, str) and column in (labels or ()):
                positions.add((labels or []).index(column))
            elif not isinstance(column, str) and 0 <= column < width:
                positions.add(int(column))
            else:
                raise ValueError(
                    f"{name} has {column!r}, but X has no such column. Give names or positions "
                    f"among {labels or range(width)!r:.200}."
                )
    return positions


def counts_classes(booster: Any) -> bool:
    """Whether a parameter is about particular classes, so that `fit` must see them all."""
    params = booster.get_params()
    return (
        any(params.get(name) is not None for name in _PER_CLASS)
        or isinstance(params.get("class_weight"), dict)
        or str(params.get("objective")).startswith("multi")
    )


def _stops_early(booster: Any) -> bool:
    params = booster.get_params()
    callbacks = (type(callback).__name__ for callback in params.get("callbacks") or ())
    if params.get("eval_fraction"):  # CatBoost then splits the rows itself
        return False
    return "EarlyStopping" in callbacks or any(params[n] for n in params if _STOPPING.fullmatch(n))


class StandIn(BaseEstimator):
    """Takes a booster's place during a fit, so that it is fitted alike in any Pipeline or search.

    For each of `classes` that y lacks, the booster is given one extra row with a weight of zero.
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def __init__(self, booster: Any, seed: int, classes: Any = ()) -> None:
        self.booster, self.seed, self.classes = booster, seed, classes

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        y, library = np.asarray(y), library_of(self.booster)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        names = [str(label) for label in tables.column_labels(X) or ()]
        is_renamed = library != "catboost" and plain_names(names) != names
        if is_renamed:
            X = tables.with_labels(X, plain_names(names))
        rows, held = self._split(y, groups)
        absent = np.setdiff1d(self.classes, y) if len(self.classes) else ()
        labels = np.concatenate([y[rows], absent]) if len(absent) else y[rows]
        extra: dict[str, Any] = {"verbose": False} if library == "xgboost" else {}
        if len(absent) or sample_weight is not None:
            extra["sample_weight"] = np.r_[weights[rows], np.zeros(len(absent))]
        if len(held):
            extra["eval_set"] = [(tables.take(X, held), y[held])]
            if library == "lightgbm" and self.booster.class_weight is not None:
                extra["eval_class_weight"] = [self.booster.class_weight]
        if len(held) or len(absent):
            X = tables.take(X, np.r_[rows, rows[:1].repeat(len(absent))])
        self._announce_categories(X)
        with warnings.catch_warnings():
            # LightGBM 4.7 prefers eval_y to eval_set, but does not encode its labels. It also
            # says that it ignores categorical_feature, though the columns' types have the effect.
            warnings.filterwarnings("ignore", r"The argument 'eval_set'|cat\w+ (keyword|in param)")
            self.booster.fit(X, labels, **extra)
        if is_renamed and library == "xgboost":  # so that it reads by position, as LightGBM does
            self.booster.get_booster().feature_names = None
        self.is_fitted_ = True
        return self

    def _split(self, y: NDArray[Any], groups: Any) -> tuple[Indices, Indices]:
        """The rows to learn from, which have every class in y, and those to stop early on."""
        is_held = np.zeros(len(y), dtype=bool)
        if _stops_early(self.booster):
            groups = groups if groups is not None and len(groups) == len(y) else None  # resampled
            split = Split.draw(len(y), groups, _STOPPING_SHARE, Seeds(self.seed))
            is_held[split.training_rows] = True
            for label in np.unique(y) if is_classifier(self.booster) else ():
                if is_held[y == label].all():
                    is_held[split.position == split.position[y == label][0]] = False
            if not is_held.any():
                return np.arange(len(y)), np.arange(len(y))  # too few rows to spare any
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)

    def _announce_categories(self, X: Any) -> None:
        """LightGBM finds the columns of categorical type by itself. The others must be told."""
        typed = {j for j, dtype in enumerate(getattr(X, "dtypes", ())) if str(dtype) == "category"}
        if typed and library_of(self.booster) == "xgboost":
            self.booster.set_params(enable_categorical=True)
        elif typed and library_of(self.booster) == "catboost":
            labels, given = tables.column_labels(X) or [], self.booster.get_params()
            named = [] if given.get("cat_features") is None else given["cat_features"]
            known = [c for c in named if not isinstance(c, str) or c in labels]
            declared = {labels.index(c) if isinstance(c, str) else int(c) for c in known}
            if not typed <= declared:
                self.booster.set_params(cat_features=tuple(sorted(typed | declared)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self.booster.get_params(deep=deep)

    def set_params(self, **params: Any) -> Self:
        self.booster.set_params(**params)
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "booster":
            raise AttributeError(name)
        return getattr(self.booster, name)

    def __sklearn_clone__(self) -> "StandIn":
        return StandIn(clone(self.booster), self.seed, self.classes)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.booster)

    def __repr__(self, *_: Any) -> str:
        return repr(self.booster)


def _swapped(value: Any, swap: Callable[[Any], Any]) -> Any:
    """`value`, changed in place so that `swap(part)` is wherever a part was."""
    if (other := swap(value)) is not value:
        return other
    if type(value) is tuple:
        return tuple(_swapped(item, swap) for item in value)
    if isinstance(value, list):
        value[:] = [_swapped(item, swap) for item in value]
    elif isinstance(value, dict):
        value.update({name: _swapped(item, swap) for name, item in value.items()})
    elif type(value).__module__.partition(".")[0] in ("sklearn", "imblearn"):
        # A frozen model is never fitted, and a user's own class may call its booster in any way.
        is_model = any(hasattr(type(value), name) for name in ("fit", "predict_proba"))
        if is_model and not isinstance(value, FrozenEstimator):
            _swapped(vars(value), swap)
    return value
