"""One number about all the subgroups of ``by=``. It needs no correction for how many they are."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from .._evidence.base import Evidence, Spent
from .._evidence.rates import Disparity
from .._evidence.several_means import DisparityOfMeans, WorstOf
from ._base import Composite, Facts, Metric, failures_and_rows, found_later, listed
from ._derived import Derived
from ._designs import Rows
from ._errors import F1, SelectionRate
from ._prevalence import in_subgroup
from ._sample import Sample
from ._scores import Calibration


@dataclass(frozen=True)
class OverSubgroups(Composite, Derived):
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
            rates = ["no rows" if rate is None else f"{rate:.2%}" for rate in evidence.means()]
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
    higher_is_better = False

    def describe(self) -> str:
        return f"largest gap between {self._which} in the {self.of.describe()}"

    def explain(self) -> str:
        return f"{self.of.explain()} The gap is its highest value in a subgroup minus its lowest."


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
    higher_is_better = True

    def describe(self) -> str:
        return f"lowest ratio between {self._which} of the {self.of.describe()}"

    def explain(self) -> str:
        return (
            f"{self.of.explain()} The ratio is its lowest value in a subgroup divided by its "
            "highest, so 100% is parity."
        )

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
    proof = WorstOf
    _is_bounded_part_by_part = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.of, Calibration):  # its mean scores would let chance pick the worst
            raise ValueError("Worst cannot take a Calibration. Ask for that alone, with by=.")

    def describe(self) -> str:
        return f"{self.of.describe()} in the worst of the {self._which}"

    def explain(self) -> str:
        return f"{self.of.explain()} The claim is about the subgroup in which that is worst."

    def _evidence(self, sample: Sample, design: Rows) -> Evidence:
        parts = self._parts(sample)
        members = [design.evidence(in_subgroup(self.of, name), parts[name]) for name in parts]
        return WorstOf.of(members, names=[*parts], worst_possible=self.loss_range[1])

    def _least_risk(self, evidence: Any, delta: float) -> float:
        parts, each = (
            zip(evidence.names, evidence.members, strict=True),
            delta / len(evidence.names),
        )
        return max(in_subgroup(self.of, name)._least_risk(own, each) for name, own in parts)

    def _details(self, evidence: Any, spent: Spent) -> Facts:
        seen = (member.observed() if member.n_samples else None for member in evidence.members)
        form = ".2%" if self.is_rate else ",.5g"
        texts = ("no rows" if risk is None else format(self.from_risk(risk), form) for risk in seen)
        names = (f"{self.of.key} in {name!r}" for name in evidence.names)
        return list(zip(names, texts, strict=True))

    def _agrees_with(self, evidence: Any) -> bool:
        for name, member in zip(evidence.names, evidence.members, strict=True):
            in_subgroup(self.of, name)._check(member)
        is_about_these = tuple(self.subgroups or evidence.names) == evidence.names
        return is_about_these and evidence.worst_possible == self.loss_range[1]
