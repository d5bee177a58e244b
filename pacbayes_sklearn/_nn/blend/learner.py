"""Training the members on folds of the training rows, and joining them into one network."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._data.split import Seeds
from ..._fit.protocol import TrainingRows
from ..pacbayes import defaults
from ..train import runtime
from ..train.learner import LearnedNetwork
from ..train.loop import train_network
from .additive import fit_additive
from .costs import CostedMLPLearner, log_costs
from .joining import join
from .perceptrons import FoldNetworks, training_phase
from .radial import fit_radial
from .roles import MAX_MOSTLY_EMPTY, roles_of
from .sample import FoldedLabels, FoldedRows, Member, deal_folds, no_ramps
from .vectors import fit_embedding, fit_words

_LEAST_UNITS = 12
_MAX_CLASSES, _MAX_STEPPED_CLASSES = 500, 50
_MAX_COLUMNS = 5_000
_LEAST_TABLE_SHARE = 0.25  # of all shares, for the table's columns to be worth trees too
# For the members that hold their rows all at once: the most rows, cells, and rows × classes.
_SAMPLE_ROWS, _SAMPLE_CELLS, _SAMPLE_SCORES = 20_000, 2**23, 2**21
_SMALL_TABLE = 1000  # training rows, up to which a larger blend is no better


@dataclass(frozen=True)
class Effort:
    """The size of a blend. `of` fits it to a table."""

    n_folds: int
    width: int  # of each perceptron's first layer
    length: float  # multiplies their steps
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


@dataclass(frozen=True, kw_only=True)
class LearnedBlend(LearnedNetwork):
    """With its scores for the first rows of `order`, from members that never saw those rows."""

    order: NDArray[np.intp]  # the training rows, shuffled
    unseen_scores: NDArray[np.float64]
    table_columns: NDArray[np.intp]  # those that proved worth reading one by one


def units_of(rows: TrainingRows) -> NDArray[np.intp]:
    if rows.groups is None:
        return np.arange(len(rows))
    return np.unique(rows.groups, return_inverse=True)[1]


def suits_a_blend(rows: TrainingRows) -> bool:
    """Whether its cost follows the table's size, and folds give honest scores.

    They do not after a sampler, whose copies of a row would fall in several folds.
    """
    if rows.inputs.ndim != 2 or rows.resampled or len(rows.classes) > _MAX_CLASSES:
        return False
    widest = _MAX_COLUMNS if isinstance(rows.inputs, np.ndarray) else MAX_MOSTLY_EMPTY
    is_narrow = sparse.issparse(rows.inputs) or rows.inputs.shape[1] <= widest
    return is_narrow and len(np.unique(units_of(rows))) >= _LEAST_UNITS


@dataclass(frozen=True, kw_only=True)
class BlendLearner(CostedMLPLearner):
    """Where a blend does not suit the rows, it is the single network of its base class."""

    effort: str

    @runtime.plain_torch(grad=True)
    def learn(self, rows: TrainingRows, seeds: Seeds) -> LearnedNetwork:
        if not suits_a_blend(rows):
            return super().learn(rows, seeds)
        with runtime.one_thread():
            return self._blend(rows, seeds)

    def _blend(self, rows: TrainingRows, seeds: Seeds) -> LearnedBlend:
        assert self.settings is not None
        random, n_classes = np.random.default_rng(seeds("folds")), len(rows.classes)
        effort = Effort.of(self.effort, len(rows), n_classes)
        folds = deal_folds(rows.codes, units_of(rows), effort.n_folds, random)
        (columns, in_vector), is_sparse = roles_of(rows), sparse.issparse(rows.inputs)
        width = max(1, len(columns)) if is_sparse else rows.inputs.shape[1]
        order = random.permutation(len(rows))
        sample = order[: min(_SAMPLE_ROWS, _SAMPLE_CELLS // width, _SAMPLE_SCORES // n_classes)]
        tensors, labels = (
            runtime.DeviceRows(rows.inputs, rows.codes, self.device),
            rows.codes[sample],
        )
        labelled = FoldedLabels(
            tensors.index(labels),
            tensors.index(folds[sample]),
            n_classes=n_classes,
            n_folds=effort.n_folds,
            grouped=rows.groups is not None,
        )

        members: list[Member] = []
        encoding = steps = no_ramps(self.device)
        history: Any = ()
        if len(columns):
            table = (
                tensors if len(columns) == width and not is_sparse else self._only(rows, columns)
            )
            folded = FoldedRows(table.batch(table.index(sample))[0], labelled)
            networks = FoldNetworks(folded, len(rows), effort.width, seeds)
            phase = training_phase(
                folded, table, table.index(folds), self.settings, effort.length, seeds
            )
            history = train_network(networks, phase)
            members = [networks.member(folded)]
            members += fit_radial(folded, effort.n_centres, members[0].unseen_scores)
            if n_classes <= _MAX_STEPPED_CLASSES:
                additive, steps = fit_additive(folded)
                members.insert(0, additive)
            encoding, steps = (
                ramps.reading(table.index(columns)[ramps.column])
                for ramps in (folded.encoding, steps)
            )
        n_table_members = len(members)
        if is_sparse:
            members.append(fit_words(labelled, rows.inputs, rows.codes, folds, sample, in_vector))
        elif in_vector.any():
            vectors = tensors.batch(tensors.index(sample))[0][:, in_vector.argmax() :]
            members.append(fit_embedding(labelled, vectors, max(1000, effort.n_centres)))
            columns = columns[~in_vector[columns]]

        costs, smoothing = log_costs(self.settings.class_weight, rows), self.settings.smoothing
        network, mixture = join(
            members, encoding, steps, labels, costs, 0 if smoothing == "auto" else smoothing
        )
        n_errors = int(np.sum(mixture.unseen_scores.argmax(1) != labels))
        estimate = defaults.error_estimate(n_errors, len(sample))
        learned = self.learned(
            network.to(self.device), rows, tensors, history=history, error_estimate=estimate
        )
        table_share = mixture.shares[:n_table_members].sum() / mixture.shares.sum()
        return LearnedBlend(
            **vars(learned),
            order=order,
            unseen_scores=mixture.unseen_scores,
            table_columns=columns if table_share > _LEAST_TABLE_SHARE else columns[:0],
        )

    def _only(self, rows: TrainingRows, columns: NDArray[np.intp]) -> runtime.DeviceRows:
        inputs = rows.inputs[:, columns]
        if sparse.issparse(inputs) and len(rows) * len(columns) <= _SAMPLE_CELLS:
            inputs = inputs.toarray()
        return runtime.DeviceRows(inputs, rows.codes, self.device)
