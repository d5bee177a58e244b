"""Training the members on folds, and joining them into one network, and that with trees."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from torch import nn

from ..._certify import context
from ..._data import tables
from ..._data.split import Indices, Seeds
from ..._fit.protocol import Learned, TrainingRows
from ..._fit.sklearn_learner import EstimatorPredictor
from ..._guards import changed_model
from ...bounds._numerics import Floats
from ..predictors import FixedNetwork
from ..train import runtime
from ..train.learner import CostedMLPLearner, LearnedNetwork, error_estimate
from ..train.loop import Trainer
from ..train.mlp import dense_layer
from .members import FoldNetworks, fit_additive, fit_embedding, fit_radial, fit_words, fold_phase
from .network import Additive, BlendNetwork, EarlyAnswer, Perceptrons, RadialUnits, Ramps
from .sample import FoldedLabels, FoldedRows, Member, assign_folds, best_factor, learn_weights

_LEAST_UNITS = 12
_MAX_CLASSES, _MAX_STEPPED_CLASSES = 500, 50
_MAX_COLUMNS, _MAX_SPARSE_COLUMNS = 5_000, 1_000  # that are read one by one
_LEAST_FILLED = 0.05  # share of the rows, for a sparse column to be read on its own
_MANY_EMBEDDINGS = 3_000  # rows, beyond which the perceptrons can learn what a kernel misses
_LEAST_TABLE_WEIGHT = 0.25  # of all the members' weight, for the columns to be worth trees too
# For the members that hold their rows all at once: the most rows, cells, and rows × classes.
_SAMPLE_ROWS, _SAMPLE_CELLS, _SAMPLE_SCORES = 20_000, 2**23, 2**21
_SMALL_TABLE = 1000  # training rows, up to which a larger blend is no better


@dataclass(frozen=True)
class Effort:
    """The size of a blend."""

    n_folds: int
    width: int  # of each perceptron's first layer
    length: float  # multiplies the perceptrons' training steps
    n_centres: int

    @staticmethod
    def of(name: str, n_rows: int, n_classes: int) -> "Effort":
        base = EFFORTS[name if n_rows > _SMALL_TABLE else "auto"]
        width = base.width * 3 // 2 if n_rows > 3000 else base.width
        n_centres = min(base.n_centres + 100 * (n_classes - 2), max(base.n_centres, 1000))
        return Effort(base.n_folds if n_rows > 500 else 6, width, base.length, n_centres)


EFFORTS = {"auto": Effort(4, 48, 1.0, 500), "thorough": Effort(8, 96, 3.0, 2000)}


def _column_roles(rows: TrainingRows) -> tuple[Indices, Indices]:
    """The columns to read one by one, and those to read together as a vector. Some may be both."""
    every, start = np.arange(rows.inputs.shape[1]), rows.vectors_from
    if sparse.issparse(rows.inputs):
        filled = np.ravel((rows.inputs != 0).sum(0)) / len(rows)
        fullest = np.sort(np.argsort(-filled[:start], kind="stable")[:_MAX_SPARSE_COLUMNS])
        if start is None:
            return fullest[filled[fullest] >= _LEAST_FILLED], every[filled <= 0.5]
        return fullest, every[start:]
    if start is None:
        start = 0 if _look_like_embeddings(rows) else len(every)
    return every if len(rows) > _MANY_EMBEDDINGS else every[:start], every[start:]


def _look_like_embeddings(rows: TrainingRows) -> bool:
    """Many symmetric columns that are mildly correlated, of which none alone tells the class."""
    if not isinstance(rows.inputs, np.ndarray) or rows.inputs.shape[1] < 128:
        return False
    x = tables.thin(rows.inputs, 500).astype(float)
    one_hot = np.eye(len(rows.classes))[tables.thin(rows.codes, 500)]
    (n_rows, width), z = x.shape, (x - x.mean(0)) / (x.std(0) + 1e-30)
    is_symmetric = np.median(np.abs((z * z * z).mean(0))) <= 0.3
    # A column's squared correlations with all the others, added up, beyond what chance gives.
    overlap = np.square(z @ z.T / n_rows).sum() / width - 1 - width / n_rows
    explained = 1 / one_hot.sum(0).clip(min=1) @ np.square(one_hot.T @ z)
    return is_symmetric and 1.5 < overlap < width / 10 and explained.max() < 18 * explained.mean()


@dataclass(frozen=True, kw_only=True)
class LearnedBlend(LearnedNetwork):
    order: Indices  # the training rows, shuffled
    unseen_scores: Floats  # for the first rows of `order`, from members that never saw them
    table_columns: Indices  # those that proved worth reading one by one


@dataclass(frozen=True, kw_only=True)
class BlendLearner(CostedMLPLearner):
    """Falls back to one MLP where a blend would be too costly, or its folds would mislead.

    They mislead after a sampler, whose copies of a row would fall in several folds.
    """

    effort: str

    @runtime.plain_torch(grad=True)
    def learn(self, rows: TrainingRows, seeds: Seeds) -> LearnedNetwork:
        widest = _MAX_COLUMNS if isinstance(rows.inputs, np.ndarray) else _MAX_SPARSE_COLUMNS
        is_table = rows.inputs.ndim == 2 and not rows.resampled
        is_narrow = is_table and (sparse.issparse(rows.inputs) or rows.inputs.shape[1] <= widest)
        n_units = len(rows if rows.groups is None else np.unique(rows.groups))
        if not is_narrow or len(rows.classes) > _MAX_CLASSES or n_units < _LEAST_UNITS:
            return super().learn(rows, seeds)
        with runtime.one_thread():
            return self._blend(rows, seeds)

    def _blend(self, rows: TrainingRows, seeds: Seeds) -> LearnedBlend:
        assert self.settings is not None
        random, n_classes = np.random.default_rng(seeds("folds")), len(rows.classes)
        effort = Effort.of(self.effort, len(rows), n_classes)
        folds = assign_folds(rows.codes, rows.groups, n_folds := effort.n_folds, random)
        (columns, in_vector), is_sparse = _column_roles(rows), sparse.issparse(rows.inputs)
        width = max(1, len(columns)) if is_sparse else rows.inputs.shape[1]
        order = random.permutation(len(rows))
        sample = order[: min(_SAMPLE_ROWS, _SAMPLE_CELLS // width, _SAMPLE_SCORES // n_classes)]
        tensors = runtime.DeviceRows(rows.inputs, rows.codes, self.device)
        index, labels, is_grouped = tensors.index, rows.codes[sample], rows.groups is not None
        labelled = FoldedLabels(index(labels), index(folds[sample]), n_classes, n_folds, is_grouped)
        if rows.groups is not None:
            labelled.units = index(np.unique(rows.groups, return_inverse=True)[1][sample])

        members: list[Member] = []
        history: Sequence[object] = ()
        encoding = steps = Ramps.none(self.device)
        if len(columns):
            table = tensors
            if is_sparse or len(columns) < width:
                inputs = rows.inputs[:, columns]
                is_small = is_sparse and len(rows) * len(columns) <= _SAMPLE_CELLS
                inputs = inputs.toarray() if is_small else inputs
                table = runtime.DeviceRows(inputs, rows.codes, self.device)
            folded = FoldedRows(table.batch(index(sample))[0], labelled)
            networks = FoldNetworks(folded, len(rows), effort.width, seeds)
            phase = fold_phase(folded, table, index(folds), self.settings, effort.length, seeds)
            history = Trainer(networks, phase).run()
            members = [networks.member(folded)]
            members += fit_radial(folded, effort.n_centres, members[0].unseen_scores)
            if n_classes <= _MAX_STEPPED_CLASSES:
                additive, steps = fit_additive(folded)
                members.insert(0, additive)
            encoding = folded.encoding.reading(index(columns)[folded.encoding.column])
            steps = steps.reading(index(columns)[steps.column])
        n_table_members = len(members)
        if is_sparse:
            members.append(fit_words(labelled, rows, folds, sample, in_vector))
        elif len(in_vector):
            vectors = tensors.batch(index(sample))[0][:, in_vector[0] :]
            members.append(fit_embedding(labelled, vectors, max(1000, effort.n_centres)))
            columns = columns[columns < in_vector[0]]

        smoothing = 0 if self.settings.smoothing == "auto" else self.settings.smoothing
        network, mixture = join(members, encoding, steps, labels, self.log_costs(rows), smoothing)
        n_errors = int(np.sum(mixture.unseen_scores.argmax(1) != labels))
        estimate = error_estimate(n_errors, len(sample))
        network.to(self.device)
        learned = self.learned(network, rows, tensors, history=history, error_estimate=estimate)
        if mixture.weights[:n_table_members].sum() <= _LEAST_TABLE_WEIGHT * mixture.weights.sum():
            columns = columns[:0]
        return LearnedBlend(
            **vars(learned), order=order, unseen_scores=mixture.unseen_scores, table_columns=columns
        )


_EXPONENTIAL = 50  # multiplications that take as long as one exponential
_WORTHWHILE = 0.8  # an early answer is used only if it cuts the work to this share
_LEAST_LEAD = 40.0  # divided by the root of the number of rows, as few rows show few disagreements
_DISAGREEMENTS = 0.005  # that an early answer may have with the whole blend, for each error


class Mixture(NamedTuple):
    """A weight for each member and a bias for each class, with the out-of-fold scores they give."""

    weights: Floats
    bias: Floats
    unseen_scores: Floats

    def matrix(self, members: Indices | slice) -> Floats:
        """The weights of a dense layer that adds up these members' scores."""
        return np.kron(self.weights[members], np.eye(len(self.bias))).astype(np.float64)


