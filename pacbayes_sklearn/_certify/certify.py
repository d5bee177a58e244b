"""From answers to certificates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._certificate.core import Certificate, ClassCertificates, issue
from .._certificate.table import CertificateTable
from .._evidence.base import Evidence, FixedModel, HoldOut
from .._evidence.frozen import freeze
from .._evidence.several_means import ClassAverage
from ..bounds import _numerics as num
from ..metrics import _derived
from ..metrics._base import Metric
from ..metrics._derived import AtPrevalence, OverSubgroups, has_own_prevalences, innermost
from ..metrics._designs import Rows
from ..metrics._errors import BalancedError, ClassError, Error, OverClasses, pooled_classes
from ..metrics._refusals import STOCHASTIC, TWO_SIDED, refuse
from ..metrics._sample import Sample
from .answers import Answers, Origin

if TYPE_CHECKING:  # it imports scikit-learn, which the command line does without
    from .fitted_state import FittedModel

MAX_RATES = 20_000  # classes times subgroups, for a mean over classes


@dataclass(frozen=True)
class Terms:
    """How sure the certificates are, and by which bound. None takes the fit's, or the usual."""

    delta: Any = None
    n_candidates: Any = None
    bound: str | None = None  # as a design names it
    two_sided: bool = False
    joint: bool = True

    def __post_init__(self) -> None:
        if self.delta is not None:
            num.open_rate("delta", self.delta)
        if self.n_candidates is not None:
            num.count("n_candidates", self.n_candidates)
        for name in "two_sided", "joint":
            if (value := getattr(self, name)) not in (True, False):
                raise ValueError(f"{name} must be True or False; got {value!r:.80}.")

    @classmethod
    def of(cls, delta: Any, n_candidates: Any, mean_bound: str | None, **sides: bool) -> Terms:
        bounds = {None: None, "gaffke": "binomial", "chernoff": "chernoff_mean"}
        if mean_bound not in bounds:
            raise ValueError(f'mean_bound must be "gaffke" or "chernoff"; got {mean_bound!r}.')
        return cls(delta, n_candidates, bounds[mean_bound], **sides)

    def after(self, origin: Origin) -> dict[str, Any]:
        """A certificate's fields. Choices that were made on these rows before multiply."""
        return {
            "delta": self.delta or origin.delta,
            "n_candidates": origin.n_compared_here * (self.n_candidates or origin.n_candidates),
            "two_sided": bool(self.two_sided),
            "joint": bool(self.joint),
        }


def certify(answers: Answers, terms: Terms) -> CertificateTable:
    """Each metric overall and in each subgroup. If they are joint, they share one delta."""
    issuer, subgroups = Issuer(answers, terms), answers.sample.subgroups
    keys = [metric.key for metric in issuer.metrics]
    if len(set(keys)) < len(keys):
        raise ValueError(
            f"metrics must list no metric twice; got {keys}. To tell two costs or losses apart, "
            "give each a name=."
        )
    statements = [
        (metric, subgroup)
        for metric in issuer.metrics
        for subgroup in (None, *(() if "by" in metric.columns else subgroups))
        if subgroup is not None or not has_own_prevalences(metric)
    ]
    share = 1 / len(statements) if terms.joint else 1.0
    return CertificateTable([issuer.one(*pair, share=share) for pair in statements])


