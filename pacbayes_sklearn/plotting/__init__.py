"""Plots of certificates. They need matplotlib, which the ``plot`` extra installs.

As in scikit-learn, a Display holds numbers, its ``plot`` draws them, and its ``from_…``
methods do both. After ``plot``, ``ax_`` and ``figure_`` hold the result.
"""

from .._certificate.display import EvidenceDisplay, MetricsDisplay
from ._displays import (
    CertificateCurveDisplay,
    CertificateDisplay,
    CertificateLearningCurveDisplay,
    PerClassDisplay,
)

__all__ = [
    "CertificateCurveDisplay",
    "CertificateDisplay",
    "CertificateLearningCurveDisplay",
    "EvidenceDisplay",
    "MetricsDisplay",
    "PerClassDisplay",
]
