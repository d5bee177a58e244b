"""Choosing a threshold on the certification rows, with a guarantee. See ``docs/maths.md``."""

import math
from bisect import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from .._certificate.sentences import percent
from .._data import tables
from .._data.split import Seeds, Split
from .._evidence.base import Evidence, HoldOut, Ledger
from .._evidence.caveats import Caveat
from .._evidence.chosen import AnyChoice, FixedSequence, GroupSequence, GroupUnion, OrderStatistic
from .._guards import changed_model
from ..bounds import _means, binomial_bound, required_sample_size
from ..bounds._numerics import Floats
from ..metrics._base import Metric
from ..metrics._errors import Coverage, DecidedError, Precision, Recall, Specificity, WrongDecisions
from ..metrics._sample import Mask
from .protocol import Finding, FitResult, Learned, Learner, OuterLearner, Trained, TrainingRows

# Tests are made against a slightly lower limit, so that rounding cannot undo a pass.
_WITHIN = 1 - 1e-7
TARGET_SHARE = 0.8  # of delta, for the target. The rest certifies the second metric
_FOLDS = 3
_ENOUGH_SCORES = 5000  # cross-validated scores, from which the thresholds to test are chosen
_GRID_POINTS = 100
Decisions = tuple[NDArray[np.int64], Mask]  # each row's label, and whether it is decided


def binomial_passes(k: int, n: int, limit: float, level: float) -> bool:
    """Whether the binomial bound for `k` failures in `n`, at `level`, is within `limit`."""
    return bool(k < n and special.betaincc(k + 1, n - k, limit * _WITHIN) < level)


class Rows:
    """Certification rows that are all independent.

    Each method takes two masks over them: the rows that `failed`, and those that are `counted`
    towards the rate at all.
    """

    def __init__(self, n_rows: int) -> None:
        self.n_units, self.is_representative = n_rows, np.ones(n_rows, dtype=bool)

    def passes(self, failed: Mask, counted: Mask, limit: float, level: float) -> bool:
        """Whether the bound at `level` on the rate of failure is within `limit`."""
        tally = self._tally(failed, counted)
        return binomial_passes(tally["n_errors"], tally["n_samples"], limit, level)

    def at_target(self, failed: Mask, counted: Mask, **test: Any) -> Evidence:
        """Evidence on the rate that passed a `test`: its limit, level and budget."""
        return FixedSequence(**self._tally(failed, counted), **test)

    def at_listed_threshold(self, failed: Mask, counted: Mask, n_listed: int) -> Evidence:
        """Evidence on another rate, at a threshold from a list that was fixed beforehand."""
        return AnyChoice(**self._tally(failed, counted), log_choices=math.log(n_listed))

    def at_scores_of(self, failed: Mask, counted: Mask, rows: Sequence[int | None]) -> Evidence:
        """Likewise, at thresholds set by the scores of `rows`. None stands for an infinite one."""
        log_choices = len(rows) * math.log(self.n_units + 2)
        tally = self._tally(failed, counted)
        return AnyChoice(**tally, n_defining=len(rows), log_choices=log_choices)

    def on_other_class(self, failed: Mask, counted: Mask, row: int | None) -> Evidence:
        """Likewise, where only the rows that are not counted chose the threshold."""
        return HoldOut(**self._tally(failed, counted))

    def _tally(self, failed: Mask, counted: Mask) -> dict[str, Any]:
        n_errors, n_samples = np.count_nonzero(failed & counted), np.count_nonzero(counted)
        return {"n_errors": int(n_errors), "n_samples": int(n_samples)}