class Issuer:
    """Makes certificates, on the same rows and terms, about the study's completed `metrics`."""

    def __init__(self, answers: Answers, terms: Terms) -> None:
        self._answers, origin, sample = answers, answers.origin, answers.sample
        self.metrics = [answers.completed(metric) for metric in answers.study.metrics]
        more = [TWO_SIDED] * terms.two_sided + [STOCHASTIC] * (origin.sampler is not None)
        refuse(self.metrics, *answers.circumstances, *more)
        n_rates = len(sample.classes) * len(sample.subgroups)
        if n_rates > MAX_RATES and any(isinstance(innermost(m), OverClasses) for m in self.metrics):
            raise ValueError(
                f"A mean over {len(sample.classes):,} classes in {len(sample.subgroups):,} "
                f"subgroups takes {n_rates:,} rates; the limit is {MAX_RATES:,}. Merge some."
            )
        self._designs = [answers.design(m, terms.bound or origin.bound) for m in self.metrics]
        for metric in self.metrics:
            if origin.fit is None or metric != answers.study.fitted_metric:
                answers.caveats += metric._caveats(sample.where(sample.labelled))
        self._fields = dict(freeze({**answers.context(), **terms.after(origin)}))

    def one(self, metric: Metric, subgroup: str | None = None, share: float = 1.0) -> Certificate:
        """A certificate that spends this `share` of delta."""
        design, rows = self._design(metric), self._answers.sample.within(subgroup)
        _require_a_fitting_prevalence(metric, subgroup)
        if isinstance(metric, BalancedError) and self._answers.origin.sampler:
            return self.per_class(metric, subgroup, share).balanced
        metric = _derived.in_subgroup(metric, subgroup)
        return issue(
            self._evidence(metric, rows, design),
            baseline_error=None if subgroup is not None else self._baseline(metric, design),
            is_overstated=self._answers.is_overstated(metric),
            **metric.stored(),
            **self._fields,
            subgroup=subgroup,
            statement_share=share,
        )

    def per_class(
        self, balanced: Metric, subgroup: str | None = None, share: float = 1.0
    ) -> ClassCertificates:
        design, rows = self._design(balanced), self._answers.sample.within(subgroup)
        evidence = [self._evidence(ClassError(label), rows, design) for label in rows.classes]
        fields = {**self._fields, "subgroup": subgroup, "statement_share": share}
        return class_certificates(list(rows.classes), evidence, fields, balanced)

    def _design(self, metric: Metric) -> Rows:
        return next(d for m, d in zip(self.metrics, self._designs, strict=True) if m is metric)

    def _evidence(self, metric: Metric, rows: Sample, design: Rows) -> Evidence:
        sampler = self._answers.origin.sampler
        return sampler.evidence(metric, rows) if sampler else design.evidence(metric, rows)

    def _baseline(self, metric: Metric, design: Rows) -> float | None:
        sample, fit = self._answers.sample, self._answers.origin.fit
        if fit and isinstance(metric, Error) and self._fields["sampling"] == "random":
            return fit.baseline_error
        weights = design.row_weights(sample)
        if sample.labelled is not None or (weights is not None and not weights.any()):
            return None
        return metric._baseline(sample, weights)


def _require_a_fitting_prevalence(metric: Metric, subgroup: str | None) -> None:
    inner = metric.of if isinstance(metric, OverSubgroups) else metric
    is_per_subgroup = subgroup is not None or inner is not metric
    if isinstance(inner, AtPrevalence) and is_per_subgroup != has_own_prevalences(inner):
        raise ValueError(
            f"{metric.key!r} is to be certified within subgroups, whose prevalences may differ. "
            "Pass prevalence= as a dict with a value for each subgroup of by=."
            if is_per_subgroup
            else f"{metric.key!r} is about all rows, but prevalence= is for each subgroup. "
            f'Require "worst({metric.key})" instead, or give one prevalence for all rows.'
        )


def class_certificates(
    classes: list[Any],
    evidence: Sequence[Evidence],
    fields: Mapping[str, Any],
    balanced: Metric | None = None,
) -> ClassCertificates:
    """One certificate for each class from its `evidence`. They share the delta in `fields`.

    Their mean has a delta of its own, and the same bound as the metric "balanced_error".
    """
    fields, pooled = freeze(fields), None  # once, so that all classes hold the same record
    if all(isinstance(own, HoldOut) and own.method == "binomial" for own in evidence):
        first = vars(evidence[0])
        draw = {name: first[name] for name in FixedModel.draw_fields}
        counts = [(vars(own)["n_errors"], own.n_samples) for own in evidence]
        pooled = pooled_classes(counts, Rows(draw=draw))
    shared = {**fields, "n_repeated": None, "n_classes_sharing": len(classes)}
    largest = fields["record"]["largest_class"]
    parts = tuple(
        issue(own, baseline_error=float(str(c) != largest), **ClassError(c).stored(), **shared)
        for c, own in zip(classes, evidence, strict=True)
    )
    average = ClassAverage(predictor=parts[0].predictor, n_samples=0, parts=parts, pooled=pooled)
    metric = balanced or BalancedError(classes=tuple(map(str, classes)))
    certificate = issue(average, baseline_error=1 - 1 / len(classes), **metric.stored(), **fields)
    return ClassCertificates(classes, certificate)


def classes_on_bound_rows(model: FittedModel, overall: Certificate) -> ClassCertificates:
    """A fit's own evidence on each class, on the terms of `overall`."""
    if not model.class_evidence:
        raise TypeError(
            f"{type(model.estimator).__name__} has no per-class certificates from its fit. Use "
            "certify_metrics on new rows."
        )
    names = "delta", "n_candidates", "unit", "leaked_steps", "assumptions", "limitations", "record"
    fields = {name: getattr(overall, name) for name in (*names, "n_repeated", "sampling")}
    return class_certificates(model.classes.tolist(), model.class_evidence, fields)
