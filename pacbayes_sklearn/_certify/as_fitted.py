"""The certificates that a fit makes, again: restated on its own rows, or tested on new ones."""

from __future__ import annotations

from typing import Any

from .._certificate.core import Certificate, ClassCertificates
from ..metrics._errors import BalancedError
from .advice import warn_about
from .certify import Issuer, Terms, classes_on_bound_rows
from .lookup import unwrap
from .observe import Subject, observe


def _restated(subject: Subject, terms: Terms) -> Certificate:
    origin = subject.origin()
    assert origin.fit is not None
    return origin.fit._reissued(**terms.after(origin))


def certify_as_fitted(
    model: Any,
    X: Any,
    y: Any,
    terms: Terms,
    groups: Any,
    strict: bool,
    metric: Any = None,
) -> Certificate:
    """On `metric`, or else on the one that the fit certified."""
    subject = Subject.of(model, X, y, groups)
    fitted: Any = subject.nesting and subject.nesting.model.metric
    metric = metric or fitted
    if subject.bound_rows is not None and metric.key == fitted.key and terms.bound is None:
        certificate = _restated(subject, terms)
    else:
        issuer = Issuer(
            observe(subject, X, y, [metric], groups=groups, strict=strict), [metric], terms
        )
        certificate = issuer.one(issuer.metrics[0])
    warn_about(certificate, stacklevel=4)
    return certificate


def certify_classes(
    model: Any, X: Any, y: Any, terms: Terms, groups: Any, strict: bool
) -> ClassCertificates:
    """Without X and y, on the fit's bound rows."""
    nesting = unwrap(model)
    if X is None and y is None:
        nesting.model.check_unchanged()
        subject = Subject(model, X, y, nesting, nesting.estimator.certification_indices_)
    else:
        subject = Subject.of(model, X, y, groups)
    if subject.bound_rows is not None:
        result = classes_on_bound_rows(nesting.estimator, _restated(subject, terms))
    else:
        metrics = [BalancedError()]
        result = Issuer(
            observe(subject, X, y, metrics, groups=groups, strict=strict), metrics, terms
        ).per_class()
    warn_about(result, stacklevel=4)
    return result