class Groups(Rows):
    """Groups are independent. Each that has counted rows gives the share of them that failed."""

    def __init__(self, groups: NDArray[Any], is_representative: Mask, seed: int = 0) -> None:
        _, self.group, self.sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self.n_units, self.is_representative = len(self.sizes), is_representative
        self._order = np.random.default_rng(seed).permutation(len(groups))

    def one_of_each(self, rows: Mask) -> Mask:
        """One of `rows`, picked at random, from each group that has any."""
        order = self._order[rows[self._order]]
        picked = order[np.unique(self.group[order], return_index=True)[1]]
        return np.isin(np.arange(len(rows)), picked)

    def passes(self, failed: Mask, counted: Mask, limit: float, level: float) -> bool:
        rates, counts = np.unique(self._rates(failed, counted), return_counts=True)
        arrays = rates, counts.astype(np.float64), np.ones(len(rates))
        return _means.gaffke_is_below(*arrays, 1.0, math.log(level), limit * _WITHIN)

    def at_target(self, failed: Mask, counted: Mask, **test: Any) -> Evidence:
        return GroupSequence(**self._tally(failed, counted), **test)

    def at_listed_threshold(self, failed: Mask, counted: Mask, n_listed: int) -> Evidence:
        return GroupUnion(**self._tally(failed, counted), log_choices=math.log(n_listed))

    def at_scores_of(self, failed: Mask, counted: Mask, rows: Sequence[int | None]) -> GroupUnion:
        is_defining = np.isin(self.group, self.group[[row for row in rows if row is not None]])
        every, defining = self._rates(failed, counted), self._rates(failed, counted & is_defining)
        return GroupUnion(
            **self._tally(failed, counted),
            log_choices=len(rows) * math.log((self.n_units + 1) * self.sizes.max()),
            defining=tuple(np.searchsorted(np.unique(every), defining).tolist()),
        )

    def on_other_class(self, failed: Mask, counted: Mask, row: int | None) -> Evidence:
        """Half of delta serves where no group holds both classes, and half where one does."""
        if not np.isin(self.group[counted], self.group[~counted]).any():
            return self.at_listed_threshold(failed, counted, 2)
        evidence = self.at_scores_of(failed, counted, [row])
        return replace(evidence, log_choices=evidence.log_choices + math.log(2))

    def _rates(self, failed: Mask, counted: Mask) -> NDArray[np.float64]:
        n_failed, n_counted = (
            np.bincount(self.group[rows], minlength=self.n_units)
            for rows in (failed & counted, counted)
        )
        return n_failed[n_counted > 0] / n_counted[n_counted > 0]

    def _tally(self, failed: Mask, counted: Mask) -> dict[str, Any]:
        rates, counts = np.unique(self._rates(failed, counted), return_counts=True)
        return {"values": rates.tolist(), "counts": counts.tolist(), "n_samples": int(counts.sum())}


def scores_by_margin(predictor: Any) -> bool:
    return hasattr(predictor, "margins") and not hasattr(predictor.estimator, "predict_proba")


def scores_of(predictor: Any, blocks: Iterable[Any], device: Any) -> Floats:
    """A column for each class, as `class_scores` defines it."""
    if hasattr(predictor, "ranking_scores"):
        return _refusing_nan(predictor.ranking_scores(blocks))
    return _refusing_nan(predictor.probabilities(blocks, device))


def _refusing_nan(scores: Floats) -> Floats:
    if n_missing := np.isnan(scores).any(axis=1).sum():
        raise ValueError(
            f"The estimator's scores are NaN for {n_missing:,} of {len(scores):,} rows, and NaN "
            "cannot be compared with a threshold. Check the estimator and its input."
        )
    return scores


def on_bound_rows(trained: Trained) -> tuple[Floats, NDArray[np.int64], Rows]:
    """The certification rows' scores and label codes, and the independent units that they form."""
    rows, learned = trained.split.bound_rows, trained.learned
    scores = scores_of(learned.predictor, trained.blocks(rows), learned.device)
    units, groups = Rows(len(rows)), trained.bound_groups
    if groups is not None:
        is_representative = np.isin(rows, trained.split.independent_bound_rows)
        units = Groups(groups, is_representative, trained.seeds("one of each"))
    return scores, trained.table.codes[rows], units


def level(model: Any, share: float) -> float:
    """The delta that a statement with this `share` gets from the ledger."""
    return Ledger(model.delta, model.n_candidates, share).spend({"bound": 1.0})["bound"]


