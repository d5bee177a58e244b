"""``estimator="auto"``: the default network blended with trees, out of fold."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline

from ..._certify import context
from ..._data.split import Indices, Seeds
from ..._fit.protocol import Learned, TrainingRows
from ..._fit.sklearn_learner import EstimatorPredictor
from ..._guards import changed_model
from ...bounds._numerics import Floats
from ..predictors import FixedNetwork
from .joining import learn_weights
from .learner import BlendLearner, LearnedBlend
from .sample import assign_folds

FLOOR = 0.1  # spread over the classes, and added to a tree model's probabilities before the log
_TREE_FOLDS, _ENOUGH_SCORES = 3, 2000  # later folds are skipped once so many rows have scores
_EXPECTED_WEIGHTS = 0.85, 0.28, 0.1  # of the network, the extra trees and the booster
_PULL = 10.0  # the network's scores are calibrated already, so those weights are close
_FOREST_ROWS = 20_000  # the most, since a forest's size grows with its rows
_BOOSTED_ROWS, _BOOSTED_CELLS = 200, 2**25  # the least rows, and the most cells


def _tree_scores(model: BaseEstimator, X: Any, n_classes: int) -> Floats:
    probabilities = np.zeros((X.shape[0], n_classes))
    probabilities[:, model.classes_] = model.predict_proba(X)
    return np.log(probabilities + FLOOR / n_classes)


class TreeBlendClassifier(ClassifierMixin, BaseEstimator):
    """A fitted blend. Its scores are a weighted sum of its parts' log-probabilities, plus a bias.

    `shares_` weights `network_` and then `trees_`, which were fitted on indices into `classes_`.
    """

    network_: FixedNetwork
    trees_: list[BaseEstimator]
    shares_: Floats
    bias_: Floats
    classes_: NDArray[Any]

    def predict_proba(self, X: Any) -> Floats:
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


def _tree_models(rows: TrainingRows, columns: Indices, seed: int) -> list[BaseEstimator]:
    """Extra trees, a smaller forest to stand in for them in the folds, and a booster."""
    n_rows, width = len(rows), len(columns)
    forest = ExtraTreesClassifier(
        min(120, 30 + n_rows // 3),
        min_samples_leaf=2,  # the path to a leaf with one row would describe that row
        max_features=max(int(math.sqrt(width)), min(width // 3, 30)),
        random_state=seed,
    )
    booster = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=int(np.clip(math.sqrt(n_rows) * 0.7, 25, 300)),
        max_leaf_nodes=int(np.clip(n_rows**0.3, 12, 63)),
        min_samples_leaf=min(20, 2 + n_rows // 50),
        l2_regularization=1,
        max_features=min(0.5, 30 / width),
        max_bins=min(63 if width > 200 else 255, n_rows // 5),  # it stores their edges
        early_stopping=False,
        random_state=seed,
    )
    models = [forest, clone(forest).set_params(n_estimators=40), booster]
    if width == rows.inputs.shape[1] and not sparse.issparse(rows.inputs):
        return models
    chosen = make_column_transformer(("passthrough", columns), sparse_threshold=0)
    return [make_pipeline(clone(chosen).set_output(transform="default"), one) for one in models]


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
    def inputs(positions: Indices) -> Any:
        taken = rows.inputs[positions]
        return taken if sparse.issparse(taken) else np.asarray(taken)

    columns, order, labels = learned.table_columns, learned.order, rows.codes
    forest, small_forest, booster = _tree_models(rows, columns, seeds("trees") % 2**32)
    plans = [(forest, small_forest, order[:_FOREST_ROWS])]
    if len(rows) >= _BOOSTED_ROWS:
        plans.append((booster, booster, order[: _BOOSTED_CELLS // len(columns)]))

    folds = assign_folds(labels, rows.groups, _TREE_FOLDS, np.random.default_rng(seeds("trees")))
    sample = order[: len(learned.unseen_scores)]
    is_scored = folds[sample] < math.ceil(_TREE_FOLDS * _ENOUGH_SCORES / len(sample))
    scored, n_classes = sample[is_scored], len(rows.classes)
    scores = np.zeros((1 + len(plans), len(scored), n_classes))
    scores[0] = learned.unseen_scores[is_scored]
    for own, (_, stand_in, used) in zip(scores[1:], plans, strict=True):
        for fold in np.unique(folds[scored]):
            seen, is_held = used[folds[used] != fold], folds[scored] == fold
            if len(np.unique(labels[seen])) > 1:
                copy = clone(stand_in).fit(inputs(seen), labels[seen])
                own[is_held] = _tree_scores(copy, inputs(scored[is_held]), n_classes)

    expected = _EXPECTED_WEIGHTS[: len(scores)]
    weights, blend.bias_ = learn_weights(scores, labels[scored], expected, _PULL)
    kept = compress(plans, weights[1:])
    blend.trees_ = [model.fit(inputs(used), labels[used]) for model, _, used in kept]
    blend.shares_ = np.r_[weights[0], weights[1:][weights[1:] > 0]]
