"""Training the members on folds of the training rows, and joining them into one network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ..._data import tables
from ..._data.split import Indices, Seeds
from ..._fit.protocol import TrainingRows
from ...bounds._numerics import Floats
from ..pacbayes import defaults
from ..train import runtime
from ..train.learner import CostedMLPLearner, LearnedNetwork
from ..train.loop import Trainer
from .additive import fit_additive
from .joining import join
from .network import Ramps
from .perceptrons import FoldNetworks, training_phase
from .radial import fit_radial
from .sample import FoldedLabels, FoldedRows, Member, assign_folds
from .vectors import fit_embedding, fit_words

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
    def of(name: str, n_rows: int, n_classes: int) -> Effort:
        base = EFFORTS[name if n_rows > _SMALL_TABLE else "auto"]
        return replace(
            base,
            n_folds=base.n_folds if n_rows > 500 else 6,
            width=base.width * 3 // 2 if n_rows > 3000 else base.width,
            n_centres=min(base.n_centres + 100 * (n_classes - 2), max(base.n_centres, 1000)),
        )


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
        folds = assign_folds(rows.codes, rows.groups, effort.n_folds, random)
        (columns, in_vector), is_sparse = _column_roles(rows), sparse.issparse(rows.inputs)
        width = max(1, len(columns)) if is_sparse else rows.inputs.shape[1]
        order = random.permutation(len(rows))
        sample = order[: min(_SAMPLE_ROWS, _SAMPLE_CELLS // width, _SAMPLE_SCORES // n_classes)]
        tensors = runtime.DeviceRows(rows.inputs, rows.codes, self.device)
        index, labels, is_grouped = tensors.index, rows.codes[sample], rows.groups is not None
        labelled = FoldedLabels(
            index(labels), index(folds[sample]), n_classes, effort.n_folds, is_grouped
        )

        members: list[Member] = []
        history: Sequence[object] = ()
        encoding = steps = Ramps.none(self.device)
        if len(columns):
            table = tensors
            if is_sparse or len(columns) < width:
                inputs = rows.inputs[:, columns]
                is_small = is_sparse and len(rows) * len(columns) <= _SAMPLE_CELLS
                table = runtime.DeviceRows(
                    inputs.toarray() if is_small else inputs, rows.codes, self.device
                )
            folded = FoldedRows(table.batch(index(sample))[0], labelled)
            networks = FoldNetworks(folded, len(rows), effort.width, seeds)
            phase = training_phase(folded, table, index(folds), self.settings, effort.length, seeds)
            history = Trainer(networks, phase).run()
            members = [networks.member(folded)]
            members += fit_radial(folded, effort.n_centres, members[0].unseen_scores)
            if n_classes <= _MAX_STEPPED_CLASSES:
                additive, steps = fit_additive(folded)
                members.insert(0, additive)
            encoding, steps = (
                r.reading(index(columns)[r.column]) for r in (folded.encoding, steps)
            )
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
        estimate = defaults.error_estimate(n_errors, len(sample))
        learned = self.learned(
            network.to(self.device), rows, tensors, history=history, error_estimate=estimate
        )
        if mixture.weights[:n_table_members].sum() <= _LEAST_TABLE_WEIGHT * mixture.weights.sum():
            columns = columns[:0]
        return LearnedBlend(
            **vars(learned), order=order, unseen_scores=mixture.unseen_scores, table_columns=columns
        )