class ScoreRule:
    """A predictor that applies `thresholds` to the scores of another."""

    reads_raw_scores = True  # a stored rule that lacks this attribute does

    def __init__(self, inner: Any, thresholds: Any) -> None:
        self.inner, self.thresholds = inner, np.asarray(thresholds, dtype=np.float64)
        self.reads_raw_scores = False

    @property
    def cutoffs(self) -> Floats:
        """What scores are compared with, always as ``scores >= cutoffs``.

        A threshold of +∞ accepts nothing, not even an infinite score, so its cutoff is NaN.
        """
        return np.where(self.thresholds == np.inf, np.nan, self.thresholds)

    def scores(self, blocks: Iterable[Any], device: Any) -> Floats:
        if self.reads_raw_scores and hasattr(self.inner, "ranking_scores"):
            from .._compat.models import raw_scores

            return _refusing_nan(raw_scores(self.inner, blocks))
        return scores_of(self.inner, blocks, device)

    def labels(self: Any, blocks: Iterable[Any], device: Any) -> NDArray[np.int64]:
        return self.labels_of(self.scores(blocks, device))

    def probabilities(self, blocks: Iterable[Any], device: Any) -> Floats:
        return self.inner.probabilities(blocks, device)

    def fingerprint(self) -> str:
        inner = np.frombuffer(bytes.fromhex(self.inner.fingerprint()), np.uint8)
        return changed_model.digest(inner.astype(float), self.thresholds)


@dataclass(frozen=True, kw_only=True)
class WithOutOfFold(Learned):
    scores: Floats
    codes: NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class OutOfFoldLearner(OuterLearner):
    """Another learner's model, and how models like it score training rows that they never saw."""

    def learn(self, rows: TrainingRows, seeds: Seeds) -> WithOutOfFold:
        scores, codes = out_of_fold_scores(self.inner, rows, seeds, _ENOUGH_SCORES)
        return WithOutOfFold(**vars(self.inner.learn(rows, seeds)), scores=scores, codes=codes)


def out_of_fold_scores(
    learner: Learner, rows: TrainingRows, seeds: Seeds, enough: int
) -> tuple[Floats, NDArray[np.int64]]:
    """Scores from models that never saw the row, and its label code, until there are `enough`."""
    fold = Split.draw(len(rows), rows.groups, 0, Seeds(seeds("folds"))).position % _FOLDS
    scores, codes = [np.zeros((0, len(rows.classes)))], [rows.codes[:0]]
    for k in np.unique(fold) if fold.any() else ():
        held, kept = np.flatnonzero(fold == k), np.flatnonzero(fold != k)
        groups = None if rows.groups is None else rows.groups[kept]
        others = replace(rows, inputs=tables.take(rows.inputs, kept), y=rows.y[kept], groups=groups)
        model = learner.learn(others, Seeds(seeds(f"fold {k}")))
        scores.append(scores_of(model.predictor, [tables.take(rows.inputs, held)], model.device))
        codes.append(rows.codes[held])
        if sum(map(len, codes)) >= enough:
            break
    return np.vstack(scores), np.concatenate(codes)


def _not_reached(why: str) -> Caveat:
    return Caveat("warning", f"The target was not reached. {why}")


def just_below(scores: Floats, by_margin: bool) -> Floats:
    """Thresholds that accept these scores, and their ties, in whatever batch they come.

    Each lies below its score by what rounding could change. In float32, a margin varies with its
    batch in about the sixth digit. A probability, which may be given negated, varies as its logit
    does, and is rounded once more. A "probability" beyond 1 is a margin: see `class_scores`.
    """
    scores = np.minimum(scores, np.finfo(np.float64).max)  # a threshold of +∞ accepts nothing
    size = np.abs(np.nan_to_num(scores, neginf=0))
    with np.errstate(over="ignore"):
        if by_margin:
            return scores - 2e-5 * (1 + size)
        spread = 2e-5 * np.minimum(size, 1) * np.abs(1 - size) + 5e-7 * size
        return scores - spread - np.finfo(np.float32).tiny