def _work(module: nn.Module) -> int:
    """Roughly, the multiplications for one row."""
    exponentials = len(module.offset) if isinstance(module, RadialUnits) else 0
    return sum(buffer.numel() for buffer in module.buffers()) + _EXPONENTIAL * exponentials


def _early_answer(quick: Mixture, whole: Mixture, labels: Indices) -> tuple[EarlyAnswer, float]:
    """The early answer of the `quick` members, and the share of rows that it leaves open.

    The top class must lead by so much that, out of fold, the whole blend hardly ever disagrees.
    """
    answers = whole.unseen_scores.argmax(1)
    leads = np.diff(np.sort(quick.unseen_scores)[:, -2:])[:, 0]
    misleading = np.sort(leads * (quick.unseen_scores.argmax(1) != answers))
    allowed = int(_DISAGREEMENTS * np.sum(answers != labels))
    lead = max(misleading[-1 - allowed], _LEAST_LEAD / math.sqrt(len(labels)))
    values = {"weight": quick.matrix(slice(None)), "bias": quick.bias, "lead": np.array([lead])}
    early = EarlyAnswer(**{name: torch.from_numpy(value).float() for name, value in values.items()})
    return early, float(np.mean(leads <= lead))


def join(
    members: Sequence[Member],
    encoding: Ramps,
    steps: Ramps,
    labels: Indices,
    costs: Floats,
    smoothing: float,
) -> tuple[BlendNetwork, Mixture]:
    """The network of the members that get a weight. They come quickest first."""

    def mixture(chosen: Sequence[Member]) -> Mixture:
        scores = np.stack([member.unseen_scores.cpu().numpy() for member in chosen])
        weights, bias = learn_weights(scores, labels, [member.expected_weight for member in chosen])
        mixed = np.einsum("m,mrc->rc", weights, scores) + bias
        factor = best_factor(mixed, labels, smoothing, 0.01, 1) if smoothing else 1.0
        return Mixture(factor * weights, factor * (bias + costs), factor * (mixed + costs))

    whole, modules = mixture(members), [member.module for member in members]
    work, weighted = np.array(list(map(_work, modules))), np.flatnonzero(whole.weights)
    kept, early, least_work = weighted, None, _WORTHWHILE * work[weighted].sum()
    # An early answer may use the perceptrons even if they have no weight. It must leave kernels or
    # perceptrons to skip, and no member that reads vectors.
    quick = [i for i in weighted[:1] if isinstance(modules[i], Additive)]
    both = quick + [i for i, module in enumerate(modules) if isinstance(module, Perceptrons)]
    can_skip = isinstance(modules[weighted[-1]], Perceptrons | RadialUnits)
    for first in filter(None, [quick, both] if can_skip else []):
        answer, open_share = _early_answer(mixture([members[i] for i in first]), whole, labels)
        later = np.setdiff1d(weighted, first)
        if (total := work[first].sum() + open_share * work[later].sum()) < least_work:
            least_work, kept, early = total, np.r_[first, later], answer
    if isinstance(modules[kept[0]], Additive):
        encoding = encoding.then(steps)
    elif not isinstance(modules[kept[0]], Perceptrons | RadialUnits):
        encoding = Ramps.none(encoding.column.device)
    last = dense_layer(whole.matrix(kept), whole.bias)
    return BlendNetwork(encoding, [modules[i] for i in kept], last, early).eval(), whole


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


class TreeBlendLearner(BlendLearner):
    """``estimator="auto"``. A network that is no blend lacks out-of-fold scores, so stays alone."""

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
