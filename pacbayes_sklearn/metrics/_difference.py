"""A challenger's metric less an incumbent's, on the same rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .._evidence.base import Evidence
from ._base import Composite, Facts, Metric
from ._derived import Derived
from ._designs import Rows
from ._sample import Array, Mask, Sample
from ._scores import RocAuc

_INCUMBENTS = {"predicted": "incumbent", "scores": "incumbent_scores"}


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
        return *self.of.columns, *(_INCUMBENTS[c] for c in self.of.columns if c in _INCUMBENTS)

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

    def explain(self) -> str:
        return f"{self.of.explain()} The incumbent is the model that this one was compared with."

    def remarks(self, risk_bound: float) -> Facts:
        verdict = "is better than" if risk_bound < 0 else "is not shown to be better than"
        return [("Compared", f"this model {verdict} the incumbent"), *self.of.remarks(risk_bound)]

    def _for(self, study: Any) -> Metric:
        return super()._for(replace(study, abstains=False))  # every row is compared

    def _needs_labels(self, sample: Sample) -> Mask:
        needed = self.of._needs_labels(sample) | self.of._needs_labels(_swapped(sample))
        if not self.counts_every_row or _INCUMBENTS.keys() & self.columns != {"predicted"}:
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
    def _from_settings(cls, **settings: Any) -> Difference:
        return cls(Metric.restore(settings.pop("of", ""), settings.pop("label", None), settings))


def _swapped(sample: Sample) -> Sample:
    """The incumbent in the place of the model."""
    answers = {own: getattr(sample, theirs) for own, theirs in _INCUMBENTS.items()}
    return replace(sample, **answers, unanswered=None, no_class=None)
