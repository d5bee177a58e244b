"""One number about all the subgroups of ``by=``. It pays nothing for how many they are."""

from __future__ import annotations

from typing import Any

from .._evidence.base import Evidence, Spent
from .._evidence.rates import Disparity
from .._evidence.worst import WorstOf
from ._base import Composite, Facts, Metric, refuse_groups
from ._derived import Derived
from ._one_class import F1
from ._sample import Sample
from ._scores import Calibration


class OverSubgroups(Composite, Derived):
    columns = property(lambda self: (*self.of.columns, "by"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.of, OverSubgroups):
            raise ValueError(f"{self.of.key!r} is about all subgroups already. Ask for it alone.")


class _Disparity(OverSubgroups):
    proof = Disparity
    loss_range = (0.0, 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.of, Composite | Derived | F1) or not self.of.is_rate:
            raise self._no_rate()

    def _no_rate(self) -> ValueError:
        return ValueError(
            f'{type(self).__name__} takes a share of rows, such as "selection_rate", "error" or '
            f'"recall", with no prevalence=; got {self.of.key!r}. Worst takes any metric.'
        )

    def from_risk(self, risk: float) -> float:
        return Metric.from_risk(self, risk)

    def _measure(self, sample: Sample) -> Evidence:
        refuse_groups(self, sample)
        if sample.unanswered is not None:
            raise ValueError(f"{self.key!r} needs a known answer for every row. Fill them in.")
        if self.of._losses(sample.where(self.of._counted(sample))).dtype != bool:
            raise self._no_rate()
        counts = [self.of._failures(sample.within(name)) for name in sample.subgroups]
        if self.of.higher_is_better:  # so that each count is of the rate itself
            counts = [(n - k, n) for k, n in counts]
        return Disparity.of(counts, method=self.target, names=sample.subgroups, **sample.draw)

    def _details(self, evidence: Any, spent: Spent) -> Facts:
        rates = zip(evidence.names, evidence.failures, evidence.sizes, strict=True)
        return [(f"{self.of.key} in {name!r}", f"{k:,} of {n:,} rows") for name, k, n in rates]

    def _agrees_with(self, evidence: Evidence) -> bool:
        return evidence.method == self.target


class Gap(_Disparity):
    """A rate in the subgroup where it is largest, minus that where it is least.

    Parameters
    ----------
    of : str or Metric
        A share of rows. "selection_rate" gives the gap in demographic parity, and "recall" that
        in equal opportunity.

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
        return f"largest gap between subgroups in the {self.of.describe()}"

    def explain(self) -> str:
        return f"{self.of.explain()} The gap is its highest value in a subgroup minus its lowest."


class Ratio(_Disparity):
    """A rate in the subgroup where it is least, over that where it is largest.

    Parameters
    ----------
    of : str or Metric
        A share of rows. For "selection_rate", the four-fifths rule asks for at least 0.8.

    Examples
    --------
    >>> from pacbayes_sklearn import certify_predictions
    >>> hired, by = [1, 0] * 500, ["a"] * 400 + ["b"] * 600
    >>> certify_predictions(None, hired, [Ratio("selection_rate")], by=by)["ratio"].bound > 0.8
    True
    """

    target = "ratio"
    higher_is_better = True

    def describe(self) -> str:
        return f"lowest ratio between subgroups of the {self.of.describe()}"

    def explain(self) -> str:
        return (
            f"{self.of.explain()} The ratio is its lowest value in a subgroup divided by its "
            "highest, so 100% is parity."
        )


class Worst(OverSubgroups):
    """A metric in the subgroup where it is worst. Every subgroup does at least as well.

    Parameters
    ----------
    of : str or Metric
        Any metric but a `Calibration`, or one that is about all subgroups already.

    Examples
    --------
    >>> from pacbayes_sklearn import certify_predictions
    >>> y, by = [0, 1] * 59, ["a"] * 59 + ["b"] * 59
    >>> round(certify_predictions(y, y, [Worst("error")], by=by)["worst(error)"].bound, 4)
    0.0495
    """

    target = "worst"
    proof = WorstOf

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.of, Calibration):  # its mean scores would let chance pick the worst
            raise ValueError("Worst cannot take a Calibration. Ask for that alone, with by=.")

    def describe(self) -> str:
        return f"{self.of.describe()} in the worst subgroup"

    def explain(self) -> str:
        return f"{self.of.explain()} The claim is about the subgroup in which that is worst."

    def _evidence(self, sample: Sample) -> Evidence:
        members = [self.of._evidence(sample.within(name)) for name in sample.subgroups]
        return WorstOf.of(members, sample.subgroups, self.loss_range[1])

    def _details(self, evidence: Any, spent: Spent) -> Facts:
        return [("Subgroups", ", ".join(map(repr, evidence.names)))]

    def _agrees_with(self, evidence: Any) -> bool:
        for member in evidence.members:
            self.of._check(member)
        return evidence.worst_possible == self.loss_range[1]
