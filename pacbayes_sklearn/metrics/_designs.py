"""How the rows were sampled. A design knows how to bound one mean, from either side."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from .._evidence.base import Evidence, HoldOut
from .._evidence.bounded_mean import BoundedMean
from .._evidence.rates import Judged, Stratified
from ._sample import Array, Mean, Sample


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Independent rows, which count alike. The model is independent of them.

    A drawn network is not, and corrects for that with the fields of `FixedModel` in `draw`.
    """

    name: ClassVar[str] = "plain rows"
    has_shortcuts: ClassVar[bool] = True  # tighter proofs for some functions of several means

    bound: str = "binomial"  # or "chernoff"; "chernoff_mean" leaves rates to the binomial bound
    draw: Mapping[str, Any] = field(default_factory=dict)

    def evidence(self, metric: Any, sample: Sample) -> Evidence:
        return metric._evidence(sample, self)

    def n_units(self, sample: Sample) -> int:
        """How many independent rows, or groups, there are."""
        if sample.groups is None:
            return len(sample)
        return int(np.count_nonzero(np.bincount(sample.groups)))

    def row_weights(self, sample: Sample) -> Array | None:
        """How much each row counts in a mean over all of them; None if they count alike."""
        return None

    def units(self, mean: Mean) -> tuple[Array, Array]:
        """The loss of each independent unit that counts, and its weight, which is at most 1."""
        return mean.losses, np.broadcast_to(1.0, len(mean.losses))

    def bound_mean(self, mean: Mean) -> Evidence:
        losses, weights = self.units(mean)
        # Gaffke's bound on 0s and 1s is the binomial one. Chernoff's is not, so it may give way
        # only for a loss that can take no other value.
        if losses.dtype == bool or (
            mean.loss_range == (0, 1)
            and self.bound != "chernoff_mean"
            and (((losses == 0) | (losses == 1)) & (weights == 1)).all()
        ):
            method = "chernoff" if self.bound == "chernoff" else "binomial"
            n_errors = int(np.count_nonzero(losses))
            return HoldOut(method=method, n_samples=len(losses), n_errors=n_errors, **self.draw)
        return BoundedMean.of(losses, weights, *mean.loss_range, method=self._method, **self.draw)

    @property
    def _method(self) -> str:
        return "chernoff_mean" if self.bound.startswith("chernoff") else "gaffke"


class Groups(Rows):
    """Independent groups of rows. Each group that has a row that counts, counts once."""

    name = "groups"
    has_shortcuts = False

    def evidence(self, metric: Any, sample: Sample) -> Evidence:
        found = super().evidence(metric, sample)  # a group may have rows in several of its means
        return replace(found, n_samples=min(found.n_samples, self.n_units(sample)))

    def row_weights(self, sample: Sample) -> Array:
        return 1 / np.bincount(sample.groups)[sample.groups]

    def units(self, mean: Mean) -> tuple[Array, Array]:
        sizes = np.bincount(mean.rows.groups)
        means = np.bincount(mean.rows.groups, mean.losses)[sizes > 0] / sizes[sizes > 0]
        return np.clip(means, *mean.loss_range), np.ones(len(means))


@dataclass(frozen=True, kw_only=True)
class Weights(Rows):
    """Independent rows, each with a weight that cannot exceed `max_weight`."""

    name = "weights"
    has_shortcuts = False

    max_weight: float

    def row_weights(self, sample: Sample) -> Array:
        return sample.weights

    def units(self, mean: Mean) -> tuple[Array, Array]:
        counts = mean.rows.weights > 0
        return mean.losses[counts].astype(float), mean.rows.weights[counts] / self.max_weight


@dataclass(frozen=True, kw_only=True)
class Strata(Rows):
    """A fixed number of rows from each stratum, whose share of the population is known."""

    name = "strata"
    has_shortcuts = False

    sizes: Array
    shares: Array

    def row_weights(self, sample: Sample) -> Array:
        return (self.shares / np.maximum(self.sizes, 1))[sample.strata]

    def bound_mean(self, mean: Mean) -> Evidence:
        return Stratified.of(
            mean.losses.astype(float),
            mean.rows.strata,
            self.sizes,
            self.shares,
            *mean.loss_range,
            counts_every_row=mean.counts_every_row,
            is_binary=mean.losses.dtype == bool,
            method=self._method,
            **self.draw,
        )


class Judge(Rows):
    """Independent rows that all have a judge's label. A random sample of them has a true one."""

    name = "a judge"

    def evidence(self, metric: Any, sample: Sample) -> Evidence:
        if metric._is_bounded_part_by_part:
            return metric._evidence(sample, self)
        if (accused := metric._accusations(sample)) is None:
            return metric._evidence(sample.where(sample.labelled), self)
        rows, sides = accused.rows, (accused.losses, ~accused.losses)
        losses = [metric._mean(rows.where(rows.labelled & side)).losses for side in sides]
        counts = [(int(own.sum()), len(own)) for own in losses]
        return Judged.of(counts, n_judged=len(rows), n_accused=int(sides[0].sum()), **self.draw)


def rows_or_groups(sample: Sample, **terms: Any) -> Rows:
    return (Rows if sample.groups is None else Groups)(**terms)
