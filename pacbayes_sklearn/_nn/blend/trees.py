"""``estimator="auto"``: the default network blended with trees, out of fold."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline

from ..._certify import context
from ..._data.split import Seeds
from ..._fit.protocol import Learned, TrainingRows
from ..._fit.sklearn_learner import EstimatorPredictor
from ..._guards import changed_model
from ..predictors import FixedNetwork
from .learner import BlendLearner, LearnedBlend, units_of
from .sample import deal_folds
from .shares import learn_shares

FLOOR = 0.1  # spread over the classes, and added to a tree model's probabilities before the log
_TREE_FOLDS, _ENOUGH_SCORES = 3, 2000  # later folds are skipped once so many rows have scores
_NETWORK_SHARE = 0.85
_PULL = 10.0  # the network's scores are calibrated already, so the expected shares are close
_FOREST_ROWS = 20_000  # its size follows its rows
_BOOSTED_ROWS, _BOOSTED_CELLS = 200, 2**25  # the least rows, and the most cells


def _tree_scores(model: Any, X: Any, n_classes: int) -> NDArray[np.float64]:
    probabilities = np.zeros((X.shape[0], n_classes))
    probabilities[:, model.classes_] = model.predict_proba(X)
    return np.log(probabilities + FLOOR / n_classes)


class TreeBlendClassifier(ClassifierMixin, BaseEstimator):
    """A fitted blend. Its scores are a weighted sum of its parts' log-probabilities, plus a bias.

    Attributes
    ----------
    network_ : FixedNetwork
        Its share is the first.
    trees_ : list of classifiers
        scikit-learn's, fitted on indices into `classes_`. `FLOOR` softens their probabilities.
    shares_, bias_, classes_ : ndarray
    """

    network_: FixedNetwork
    trees_: list[Any]
    shares_: NDArray[np.float64]
    bias_: NDArray[np.float64]
    classes_: NDArray[Any]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """X is preprocessed."""
        scores = self.shares_[0] * self.network_.scores([X], "cpu") + self.bias_
        for share, model in zip(self.shares_[1:], self.trees_, strict=True):
            scores += share * _tree_scores(model, X, len(self.classes_))
        return softmax(scores, axis=1)

    def predict(self, X: Any) -> NDArray[Any]:
        return self.classes_[self.predict_proba(X).argmax(1)]


class TreeBlendPredictor(EstimatorPredictor):
    def fingerprint(self) -> str:
        parts = self.estimator.network_.fingerprint() + changed_model.digest(self.estimator)
        return hashlib.sha256(parts.encode()).hexdigest()


class _Plan(NamedTuple):
    model: Any
    stand_in: Any  # for `model`, in the folds
    most_rows: int  # that it trains on
    expected_share: float


def _tree_models(n_rows: int, width: int, seed: int) -> Iterator[_Plan]:
    columns = max(int(math.sqrt(width)), min(width // 3, 30))
    forest, small = (
        ExtraTreesClassifier(n_trees, max_features=columns, random_state=seed)
        for n_trees in (min(120, 30 + n_rows // 3), 40)
    )
    yield _Plan(forest, small, _FOREST_ROWS, 0.28)
    if n_rows >= _BOOSTED_ROWS:
        booster = HistGradientBoostingClassifier(
            learning_rate=0.2,
            max_iter=int(np.clip(math.sqrt(n_rows) * 0.7, 25, 300)),
            max_leaf_nodes=int(np.clip(n_rows**0.3, 12, 63)),
            min_samples_leaf=min(20, 2 + n_rows // 50),
            l2_regularization=1,
            max_features=min(0.5, 30 / width),
            max_bins=63 if width > 200 else 255,
            early_stopping=False,
            random_state=seed,
        )
        yield _Plan(booster, booster, _BOOSTED_CELLS // width, 0.1)


def _reading(model: Any, columns: NDArray[np.intp], rows: TrainingRows) -> Any:
    """`model`, made to read only these columns, and as an array."""
    if len(columns) == rows.inputs.shape[1] and not sparse.issparse(rows.inputs):
        return model
    chosen = make_column_transformer(("passthrough", columns), sparse_threshold=0)
    return make_pipeline(chosen.set_output(transform="default"), model)


def _inputs(rows: TrainingRows, positions: NDArray[np.intp]) -> Any:
    inputs = rows.inputs[positions]
    return inputs if sparse.issparse(inputs) else np.asarray(inputs)


def _unseen_scores(
    model: Any,
    rows: TrainingRows,
    used: NDArray[np.intp],
    folds: NDArray[np.int64],
    scored: NDArray[np.intp],
) -> NDArray[np.float64]:
    """Scores for the rows `scored`, by copies that train on the `used` rows of other folds."""
    scores = np.zeros((len(scored), len(rows.classes)))
    for fold in np.unique(folds[scored]):
        seen, is_held = used[folds[used] != fold], folds[scored] == fold
        if len(np.unique(rows.codes[seen])) > 1:
            copy = clone(model).fit(_inputs(rows, seen), rows.codes[seen])
            scores[is_held] = _tree_scores(copy, _inputs(rows, scored[is_held]), len(rows.classes))
    return scores


@dataclass(frozen=True, kw_only=True)
class TreeBlendLearner(BlendLearner):
    """Where the network is no blend, it has no out-of-fold scores, and so stays alone."""

    def learn(self, rows: TrainingRows, seeds: Seeds) -> Learned:  # type: ignore[override]
        learned, blend = super().learn(rows, seeds), TreeBlendClassifier()
        blend.network_, blend.trees_, blend.classes_ = learned.predictor, [], rows.classes
        blend.shares_, blend.bias_ = np.ones(1), np.zeros(len(rows.classes))
        has_rivals = len(np.unique(rows.codes)) > 1
        if has_rivals and isinstance(learned, LearnedBlend) and len(learned.table_columns):
            _add_trees(blend, learned, rows, seeds)
        with_trees = ", with trees" if blend.trees_ else ""
        return Learned(
            predictor=TreeBlendPredictor(blend, rows.classes),
            attributes={"estimator_": blend},
            assumptions=(context.FIXED,),
            record={"trained_model": learned.record["trained_model"] + with_trees},
        )


def _add_trees(
    blend: TreeBlendClassifier, learned: LearnedBlend, rows: TrainingRows, seeds: Seeds
) -> None:
    columns, sample = learned.table_columns, learned.order[: len(learned.unseen_scores)]
    folds = deal_folds(
        rows.codes, units_of(rows), _TREE_FOLDS, np.random.default_rng(seeds("trees"))
    )
    is_scored = folds[sample] < math.ceil(_TREE_FOLDS * _ENOUGH_SCORES / len(sample))
    plans = list(_tree_models(len(rows), len(columns), seeds("trees") % 2**32))
    scores = [
        _unseen_scores(
            _reading(plan.stand_in, columns, rows),
            rows,
            learned.order[: plan.most_rows],
            folds,
            sample[is_scored],
        )
        for plan in plans
    ]
    shares, blend.bias_ = learn_shares(
        np.stack([learned.unseen_scores[is_scored], *scores]),
        rows.codes[sample[is_scored]],
        np.array([_NETWORK_SHARE, *(plan.expected_share for plan in plans)]),
        pull=_PULL,
    )
    kept, blend.trees_ = np.flatnonzero(shares[1:]), []
    for i in kept:
        model, used = _reading(plans[i].model, columns, rows), learned.order[: plans[i].most_rows]
        blend.trees_.append(model.fit(_inputs(rows, used), rows.codes[used]))
    blend.shares_ = shares[np.r_[0, kept + 1]]