@dataclass(frozen=True)
class ClassThreshold:
    """The highest threshold that is sure to reject few enough rows of one class."""

    value: float
    row: int | None  # the certification row whose score set it, if the class has any
    evidence: Callable[[Mask], Evidence]  # from the rows that the final rule fails
    shortfall: tuple[int, float, float] | None = None  # the rows, limit and level that fell short

    def caveats(self, what: str, n_rows: int) -> tuple[Caveat, ...]:
        """A caveat if the class's rows were too few. `what` names them; the table has `n_rows`."""
        if self.shortfall is None:
            return ()
        n, limit, level = self.shortfall
        reachable = binomial_bound(0, n_samples=n, delta=level) if n else 1.0
        needed = required_sample_size(limit, delta=level)
        caveat = _not_reached(
            f"The {n:,} certification {what} can show only that at most {percent(reachable)} of "
            f"such rows are missed, and the certificate claims only that. {limit:.2%} needs "
            f"at least {needed:,} of them: a table of about {n_rows * needed // max(n, 1):,} rows."
        )
        return (caveat,)


def class_threshold(
    units: Rows, scores: Floats, in_class: Mask, limit: float, level: float, by_margin: bool
) -> ClassThreshold:
    """The highest threshold that rejects at most `limit` of the rows `in_class`.

    If they are too few for that, it is the highest that rejects none of them. That claim needs
    independent rows, so it uses one row of the class from each group.
    """
    thresholds = just_below(scores, by_margin)
    if not isinstance(units, Groups):
        return _order_statistic(thresholds, in_class, limit, level)
    if not units.passes(np.zeros_like(in_class), in_class, limit, level):
        return _order_statistic(thresholds, units.one_of_each(in_class), limit, level)

    def fails(row: int) -> bool:
        return not units.passes(scores < thresholds[row], in_class, limit, level)

    def evidence(failed: Mask) -> Evidence:
        return units.at_target(failed, in_class, limit=limit, level=level, budget=level)

    rows = np.flatnonzero(in_class)[np.argsort(scores[in_class], kind="stable")]
    row = int(rows[bisect(rows, False, lo=1, key=fails) - 1])  # the first rejects none
    return ClassThreshold(float(thresholds[row]), row, evidence)


def _order_statistic(
    thresholds: Floats, counted: Mask, limit: float, level: float
) -> ClassThreshold:
    rows = np.flatnonzero(counted)
    n = len(rows)
    n_passing = bisect(range(n), False, key=lambda k: not binomial_passes(k, n, limit, level))
    allowed = max(n_passing - 1, 0)

    def evidence(failed: Mask) -> Evidence:
        n_errors = int(failed[rows].sum())
        return OrderStatistic(n_samples=n, n_errors=n_errors, n_allowed=allowed, limit=limit)

    row = int(rows[np.argpartition(thresholds[rows], allowed)[allowed]]) if n else None
    value = -math.inf if row is None else float(thresholds[row])
    return ClassThreshold(value, row, evidence, shortfall=None if n_passing else (n, limit, level))


