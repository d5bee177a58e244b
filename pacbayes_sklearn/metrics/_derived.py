"""Metrics that are made from another: a difference, another prevalence, and across subgroups."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._evidence.base import Evidence, Spent
from .._evidence.caveats import Caveat
from .._evidence.rates import Disparity, OddsOfRates, WeightedRates
from .._evidence.several_means import DisparityOfMeans, OddsOfMeans, SumOfMeans, WorstOf
from ._base import Composite, Facts, Metric, failures_and_rows, found_later, listed
from ._costs import Cost
from ._designs import Rows
from ._errors import F1, NPV, BalancedError, Error, Precision, Recall, SelectionRate, Specificity
from ._names import as_metric
from ._sample import Array, Coded, Mask, Sample
from ._scores import Calibration, RocAuc
from ._spellings import Names


@dataclass(frozen=True)
class Derived(Metric):
    """It reads as the metric that it is made `of` does, unless a subclass says otherwise."""

    of: Any  # a metric, or its name

    columns = property(lambda self: self.of.columns)
    higher_is_better = property(lambda self: self.of.higher_is_better)
    is_rate = property(lambda self: self.of.is_rate)
    _about = property(lambda self: self.of._about)
    _tells_wrong_answers_apart = property(lambda self: self.of._tells_wrong_answers_apart)
    _runs_users_code = property(lambda self: self.of._runs_users_code)

    def __post_init__(self) -> None:
        object.__setattr__(self, "of", as_metric(self.of))

    @property
    def key(self) -> Any:
        return f"{self.target}({self.of.key})"

    @property
    def loss_range(self) -> tuple[float, float]:
        return self.of.loss_range

    def from_risk(self, risk: float) -> float:
        return self.of.from_risk(risk)

    def describe(self) -> str:
        return self.wording.format(of=self.of.describe(), self=self)

    def explain(self) -> str:
        return f"{self.of.explain()} {super().explain()}"

    def remarks(self, risk_bound: float) -> Facts:
        return self.of.remarks(risk_bound)

    def _for(self, study: Any) -> Metric:
        return replace(self, of=self.of._for(study))

    def _settled(self, sample: Sample) -> Metric:
        return replace(self, of=self.of._settled(sample))

    def _needs_labels(self, sample: Sample) -> Mask:
        return self.of._needs_labels(sample)

    def _may_count(self, sample: Sample) -> Mask:
        return self.of._may_count(sample)

    def _accusations(self, sample: Sample) -> None:
        return None

    def _caveats(self, sample: Sample) -> list[Caveat]:
        return self.of._caveats(sample)

    def stored(self) -> dict[str, Any]:
        stored = super().stored()
        return {**stored, "settings": {**stored["settings"], "of": self.of.stored()}}

    @classmethod
    def _from_settings(cls, **settings: Any) -> Metric:
        return cls(Metric.restore(**settings.pop("of", {})), **settings)


def innermost(metric: Metric) -> Metric:
    return innermost(metric.of) if isinstance(metric, Derived) else metric


def with_innermost(metric: Metric, inner: Metric) -> Metric:
    if isinstance(metric, Derived):
        return replace(metric, of=with_innermost(metric.of, inner))
    return inner


INCUMBENTS = {"predicted": "incumbent", "scores": "incumbent_scores"}


class Difference(Derived):
    """This model's metric minus the incumbent's, which is the model that it is compared with.

    Both answer the same rows, so this is far tighter than comparing two certificates. The model
    is certified to be the better if the certificate's ``risk_bound`` is below 0.

    Parameters
    ----------
    of : str or Metric
        "roc_auc", or a mean over rows that the answers do not pick, such as "error", "recall",
        "brier" or a `Cost`.

    Examples
    --------
    >>> from pacbayes_sklearn import certify_predictions
    >>> y, old = [0, 1] * 50, [0, 0] * 50
    >>> table = certify_predictions(y, y, [Difference("error")], incumbent=old)
    >>> round(table["difference(error)"].bound, 2)
    -0.4
    """

    target = "difference"
    meaning = "The incumbent is the model that this one was compared with."

    def __post_init__(self) -> None:
        super().__post_init__()
        of = self.of
        is_paired = not (isinstance(of, Composite | Derived) or of.picks_rows_by_prediction)
        if {"decided", "loss"} & set(of.columns) or not (is_paired or isinstance(of, RocAuc)):
            raise ValueError(
                f"{of.target!r} is no mean over rows that both models share, so it has no "
                'paired bound. Compare "error", "recall", "specificity", "roc_auc", a Cost or a '
                "Loss."
            )

    @property
    def columns(self) -> tuple[str, ...]:
        return *self.of.columns, *(INCUMBENTS[c] for c in self.of.columns if c in INCUMBENTS)

    @property
    def counts_every_row(self) -> bool:
        return self.of.counts_every_row

    @property
    def loss_range(self) -> tuple[float, float]:
        lower, upper = self.of.loss_range
        return lower - upper, upper - lower

    def from_risk(self, risk: float) -> float:
        return -risk if self.higher_is_better else risk

    def describe(self) -> str:
        return f"{self.of.describe().rstrip(',')}, minus the incumbent's,"

    def remarks(self, risk_bound: float) -> Facts:
        verdict = "is better than" if risk_bound < 0 else "is not shown to be better than"
        return [("Compared", f"this model {verdict} the incumbent"), *self.of.remarks(risk_bound)]

    def _for(self, study: Any) -> Metric:
        return super()._for(replace(study, abstains=False))  # every row is compared

    def _needs_labels(self, sample: Sample) -> Mask:
        needed = self.of._needs_labels(sample) | self.of._needs_labels(_swapped(sample))
        if not self.counts_every_row or INCUMBENTS.keys() & self.columns != {"predicted"}:
            return needed
        differ = sample.predicted != sample.incumbent
        if self._runs_users_code and getattr(sample.predicted, "as_given", None):
            differ = sample.predicted.as_given.decoded() != sample.incumbent.as_given.decoded()
        worst = self.of._given_the_worst(sample)
        return needed & (differ if worst is None else differ | worst)

    def _counted(self, sample: Sample) -> Mask:
        return self.of._counted(sample)

    def _losses(self, sample: Sample) -> Array:
        ours, theirs = self.of._losses(sample), self.of._losses(_swapped(sample))
        return np.subtract(ours, theirs, dtype=np.float64)

    def _evidence(self, sample: Sample, design: Rows) -> Evidence:
        if isinstance(self.of, RocAuc):
            return self.of._evidence(sample, design, against=sample.incumbent_scores)
        return super()._evidence(sample, design)

    def _check(self, evidence: Any) -> None:
        if not isinstance(self.of, RocAuc):
            super()._check(evidence)
        elif not (isinstance(evidence, RocAuc.proof) and evidence.lower == -1):
            raise ValueError(f"this {evidence.method!r} evidence is not about a difference.")
        evidence.check(self)

    def stored(self) -> dict[str, Any]:
        inner = self.of.stored()
        settings = {"of": self.of.target, **inner["settings"]}
        return {**inner, "target": self.target, "settings": settings}

    @classmethod
    def _from_settings(cls, **settings: Any) -> "Difference":
        return cls(Metric.restore(settings.pop("of", ""), settings.pop("label", None), settings))


def _swapped(sample: Sample) -> Sample:
    """The incumbent in the place of the model."""
    answers = {own: getattr(sample, theirs) for own, theirs in INCUMBENTS.items()}
    return replace(sample, **answers, unanswered=None, no_class=None)


def ignores_prevalence(metric: Metric) -> bool:
    return isinstance(innermost(metric), Recall | Specificity | BalancedError | RocAuc)


@dataclass(frozen=True)
class AtPrevalence(Composite, Derived):
    """Its worst value while the positive class's share is from `low` to `high`.

    It follows from the mean loss within each of the two classes.
    """

    low: Any  # None while each subgroup has its own
    high: Any
    classes: tuple[Any, Any]  # the positive one first
    by_subgroup: Any = found_later()  # (name, low, high) for each

    target = "at_prevalence"
    meaning = "The prevalence is the share of rows that are {classes[0]!r}."
    columns = property(lambda self: tuple(dict.fromkeys(("y", *self.of.columns))))
    proof = (WeightedRates, OddsOfRates, SumOfMeans, OddsOfMeans)

    @property
    def key(self) -> Any:
        return self.of.key

    def describe(self) -> str:
        where = "its own prevalence" if self.by_subgroup else prevalence_text(self.low, self.high)
        return f"{self.of.describe()} at {where}"

    def remarks(self, risk_bound: float) -> Facts:
        own = [row for row in self.of.remarks(risk_bound) if row[0] != "Prevalence"]
        each = [(f"In {name!r}", prevalence_text(*ends)) for name, *ends in self.by_subgroup or ()]
        terms = f"the share of {self.classes[0]!r}; each class must look in use as it does here"
        return [("Prevalence", terms), *each, *own]

    def within(self, subgroup: str) -> "AtPrevalence":
        """At the prevalence that was declared for one subgroup."""
        names = [name for name, *_ in self.by_subgroup]
        if (position := Names(names).find(subgroup)) is None:
            raise ValueError(
                f"prevalence= has no value for the subgroup {subgroup!r}, only for "
                f"{listed(names)}. Give each subgroup its own."
            )
        _, low, high = self.by_subgroup[position]
        return replace(self, low=low, high=high, by_subgroup=None)

    def _for(self, study: Any) -> Metric:
        return self

    def _needs_labels(self, sample: Sample) -> Mask:
        return np.ones(len(sample), dtype=bool)

    _may_count = _needs_labels

    def _evidence(self, sample: Sample, design: Rows) -> Evidence:
        if isinstance(self.of, Precision | NPV):
            kinds = (Specificity, Recall)[:: 1 if isinstance(self.of, Precision) else -1]
            means = [kind(self.classes[0])._mean(sample) for kind in kinds]
            if not design.has_shortcuts:
                return OddsOfMeans.of([*map(design.bound_mean, means)], odds=self._odds())
            wrong, (failures, n_rows) = map(failures_and_rows, means)
            counts = [wrong, (n_rows - failures, n_rows)]
            return OddsOfRates.of(counts, odds=self._odds(), **design.draw)
        if design.has_shortcuts and self._follows_two_rates() and sample.no_class is None:
            means = [kind(self.classes[0])._mean(sample) for kind in (Recall, Specificity)]
            counts = [*map(failures_and_rows, means)]
            return WeightedRates.of(counts, sums=self._sums(), **design.draw)
        means = [self.of._mean(sample.where(sample.y == label)) for label in self.classes]
        lower, upper = self.loss_range
        members = [*map(design.bound_mean, means)]
        return SumOfMeans.of(members, averages=self._shares(), lower=lower, upper=upper)

    def _odds(self) -> float:
        is_precision = isinstance(self.of, Precision)
        return (1 - self.low) / self.low if is_precision else self.high / (1 - self.high)

    def _shares(self) -> list[list[float]]:
        """The two classes' shares, at each end of the range."""
        return [[end, 1 - end] for end in dict.fromkeys((self.low, self.high))]

    def _follows_two_rates(self) -> bool:
        return isinstance(self.of, Error | Cost | SelectionRate) and not self._runs_users_code

    def _sums(self) -> tuple[tuple[float, ...], ...]:
        """The mean loss as a constant, plus a weight for each class's error rate."""
        y, predicted = (Coded(self.classes, np.array(c)) for c in ([0, 0, 1, 1], [0, 1, 1, 0]))
        outcomes = Sample(y=y, predicted=predicted, classes=self.classes)
        right, wrong = self.of._losses(outcomes).reshape(2, 2).T * 1.0
        shares = np.array(self._shares())
        return tuple((float(s @ right), *(s * (wrong - right)).tolist()) for s in shares)

    def _weighting(self, evidence: Evidence) -> dict[str, Any]:
        """The one field of `evidence` that follows from the prevalence."""
        if isinstance(self.of, Precision | NPV):
            return {"odds": self._odds()}
        is_shortcut = isinstance(evidence, WeightedRates) and self._follows_two_rates()
        return {"sums": self._sums()} if is_shortcut else {"averages": self._shares()}

    def _least_risk(self, evidence: Evidence, delta: float) -> float:
        """An interval covers the whole range. Its best end is fixed, so delta is not split."""
        ends = (replace(self, low=end, high=end) for end in {self.low, self.high})
        return min(replace(evidence, **end._weighting(evidence)).floor(delta) for end in ends)

    def _agrees_with(self, evidence: Any) -> bool:
        for member in getattr(evidence, "members", ()):
            member.check(self)
        ((name, expected),) = self._weighting(evidence).items()
        stated = getattr(evidence, name, ())
        return np.shape(stated) == np.shape(expected) and np.allclose(stated, expected, 1e-12, 0)

    def stored(self) -> dict[str, Any]:
        stored = super().stored()
        return {**stored, "settings": {**stored["settings"], "classes": [*map(str, self.classes)]}}


