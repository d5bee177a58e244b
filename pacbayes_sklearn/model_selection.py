"""Choosing among models without losing the guarantee. See ``docs/model-selection.md``."""

from ._certify.lookup import certificate_scorer, get_certificate
from ._estimators.search import CertificateSearch

__all__ = ["CertificateSearch", "certificate_scorer", "get_certificate"]
