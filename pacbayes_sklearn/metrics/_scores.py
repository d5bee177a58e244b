"""Metrics of a model's scores for the positive class."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._evidence.base import Evidence, Spent
from .._evidence.ranking import Ranking
from .._evidence.rates import Bins, Stratified
from .._evidence.several_means import BinsOfMeans
from ..bounds import _auc
from ..bounds import _numerics as num
from ._base import Composite, Facts, Metric, failures_and_rows, found_later
from ._designs import Rows
from ._errors import at_this_prevalence
from ._sample import Array, Mask, Mean, Sample

MAX_BINS = 100
_EDGE_SLACK = 2e-7  # a score that float32 rounded to just below an edge is on it
_LEAST_COVERED = 0.9  # of the top share, once rows that tie at its threshold are left out


def probabilities(metric: Metric, scores: Array) -> Array:
    if len(outside := scores[(scores < 0) | (scores > 1)]):
        raise ValueError(
            f"{metric.key!r} needs probabilities, but a score is {outside[0]:g}. Give scores from "
            "0 to 1, as predict_proba does."
        )
    return scores


@dataclass(frozen=True)
class RocAuc(Composite):
    label: Any = None

    target = "roc_auc"
    wording = "AUC for class {label!r}"
    meaning = (
        "The AUC is how often a row that is {label!r} scores higher than one that is not. Ties "
        "count a half, so 50% is no better than chance."
    )
    columns = ("y", "scores")
    higher_is_better = True
    proof = Ranking

    def _evidence(self, sample: Sample, design: Rows, against: Array | None = None) -> Evidence:
        is_positive = sample.y == self.label
        classes = is_positive, ~is_positive
        models = [sample.scores] if against is None else [sample.scores, against]
        groups = [None if sample.groups is None else sample.groups[rows] for rows in classes]
        blocks = _auc.summarise(
            *(scores[rows] for scores in models for rows in classes),
            positive_groups=groups[0],
            negative_groups=groups[1],
        )
        method = "chernoff_blocks" if design.bound.startswith("chernoff") else "gaffke_blocks"
        return Ranking(**blocks, method=method, n_samples=design.n_units(sample), **design.draw)

    def _agrees_with(self, evidence: Ranking) -> bool:
        return evidence.lower == 0


@dataclass(frozen=True)
class Brier(Metric):
    label: Any = None

    target = "brier"
    wording = "Brier score for class {label!r}"
    meaning = (
        "The Brier score is the mean squared distance from the model's probability of {label!r} to "
        "the outcome, which is 1 or 0. Lower is better."
    )
    columns = ("y", "scores")
    is_rate = False

    def losses(self, y: Array, scores: Array) -> Array:
        return (probabilities(self, scores) - (y == self.label)) ** 2


@dataclass(frozen=True)
class Calibration(Composite):
    """How often the positive class occurs in each bin of scores, bounded from both sides.

    The intervals hold together. The certificate's summary lists them, a table's ``plot`` draws
    them, and its ``bound`` is the furthest that any reaches from the mean score in its bin.

    Parameters
    ----------
    edges : array-like or int, default=5
        The bins' edges, rising from 0 to 1, or a number of equal bins. Fix them without looking
        at the rows. A bin holds its lower edge, and the last its upper edge too.

    Examples
    --------
    >>> from pacbayes_sklearn import certify_predictions
    >>> y, scores = [1, 0, 0, 0, 1, 1, 1, 0] * 200, ([0.25] * 4 + [0.75] * 4) * 200
    >>> table = certify_predictions(y, None, [Calibration([0, 0.5, 1])], scores=scores)
    >>> round(table["calibration"].bound, 2)
    0.04
    """

    edges: Any = 5
    label: Any = field(default=None, kw_only=True)

    target = "calibration"
    wording = (
        "largest gap, in the bins that hold rows, between the rate of {label!r} and the mean score"
    )
    meaning = (
        "Rows are put in bins by their score. In a calibrated model, the share of {label!r} in "
        "each bin is close to the mean score that was seen in it. A bin without rows is not "
        "covered."
    )
    columns = ("y", "scores")
    proof = (Bins, BinsOfMeans)

    def __post_init__(self) -> None:
        is_count = isinstance(self.edges, Integral) and 0 < int(self.edges) <= MAX_BINS
        edges = np.linspace(0, 1, self.edges + 1).round(12) if is_count else np.ravel(self.edges)
        if not (
            edges.dtype.kind in "iuf"
            and 1 < len(edges) <= MAX_BINS + 1
            and (edges[0], edges[-1]) == (0, 1)
            and (np.diff(edges) > 0).all()
        ):
            raise ValueError(
                f"Calibration takes the edges of up to {MAX_BINS} bins, rising from 0 to 1, such "
                f"as [0, 0.1, 0.5, 1]; got {self.edges!r:.80}."
            )
        object.__setattr__(self, "edges", tuple(edges.astype(float).tolist()))

    def _evidence(self, sample: Sample, design: Rows) -> Evidence:
        scores, edges = probabilities(self, sample.scores), np.array(self.edges)
        bins = np.searchsorted(edges[1:-1] * (1 - _EDGE_SLACK), scores, side="right")
        each = [sample.where(bins == i) for i in range(len(edges) - 1)]
        events = [Mean(rows, rows.y == self.label, (0, 1), False) for rows in each]
        mean_scores = [
            _mean_score(rows, design, middle)
            for rows, middle in zip(each, (edges[1:] + edges[:-1]) / 2, strict=True)
        ]
        if design.has_shortcuts:
            counts = [*map(failures_and_rows, events)]
            return Bins.of(counts, mean_scores=mean_scores, **design.draw)
        members = [*map(design.bound_mean, events)]
        n_units = design.n_units(sample) if any(own.n_samples for own in members) else 0
        return BinsOfMeans.of(members, mean_scores=mean_scores, n_samples=n_units)

    def _agrees_with(self, evidence: Bins | BinsOfMeans) -> bool:
        return len(evidence.sizes) == len(self.edges) - 1

    def _bins(self, evidence: Bins | BinsOfMeans, spent: Spent) -> list[dict[str, Any]]:
        """Each bin's edges, rows, mean score, observed rate, and the limits on its true rate."""
        if isinstance(evidence, Bins):
            limits = evidence.intervals(evidence.log_level(spent["bound"]))
            counts = zip(evidence.failures, evidence.sizes, strict=True)
            rates = [k / n if n else None for k, n in counts]
        else:
            limits, rates = evidence.intervals(spent["bound"]), evidence.means()
        rows = rates, evidence.sizes, evidence.mean_scores, pairwise(self.edges), *limits
        return [
            {"edges": edges, "n_samples": n, "mean_score": score, "observed": rate}
            | {"low": float(low), "high": float(high)}
            for rate, n, score, edges, low, high in zip(*rows, strict=True)
        ]

    def _details(self, evidence: Any, spent: Spent) -> Facts:
        empty, first = "no rows, so it is not covered", getattr(evidence, "members", [evidence])[0]
        if evidence.n_samples and not isinstance(first, Stratified):
            log_each = first.log_level(spent["bound"] / len(evidence.sizes))
            most = num.upper_limit(np.zeros(()), np.array(evidence.n_samples, float), log_each)
            empty += f"; it holds at most {math.ceil(most * 1e4) / 1e4:.2%} of new rows"

        def rate(own: dict[str, Any]) -> str:
            low, high = np.floor(own["low"] * 1e3) / 1e3, np.ceil(own["high"] * 1e3) / 1e3
            seen = f"mean score {own['mean_score']:.1%} on {own['n_samples']:,} rows"
            return f"rate {low:.1%} to {high:.1%} ({seen})" if own["n_samples"] else empty

        bins = self._bins(evidence, spent)
        return [("Scores {:g} to {:g}".format(*own["edges"]), rate(own)) for own in bins]


