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
    from ._estimators.abstaining import CertifiedAbstainingClassifier
    from ._estimators.any_classifier import CertifiedClassifier
    from ._estimators.erm import ERMTestBoundClassifier
    from ._estimators.mlp import SelfCertifiedMLPClassifier
    from ._estimators.module import SelfCertifiedClassifier
    from ._estimators.recursive import RecursivePACBayesClassifier
    from ._estimators.regressor import CertifiedRegressor
    from ._estimators.threshold import CertifiedThresholdClassifier
    from ._export.onnx_file import to_onnx
    from .model_selection import CertificateSearch, certificate_scorer, get_certificate

_LAZY = {
    "CertificateMonitor": "._certify.monitor",
    "CertificateSearch": ".model_selection",
    "CertifiedAbstainingClassifier": "._estimators.abstaining",
    "CertifiedClassifier": "._estimators.any_classifier",
    "CertifiedRegressor": "._estimators.regressor",
    "CertifiedThresholdClassifier": "._estimators.threshold",
    "ERMTestBoundClassifier": "._estimators.erm",
    "RecursivePACBayesClassifier": "._estimators.recursive",
    "SelfCertifiedClassifier": "._estimators.module",
    "SelfCertifiedMLPClassifier": "._estimators.mlp",
    "Requirements": "._certify.requirements.requirements",
    "SequentialTest": "._certify.requirements.sequential",
    "Verdict": "._certify.requirements.verdict",
    "certificate_scorer": ".model_selection",
    "certify_classifier": "._certify.functions",
    "certify_difference": "._certify.functions",
    "certify_metrics": "._certify.functions",
    "certify_predictions": "._certify.functions",
    "rows_to_label": "._certify.functions",
    "get_certificate": ".model_selection",
    "to_onnx": "._export.onnx_file",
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
    if name in _LAZY:
        return getattr(_import_module(_LAZY[name], __name__), name)
    if name in ("model_selection", "plotting", "preprocessing"):
        return _import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
