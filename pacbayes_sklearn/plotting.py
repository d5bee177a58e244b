"""Plots of certificates. They need matplotlib, which the ``plot`` extra installs.

As in scikit-learn, a Display holds numbers, its ``plot`` draws them, and its ``from_…``
methods do both. After ``plot``, ``ax_`` and ``figure_`` hold the result.
"""

from ._drawing.evidence import EvidenceDisplay
from ._drawing.metrics import MetricsDisplay
from ._plots.bars import CertificateDisplay, PerClassDisplay
from ._plots.curves import CertificateCurveDisplay, CertificateLearningCurveDisplay

__all__ = [
    "CertificateCurveDisplay",
    "CertificateDisplay",
    "CertificateLearningCurveDisplay",
    "EvidenceDisplay",
    "MetricsDisplay",
    "PerClassDisplay",
]