def _mean_score(rows: Sample, design: Rows, middle: float) -> float:
    """A bin's mean score, or its `middle` if no row counts in it."""
    weights = design.row_weights(rows)
    if not len(rows) or (weights is not None and not weights.any()):
        return float(middle)
    return float(np.clip(np.average(rows.scores, weights=weights), 0, 1))


@dataclass(frozen=True)
class TopPrecision(Metric):
    """The precision among the rows with the highest scores.

    The claim is about the score at which that share of these rows ends, and names it. Rows that
    tie with it are left out, and ties that take more than a tenth off the share are an error.

    Parameters
    ----------
    share : float in (0, 1)
        The share of rows that is taken, such as 0.1 for the top tenth.

    Attributes
    ----------
    threshold : float or None
        That score. A certificate holds it in ``settings["threshold"]``.

    Examples
    --------
    >>> from pacbayes_sklearn import certify_predictions
    >>> y = [0] * 900 + [1] * 100
    >>> table = certify_predictions(y, None, TopPrecision(0.1), scores=range(1000))
    >>> table["top_precision"].settings["threshold"], round(table["top_precision"].bound, 2)
    (899.0, 0.97)
    """

    share: float
    label: Any = field(default=None, kw_only=True)
    threshold: Any = field(default=None, kw_only=True)
    covered: Any = found_later()  # the share of the rows that lies above the threshold

    target = "top_precision"
    meaning = "That is how often a row that scores above the threshold truly is {label!r}."
    columns = ("y", "scores")
    higher_is_better = picks_rows_by_prediction = True

    def __post_init__(self) -> None:
        if not (isinstance(self.share, Real) and 0 < self.share < 1):
            raise ValueError(f"TopPrecision takes a share between 0 and 1; got {self.share!r}.")

    @property
    def key(self) -> str:
        return f"top_precision({self.share:g})"

    def describe(self) -> str:
        share = self.share if self.covered is None else self.covered
        top = f"the top {100 * share:.4g}% of these rows"
        rows = top if self.threshold is None else f"scores above {self.threshold!r} ({top})"
        return f"precision for class {self.label!r} among {rows}"

    def remarks(self, risk_bound: float) -> Facts:
        return at_this_prevalence(self.label)

    def counted(self, y: Array, scores: Array) -> Mask:
        return scores > self.threshold

    def losses(self, y: Array, scores: Array) -> Array:
        return y != self.label

    def _settled(self, sample: Sample) -> Metric:
        n_top = min(int(self.share * len(sample) + 1e-9), len(sample) - 1)
        next_down = -np.partition(-sample.scores, n_top)[n_top]
        threshold = float(np.nan_to_num(next_down))  # finite, for JSON
        above = np.count_nonzero(sample.scores > threshold)
        if above < _LEAST_COVERED * n_top:
            reach = np.mean(sample.scores >= next_down)
            raise ValueError(
                f"The top {100 * self.share:g}% is not defined, because many rows tie at the score "
                f"{next_down:g}: {above / len(sample):.1%} of the rows lie above it, and "
                f"{reach:.1%} reach it. Break the ties with a finer score, or certify the "
                "precision of a fixed threshold."
            )
        return replace(self, threshold=threshold, covered=above / len(sample))
