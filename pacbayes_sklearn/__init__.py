"""Models for scikit-learn that come with a guarantee.

Estimators load on first use, so bounds and certificates can be read without torch.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from . import bounds, exceptions, metrics
from ._certificate.core import Certificate
from ._certificate.table import CertificateTable
from ._compat import names as _stored_names  # noqa: F401  (lets pickle find classes that moved)
from ._version import __version__
from .exceptions import (
    CertificateVerificationError,
    CertificateWarning,
    DataLeakageWarning,
    VacuousCertificateWarning,
)

if TYPE_CHECKING:
    from . import model_selection, plotting, preprocessing
    from ._certify.functions import (
        certify_classifier,
        certify_difference,
        certify_metrics,
        certify_predictions,
        rows_to_label,
    )
    from ._certify.monitor import CertificateMonitor
    from ._certify.requirements.requirements import Requirements
    from ._certify.requirements.sequential import SequentialTest
    from ._certify.requirements.verdict import Verdict
    from ._estimators.any_classifier import (
        CertifiedAbstainingClassifier,
        CertifiedClassifier,
        CertifiedRegressor,
        CertifiedThresholdClassifier,
    )
    from ._estimators.module import SelfCertifiedClassifier
    from ._estimators.networks import (
        ERMTestBoundClassifier,
        RecursivePACBayesClassifier,
        SelfCertifiedMLPClassifier,
    )
    from ._export.onnx_file import to_onnx
    from .model_selection import CertificateSearch, certificate_scorer, get_certificate

# The names that are imported on first use, by the module that has them.
_LAZY = {
    "._certify.functions": "certify_classifier certify_difference certify_metrics "
    "certify_predictions rows_to_label",
    "._certify.monitor": "CertificateMonitor",
    "._certify.requirements.requirements": "Requirements SequentialTest Verdict",
    "._estimators.any_classifier": "CertifiedAbstainingClassifier CertifiedClassifier "
    "CertifiedRegressor CertifiedThresholdClassifier",
    "._estimators.module": "SelfCertifiedClassifier",
    "._estimators.networks": "ERMTestBoundClassifier RecursivePACBayesClassifier "
    "SelfCertifiedMLPClassifier",
    "._export.onnx_file": "to_onnx",
    ".model_selection": "CertificateSearch certificate_scorer get_certificate",
}

__all__ = [
    "Certificate",
    "CertificateMonitor",
    "CertificateSearch",
    "CertificateTable",
    "CertificateVerificationError",
    "CertificateWarning",
    "CertifiedAbstainingClassifier",
    "CertifiedClassifier",
    "CertifiedRegressor",
    "CertifiedThresholdClassifier",
    "DataLeakageWarning",
    "ERMTestBoundClassifier",
    "RecursivePACBayesClassifier",
    "Requirements",
    "SelfCertifiedClassifier",
    "SelfCertifiedMLPClassifier",
    "SequentialTest",
    "VacuousCertificateWarning",
    "Verdict",
    "__version__",
    "bounds",
    "certificate_scorer",
    "certify_classifier",
    "certify_difference",
    "certify_metrics",
    "certify_predictions",
    "exceptions",
    "get_certificate",
    "metrics",
    "model_selection",
    "plotting",
    "preprocessing",
    "rows_to_label",
    "to_onnx",
]


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names.split():
            return getattr(_import_module(module, __name__), name)
    if name in ("model_selection", "plotting", "preprocessing"):
        return _import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