@dataclass(frozen=True)
class ThresholdSequence:
    """Thresholds from strict to lax, and the share of delta that enters the test at each."""

    thresholds: Floats
    shares: Floats

    @classmethod
    def plan(
        cls, scores: Floats, wrong: Mask, n_bound: int, limit: float, by_margin: bool
    ) -> "ThresholdSequence":
        """Choose the thresholds from training rows, each scored by a model that never saw it.

        The strictest thresholds accept too few rows to pass, so half of delta enters where a
        pass looks likeliest, and a quarter on either side in case that is misjudged.
        """
        if not len(scores):
            return cls(np.array([-math.inf]), np.ones(1))
        ordered = np.sort(scores)[::-1]
        grid = 1, len(scores), _GRID_POINTS
        ranks = np.r_[np.geomspace(*grid), np.linspace(*grid)]
        below = just_below(ordered[ranks.astype(int) - 1], by_margin)
        thresholds = np.unique(np.r_[below, -math.inf])[::-1]
        accepted, errors = _count_accepted(scores, wrong, thresholds)
        expected = accepted * n_bound / len(scores)
        # Roughly, how many standard errors each threshold's rate lies below the limit.
        headroom = (limit - (errors + limit) / (accepted + 1)) * np.sqrt(expected)
        # Even with no errors a test needs about 3/limit rows.
        best = int(np.argmax(np.where(expected >= min(4 / limit, expected[-1]), headroom, -np.inf)))
        stricter = min(int(np.searchsorted(expected, max(expected[best] / 2, 5 / limit))), best)
        laxer = (best + np.flatnonzero(headroom >= min(headroom[best], 0))[-1]) // 2
        quarters = np.bincount([stricter, best, best, laxer], minlength=len(thresholds))
        return cls(thresholds, quarters / 4)

    @property
    def n_choices(self) -> int:
        """The thresholds that `test` can return."""
        return len(self.thresholds) + 1

    def test(
        self, units: Rows, scores: Floats, wrong: Mask, limit: float, budget: float
    ) -> tuple[float, float]:
        """The laxest threshold whose accepted rows pass as wrong at most `limit` of the time.

        This is fixed-sequence testing: a threshold that passes hands its delta on to the next,
        and one that fails loses it. If none passes, the threshold is infinite and accepts nothing.
        The second result is the delta at which the chosen threshold was tested.
        """
        chosen, share = (math.inf, budget), 0.0
        for threshold, entering in zip(self.thresholds, self.shares, strict=True):
            share += entering
            if share and units.passes(wrong, scores >= threshold, limit, share * budget):
                chosen = float(threshold), float(share * budget)
            else:
                share = 0.0
        return chosen

    def shortfall(
        self, units: Rows, scores: Floats, wrong: Mask, limit: float, budget: float, n_rows: int
    ) -> Caveat:
        """Why no threshold passed, for a table of `n_rows`. Its figures are only a guide."""
        rows = units.is_representative
        accepted, errors = _count_accepted(scores[rows], wrong[rows], self.thresholds)
        accepted, errors = accepted[accepted > 0], errors[accepted > 0]
        if not len(accepted):
            return _not_reached("No certification row reaches any threshold. Collect more rows.")
        bounds = binomial_bound(errors, n_samples=accepted, delta=budget / 4)
        best = int(np.argmin(bounds))
        n, rate = int(accepted[best]), errors[best] / accepted[best]
        needed = required_sample_size(limit, delta=budget / 4, empirical_risk=rate * (rate < limit))
        size = f"a table of about {n_rows * max(needed, n + 1) // n:,} rows"
        cure = f"At that rate the target needs {size}."
        if rate >= limit:
            cure = f"The target needs a better model and, even with no errors, {size}."
        return _not_reached(
            f"No threshold passed, so none is certified and no row is accepted. The "
            f"best accepts {n:,} certification rows, of which {rate:.2%} are wrong; that could "
            f"support a target of about {percent(bounds[best])} wrong, not {limit:.2%}. {cure}"
        )


