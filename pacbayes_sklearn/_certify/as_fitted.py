"""The certificates that a fit makes, again: restated on its own rows, or tested on new ones."""

from __future__ import annotations

from typing import Any

from .._certificate.core import Certificate, ClassCertificates
from ..metrics._base import Metric
from ..metrics._study import Study
from .advice import warn_about
from .certify import Issuer, Terms, classes_on_bound_rows
from .lookup import unwrap
from .observe import ModelUnderTest, observe


def _restated(tested: ModelUnderTest, terms: Terms) -> Certificate:
    origin = tested.origin()
    assert origin.fit is not None
    return origin.fit._reissued(**terms.after(origin))


def certify_as_fitted(
    model: Any,
    X: Any,
    y: Any,
    terms: Terms,
    groups: Any,
    strict: bool,
    metric: Metric | None = None,
) -> Certificate:
    """On `metric`, or else on the one that the fit certified."""
    tested = ModelUnderTest.of(model, X, y, groups)
    fitted: Any = tested.nesting and tested.nesting.model.metric
    metric = metric or fitted
    if tested.bound_rows is not None and metric.key == fitted.key and terms.bound is None:
        certificate = _restated(tested, terms)
    else:
        answers = observe(Study(metrics=metric), tested, X, y, groups=groups, strict=strict)
        issuer = Issuer(answers, terms)
        certificate = issuer.one(issuer.metrics[0])
    warn_about(certificate, stacklevel=4)
    return certificate


def certify_classes(
    model: Any, X: Any, y: Any, terms: Terms, groups: Any, strict: bool
) -> ClassCertificates:
    """Without X and y, on the fit's certification rows."""
    nesting = unwrap(model)
    if X is None and y is None:
        nesting.model.check_unchanged()
        tested = ModelUnderTest(model, X, y, nesting, nesting.estimator.certification_indices_)
    else:
        tested = ModelUnderTest.of(model, X, y, groups)
    if tested.bound_rows is not None:
        result = classes_on_bound_rows(nesting.model, _restated(tested, terms))
    else:
        study = Study(metrics="balanced_error")
        issuer = Issuer(observe(study, tested, X, y, groups=groups, strict=strict), terms)
        result = issuer.per_class(issuer.metrics[0])
    warn_about(result, stacklevel=4)
    return result
