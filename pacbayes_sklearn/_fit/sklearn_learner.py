"""Any scikit-learn estimator as a learner."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context, get_config
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._certify import context
from .._data import tables
from .._data.copies import parts, seeded_copy
from .._data.scores import class_margins, class_scores
from .._data.split import Seeds
from .._guards import changed_model
from .._guards.changed_model import ForeignState, library_versions
from .._guards.nested_fits import holds_a_frozen_part
from .._progress import progress_bar
from .._sklearn_private import GroupsConsumerMixin
from . import boosters
from .protocol import Learned, Learner, TrainingRows

_GOT_ENCODING = (
    'It got the table as preprocessor="auto" encodes it: centred numbers, without column names. '
    "For another form, pass your own preprocessor=, or None."
)
_GOT_TEXT = (
    "It got the table with its text, as does any estimator that names columns or has a step of "
    "your own. Encode those columns in a Pipeline, or in preprocessor=."
)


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
    libraries = set(map(boosters.library_of, parts(estimator))) - {None}
    y, numbered = rows.y, None
    if libraries:
        estimator = boosters.with_stand_ins(estimator, seeds("early stopping"))
    if libraries and len(rows.classes):
        last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
        meets_all = isinstance(last, boosters.StandIn) and boosters.counts_classes(last)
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
    return boosters.without_stand_ins(estimator) if libraries else estimator, numbered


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