def _count_accepted(
    scores: Floats, wrong: Mask, thresholds: Floats
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """At each threshold, the rows accepted and the wrong ones among them."""
    every, bad = (len(s) - np.searchsorted(np.sort(s), thresholds) for s in (scores, scores[wrong]))
    return every, bad


def _findings(target: tuple[Evidence, Metric], second: tuple[Evidence, Metric]) -> list[Finding]:
    return [Finding(*target, TARGET_SHARE), Finding(*second, 1 - TARGET_SHARE)]


def _chosen(rule: ScoreRule, answers: Any, findings: list[Finding], caveats: Any) -> FitResult:
    """The result of a fit whose certification rows also chose its rule."""
    own = {"answers": answers, "caveats": tuple(caveats), "chose_on_bound_rows": True}
    return FitResult(predictor=rule, findings=findings, **own)


class ThresholdRule(ScoreRule):
    """Predicts class `positive` where its score is at least the threshold, else the other one."""

    def __init__(self, inner: Any, threshold: float, positive: int) -> None:
        super().__init__(inner, [threshold])
        self.positive = positive

    def accepts(self, scores: Floats) -> Mask:
        """Which rows are positive. The evidence and `predict` both come from this."""
        return scores[:, self.positive] >= self.cutoffs

    def excess(self, blocks: Iterable[Any], device: Any) -> Floats:
        """How far each score lies above the threshold: above 0 just where it is accepted."""
        scores, tiny = self.scores(blocks, device), np.finfo(np.float64).tiny
        with np.errstate(invalid="ignore", over="ignore"):  # ∞ - ∞ is NaN, which fmax passes over
            distance = np.fmax(np.abs(scores[:, self.positive] - self.thresholds), tiny)
        return np.where(self.accepts(scores), distance, -distance)

    def labels_of(self, scores: Floats) -> NDArray[np.int64]:
        return np.where(self.accepts(scores), self.positive, 1 - self.positive)


@dataclass(frozen=True)
class ThresholdCertifier:
    metric: str
    target: float
    positive: int  # the positive class's index
    level: float  # the delta for the target

    def certify(self, trained: Trained) -> FitResult:
        limit = 1 - self.target
        if 1 - limit < self.target:  # so that rounding does not state less than the target
            limit = math.nextafter(limit, 0)
        choose = self._for_precision if self.metric == "precision" else self._for_one_class
        return choose(trained, trained.table.classes.tolist()[self.positive], limit)

    def _for_one_class(self, trained: Trained, label: Any, limit: float) -> FitResult:
        """Specificity is the recall of the other class, with the scores negated."""
        (scores, codes, units), inner = on_bound_rows(trained), trained.learned.predictor
        is_positive, for_recall = codes == self.positive, self.metric == "recall"
        in_class, by_margin = is_positive == for_recall, scores_by_margin(inner)
        signed = scores[:, self.positive] * (1 if for_recall else -1)
        found = class_threshold(units, signed, in_class, limit, self.level, by_margin)
        threshold = found.value if for_recall else math.nextafter(-found.value, math.inf)
        rule = ThresholdRule(inner, threshold, self.positive)
        wrong = rule.accepts(scores) != is_positive
        own, other = (Recall, Specificity) if for_recall else (Specificity, Recall)
        other_evidence = units.on_other_class(wrong, ~in_class, found.row)
        what = f"rows {'of' if for_recall else 'outside'} class {label!r}"
        findings = _findings((found.evidence(wrong), own(label)), (other_evidence, other(label)))
        caveats = found.caveats(what, len(trained.table.y))
        return _chosen(rule, rule.labels_of(scores), findings, caveats)

    def _for_precision(self, trained: Trained, label: Any, limit: float) -> FitResult:
        (scores, codes, units), learned = on_bound_rows(trained), trained.learned
        is_positive, by_margin = codes == self.positive, scores_by_margin(learned.predictor)
        out_of_fold = learned.scores[:, self.positive], learned.codes != self.positive
        sequence = ThresholdSequence.plan(*out_of_fold, units.n_units, limit, by_margin)
        trial = units, scores[:, self.positive], ~is_positive, limit, self.level
        threshold, level = sequence.test(*trial)
        rule = ThresholdRule(learned.predictor, threshold, self.positive)
        alarms = rule.accepts(scores)
        own = units.at_target(~is_positive, alarms, limit=limit, level=level, budget=self.level)
        recall = units.at_listed_threshold(~alarms, is_positive, sequence.n_choices)
        findings = _findings((own, Precision(label)), (recall, Recall(label)))
        caveats = () if alarms.any() else (sequence.shortfall(*trial, len(trained.table.y)),)
        return _chosen(rule, rule.labels_of(scores), findings, caveats)


class ConfidenceRule(ScoreRule):
    """Decides for the top-scoring class where that score is at least the threshold."""

    def decide(self, scores: Floats) -> Decisions:
        return scores.argmax(axis=1), scores.max(axis=1) >= self.cutoffs

    def labels_of(self, scores: Floats) -> NDArray[np.int64]:
        return self.decide(scores)[0]


class EliminationRule(ConfidenceRule):
    """For two classes. Decides where one is ruled out, by a score below that class's threshold.

    A class whose threshold is NaN has no guarantee, and is ruled out where it scores lower.
    """

    @property
    def cutoffs(self) -> Floats:
        """Here a stored threshold of +∞ was a row's score, and lets infinite scores through."""
        return self.thresholds

    def decide(self, scores: Floats) -> Decisions:
        top = scores.argmax(axis=1)
        is_top = top[:, None] == np.arange(scores.shape[1])
        left = np.where(np.isnan(self.thresholds), is_top, scores >= self.cutoffs)
        n_left = left.sum(axis=1)
        return np.where(n_left == 1, left.argmax(axis=1), top), n_left <= 1


@dataclass(frozen=True)
class OverallErrorCertifier:
    max_error: float
    level: float

    def certify(self, trained: Trained) -> FitResult:
        learned, (scores, codes, units) = trained.learned, on_bound_rows(trained)
        out_of_fold = learned.scores.max(axis=1), learned.scores.argmax(axis=1) != learned.codes
        by_margin, limit = scores_by_margin(learned.predictor), self.max_error
        sequence = ThresholdSequence.plan(*out_of_fold, units.n_units, limit, by_margin)
        wrong = scores.argmax(axis=1) != codes
        trial = units, scores.max(axis=1), wrong, limit, self.level
        threshold, level = sequence.test(*trial)
        rule = ConfidenceRule(learned.predictor, [threshold])
        labels, decided = rule.decide(scores)
        error = units.at_target(wrong, decided, limit=limit, level=level, budget=self.level)
        coverage = units.at_listed_threshold(~decided, np.ones_like(decided), sequence.n_choices)
        findings = _findings((error, DecidedError()), (coverage, Coverage()))
        caveats = () if decided.any() else (sequence.shortfall(*trial, len(trained.table.y)),)
        return _chosen(rule, labels, findings, caveats)


@dataclass(frozen=True)
class ClassErrorsCertifier:
    max_errors: Mapping[int, float]  # by each class's index
    level: float  # for each of them

    def certify(self, trained: Trained) -> FitResult:
        (scores, codes, units), classes = on_bound_rows(trained), trained.table.classes.tolist()
        inner, n_rows = trained.learned.predictor, len(trained.table.y)
        # `safety` is a score of each row, such that a row of class c can be decided wrongly only
        # if that score is below c's threshold.
        if len(classes) == 2:
            safety = scores[np.arange(len(codes)), codes]
        else:
            safety = np.where(scores.argmax(axis=1) == codes, np.inf, -scores.max(axis=1))
        by_margin = scores_by_margin(inner)
        found = {
            c: class_threshold(units, safety, codes == c, limit, self.level, by_margin)
            for c, limit in self.max_errors.items()
        }
        rule: ConfidenceRule
        if len(classes) == 2:
            used = list(found.values())
            thresholds = [found[c].value if c in found else np.nan for c in (0, 1)]
            rule = EliminationRule(inner, thresholds)
        else:  # the strictest of the classes' thresholds on the top score serves them all
            used = [min(found.values(), key=lambda threshold: threshold.value)]
            rule = ConfidenceRule(inner, [math.nextafter(-used[0].value, math.inf)])
        labels, decided = rule.decide(scores)
        wrong, defining = decided & (labels != codes), [threshold.row for threshold in used]
        error = units.at_scores_of(wrong, decided, defining)
        coverage = units.at_scores_of(~decided, np.ones_like(decided), defining)
        findings = [
            Finding(error, DecidedError(), (1 - TARGET_SHARE) / 2),
            Finding(coverage, Coverage(), (1 - TARGET_SHARE) / 2),
        ]
        caveats: list[Caveat] = []
        for c, threshold in found.items():
            share = TARGET_SHARE / len(found)
            findings.append(Finding(threshold.evidence(wrong), WrongDecisions(classes[c]), share))
            caveats += threshold.caveats(f"rows of class {classes[c]!r}", n_rows)
        return _chosen(rule, labels, findings, caveats)