def has_own_prevalences(metric: Metric) -> bool:
    return isinstance(metric, AtPrevalence) and metric.by_subgroup is not None


def in_subgroup(metric: Any, subgroup: str | None) -> Metric:
    """`metric` as it applies to one subgroup."""
    return metric.within(subgroup) if has_own_prevalences(metric) else metric


def prevalence_text(low: float, high: float) -> str:
    least, most = (f"{100 * end:g}%" for end in (low, high))
    return f"a prevalence of {least}" if low == high else f"any prevalence from {least} to {most}"


@dataclass(frozen=True)
class OverSubgroups(Composite, Derived):
    """One number about all the subgroups. It needs no correction for how many they are."""

    by: Any = field(default=None, metadata={"is_optional": True})
    subgroups: Any = found_later()  # their names

    columns = property(lambda self: (*self.of.columns, "by"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.of, OverSubgroups):
            raise ValueError(f"{self.of.key!r} is about all subgroups already. Ask for it alone.")
        if not isinstance(self.by, str | None):
            raise ValueError(
                f"by= of a {type(self).__name__} is the name of one column; got {self.by!r:.60}. "
                "Pass each row's subgroup to the function that certifies."
            )

    @property
    def key(self) -> Any:
        return super().key if self.by is None else f"{self.target}({self.of.key}, by={self.by!r})"

    @property
    def _which(self) -> str:
        """The subgroups that it covers, in a sentence."""
        column = "" if self.by is None else f" of {self.by!r}"
        names = "" if self.subgroups is None else f" ({listed(self.subgroups)})"
        return f"subgroups{column}{names}"

    def _settled(self, sample: Sample) -> Metric:
        names = sample.split_by(self.by).subgroups
        return replace(self, of=self.of._settled(sample), subgroups=names)

    def _without_rows(self, evidence: Any) -> list[str]:
        sizes = zip(self.subgroups or (), evidence.sizes, strict=False)
        members = zip(self.subgroups or (), getattr(evidence, "members", ()), strict=False)
        return [f"subgroup {name!r}" for name, size in sizes if not size] + [
            f"{what} in {name!r}" for name, own in members for what in self.of._without_rows(own)
        ]

    def _parts(self, sample: Sample) -> dict[str, Sample]:
        sample = sample.split_by(self.by)
        return {name: sample.within(name) for name in sample.subgroups}


class Disparate(OverSubgroups):
    """How far apart the subgroups' rates are."""

    proof = (Disparity, DisparityOfMeans)
    loss_range = (0.0, 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.of, Composite | Derived | F1) or not self.of.is_rate:
            raise self._no_rate()

    def _no_rate(self) -> ValueError:
        return ValueError(
            f'{type(self).__name__} takes a share of rows, such as "selection_rate", "error" or '
            f'"recall"; got {self.of.key!r}. Worst takes any metric.'
        )

    def from_risk(self, risk: float) -> float:
        return Metric.from_risk(self, risk)

    def _evidence(self, sample: Sample, design: Rows) -> Evidence:
        parts = self._parts(sample)
        means = [self.of._mean(rows) for rows in parts.values()]
        if any(mean.losses.dtype != bool for mean in means):
            raise self._no_rate()
        if self.of.higher_is_better:  # so that each mean is the rate itself
            means = [mean._replace(losses=~mean.losses) for mean in means]
        if design.has_shortcuts:
            counts = [*map(failures_and_rows, means)]
            return Disparity.of(counts, method=self.target, names=[*parts], **design.draw)
        members, method = [*map(design.bound_mean, means)], f"{self.target}_of_means"
        return DisparityOfMeans.of(members, method=method, names=[*parts])

    def _details(self, evidence: Any, spent: Spent) -> Facts:
        if isinstance(evidence, Disparity):
            counts = zip(evidence.failures, evidence.sizes, strict=True)
            rates = [f"{k / n:.2%} ({k:,} of {n:,})" if n else "no rows" for k, n in counts]
        else:
            rates = ["no estimate" if rate is None else f"{rate:.2%}" for rate in evidence.means()]
        names = (f"{self.of.key} in {name!r}" for name in evidence.names)
        return list(zip(names, rates, strict=True))

    def _agrees_with(self, evidence: Any) -> bool:
        is_about_these = tuple(self.subgroups or evidence.names) == evidence.names
        return is_about_these and evidence.method.removesuffix("_of_means") == self.target


class Gap(Disparate):
    """A rate in the subgroup where it is largest, minus that where it is least.

    Parameters
    ----------
    of : str or Metric
        A share of rows. "selection_rate" gives the gap in demographic parity, and "recall" that
        in equal opportunity.
    by : str, default=None
        The one column of ``by=`` to compare on. None compares all combinations of its columns.

    Examples
    --------
    >>> from pacbayes_sklearn import certify_predictions
    >>> hired, by = [1, 0] * 500, ["a"] * 400 + ["b"] * 600
    >>> certify_predictions(None, hired, [Gap("selection_rate")], by=by)["gap"].bound < 0.06
    True
    """

    target = "gap"
    wording = "largest gap between {self._which} in the {of}"
    meaning = "The gap is its highest value in a subgroup minus its lowest."
    higher_is_better = False


class Ratio(Disparate):
    """A rate in the subgroup where it is least, over that where it is largest.

    Parameters
    ----------
    of : str or Metric
        A share of rows. For "selection_rate", the four-fifths rule asks for at least 0.8.
        That rule is about the outcome that people want, so name it with ``pos_label``.
    by : str, default=None
        The one column of ``by=`` to compare on. None compares all combinations of its columns.

    Examples
    --------
    >>> from pacbayes_sklearn import certify_predictions
    >>> hired, by = [1, 0] * 500, ["a"] * 400 + ["b"] * 600
    >>> table = certify_predictions(None, hired, [Ratio("selection_rate")], by=by, pos_label=1)
    >>> table["ratio"].bound > 0.8
    True
    """

    target = "ratio"
    wording = "lowest ratio between {self._which} of the {of}"
    meaning = "The ratio is its lowest value in a subgroup over its highest, so 100% is parity."
    higher_is_better = True

    def _for(self, study: Any) -> Metric:
        if isinstance(self.of, SelectionRate) and (self.of.label, study.pos_label) == (None, None):
            raise ValueError(
                "A ratio of selection rates is about the outcome that people want: approval rates "
                "of 5% and 20% are far apart, but refusal rates of 95% and 80% are not. Name that "
                f"outcome with pos_label=, one of {study.classes!r:.200}."
            )
        return super()._for(study)


class Worst(OverSubgroups):
    """A metric in the subgroup where it is worst. Every subgroup does at least as well.

    Parameters
    ----------
    of : str or Metric
        Any metric but a `Calibration`, or one that is about all subgroups already.
    by : str, default=None
        The one column of ``by=`` to compare on. None compares all combinations of its columns.

    Examples
    --------
    >>> from pacbayes_sklearn import certify_predictions
    >>> y, by = [0, 1] * 59, ["a"] * 59 + ["b"] * 59
    >>> round(certify_predictions(y, y, [Worst("error")], by=by)["worst(error)"].bound, 4)
    0.0495
    """

    target = "worst"
    wording = "{of} in the worst of the {self._which}"
    meaning = "The claim is about the subgroup in which that is worst."
    proof = WorstOf
    _is_bounded_part_by_part = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.of, Calibration):  # its mean scores would let chance pick the worst
            raise ValueError("Worst cannot take a Calibration. Ask for that alone, with by=.")

    def _evidence(self, sample: Sample, design: Rows) -> Evidence:
        parts = self._parts(sample)
        members = [design.evidence(in_subgroup(self.of, name), parts[name]) for name in parts]
        return WorstOf.of(members, names=[*parts], worst_possible=self.loss_range[1])

    def _least_risk(self, evidence: Any, delta: float) -> float:
        each = delta / len(evidence.names)
        parts = zip(evidence.names, evidence.members, strict=True)
        return max(in_subgroup(self.of, name)._least_risk(own, each) for name, own in parts)

    def _details(self, evidence: Any, spent: Spent) -> Facts:
        seen = (member.observed() if member.n_samples else None for member in evidence.members)
        form = ".2%" if self.is_rate else ",.5g"
        texts = ("no estimate" if r is None else format(self.from_risk(r), form) for r in seen)
        names = (f"{self.of.key} in {name!r}" for name in evidence.names)
        return list(zip(names, texts, strict=True))

    def _agrees_with(self, evidence: Any) -> bool:
        for name, member in zip(evidence.names, evidence.members, strict=True):
            in_subgroup(self.of, name)._check(member)
        is_about_these = tuple(self.subgroups or evidence.names) == evidence.names
        return is_about_these and evidence.worst_possible == self.loss_range[1]
