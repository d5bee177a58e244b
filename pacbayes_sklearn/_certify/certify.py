"""From observations to certificates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._certificate.core import Certificate, ClassCertificates, issue
from .._certificate.table import CertificateTable
from .._evidence.base import Evidence
from .._evidence.class_average import ClassAverage
from .._evidence.frozen import freeze
from ..bounds import _numerics as num
from ..metrics._base import Metric
from ..metrics._derived import innermost
from ..metrics._errors import BalancedError, ClassError, Error
from ..metrics._sample import Sample
from .fitted_state import FittedModel
from .observations import Observations, one_of_each_group

MAX_RATES = 20_000  # classes times subgroups, for a balanced error


@dataclass(frozen=True)
class Terms:
    """How sure the certificates are, and by which bound. None takes the fit's, or the usual."""

    delta: Any = None
    n_candidates: Any = None
    bound: str | None = None  # as `Sample` names it

    def __post_init__(self) -> None:
        if self.delta is not None:
            num.open_rate("delta", self.delta)
        if self.n_candidates is not None:
            num.count("n_candidates", self.n_candidates)

    @classmethod
    def of(cls, delta: Any, n_candidates: Any, mean_bound: str | None) -> Terms:
        bounds = {None: None, "gaffke": "binomial", "chernoff": "chernoff_mean"}
        if mean_bound not in bounds:
            raise ValueError(f'mean_bound must be "gaffke" or "chernoff"; got {mean_bound!r}.')
        return cls(delta, n_candidates, bounds[mean_bound])

    def after(self, origin: Any) -> dict[str, Any]:
        """A certificate's fields. Choices that were made on these rows before multiply."""
        n_candidates = origin.n_compared_here * (self.n_candidates or origin.n_candidates)
        return {"delta": self.delta or origin.delta, "n_candidates": n_candidates}


def certify(observations: Observations, metrics: Sequence[Any], terms: Terms) -> CertificateTable:
    """Each metric overall and in each subgroup, all sharing one delta."""
    issuer = Issuer(observations, metrics, terms)
    keys = [metric.key for metric in issuer.metrics]
    if len(set(keys)) < len(keys):
        raise ValueError(
            f"metrics must list no metric twice; got {keys}. To tell two costs or losses apart, "
            "give each a name=."
        )
    statements = [
        (metric, subgroup)
        for metric in issuer.metrics
        for subgroup in (None, *(() if "by" in metric.columns else issuer.sample.subgroups))
    ]
    return CertificateTable([issuer.one(*pair, share=1 / len(statements)) for pair in statements])


class Issuer:
    """Makes certificates, on the same rows and terms, about its completed `metrics`."""

    def __init__(self, observations: Observations, metrics: Sequence[Any], terms: Terms) -> None:
        self.origin = origin = observations.origin
        self.sample = sample = replace(
            observations.sample, bound=terms.bound or origin.bound, draw=origin.draw
        )
        self.metrics = [observations.task.resolve(metric)._settled(sample) for metric in metrics]
        n_rates = len(sample.classes) * len(sample.subgroups)
        if n_rates > MAX_RATES and any(
            isinstance(innermost(m), BalancedError) for m in self.metrics
        ):
            raise ValueError(
                f"A balanced error over {len(sample.classes):,} classes in "
                f"{len(sample.subgroups):,} subgroups takes {n_rates:,} rates; the limit is "
                f"{MAX_RATES:,}. Merge some."
            )
        context, labelled = observations.context(), sample.where(sample.labelled)
        for metric in self.metrics:
            observations.require_labels(metric)
            if origin.fit is None or metric != observations.task.fitted_metric:
                context["limitations"] += tuple(metric._caveats(labelled))
        context["limitations"] = tuple(dict.fromkeys(context["limitations"]))
        self.fields = dict(freeze({**context, **terms.after(origin)}))

    def one(self, metric: Metric, subgroup: str | None = None, share: float = 1.0) -> Certificate:
        """A certificate that spends this `share` of delta."""
        rows = self.sample.within(subgroup)
        has_one_bound = rows.groups is None and rows.bound != "chernoff" and not self.origin.sampler
        if isinstance(metric, BalancedError) and not has_one_bound:
            return self.per_class(subgroup, share).balanced
        return issue(
            self._evidence(metric, rows),
            baseline_error=None if subgroup is not None else self._baseline(metric),
            **metric.stored(),
            **self.fields,
            subgroup=subgroup,
            statement_share=share,
        )

    def per_class(self, subgroup: str | None = None, share: float = 1.0) -> ClassCertificates:
        classes, rows = list(self.sample.classes), self.sample.within(subgroup)
        evidence = [self._evidence(ClassError(label), rows) for label in classes]
        return class_certificates(
            classes, evidence, {**self.fields, "subgroup": subgroup, "statement_share": share}
        )

    def _evidence(self, metric: Metric, rows: Sample) -> Evidence:
        sampler = self.origin.sampler
        return sampler.evidence(metric, rows) if sampler else metric._evidence(rows)

    def _baseline(self, metric: Metric) -> float | None:
        if self.origin.fit and isinstance(metric, Error):
            return self.origin.fit.baseline_error
        if self.sample.labelled is not None:
            return None
        return metric._baseline(self.sample.where(one_of_each_group(self.sample)))


def class_certificates(
    classes: list[Any], evidence: Sequence[Evidence], fields: Mapping[str, Any]
) -> ClassCertificates:
    """One certificate for each class from its `evidence`. They share the delta in `fields`."""
    fields = freeze(fields)  # once, so that all classes hold the same record
    parts = tuple(
        issue(
            own,
            n_classes_sharing=len(classes),
            baseline_error=float(str(label) != fields["record"]["largest_class"]),
            **{**fields, **ClassError(label).stored(), "n_repeated": None},
        )
        for label, own in zip(classes, evidence, strict=True)
    )
    average = ClassAverage(predictor=parts[0].predictor, n_samples=0, parts=parts)
    balanced = issue(
        average, target="balanced_error", baseline_error=1 - 1 / len(classes), **fields
    )
    return ClassCertificates(classes, balanced)


def classes_on_bound_rows(model: Any, overall: Certificate) -> ClassCertificates:
    """A fit's own evidence on each class, on the terms of `overall`."""
    if not FittedModel.of(model).class_evidence:
        raise TypeError(
            f"{type(model).__name__} has no per-class certificates from its fit. Use "
            "certify_metrics on new rows."
        )
    names = "delta", "n_candidates", "unit", "leaked_steps", "assumptions", "limitations", "record"
    fields = {name: getattr(overall, name) for name in (*names, "n_repeated")}
    return class_certificates(model.classes_.tolist(), FittedModel.of(model).class_evidence, fields)
