from . import bounds as bounds
from . import exceptions as exceptions
from . import metrics as metrics
from . import model_selection as model_selection
from . import plotting as plotting
from . import preprocessing as preprocessing
from ._certificate.core import Certificate as Certificate
from ._certificate.table import CertificateTable as CertificateTable
from ._certify.functions import certify_classifier as certify_classifier
from ._certify.functions import certify_difference as certify_difference
from ._certify.functions import certify_metrics as certify_metrics
from ._certify.functions import certify_predictions as certify_predictions
from ._certify.functions import rows_to_label as rows_to_label
from ._certify.monitor import CertificateMonitor as CertificateMonitor
from ._certify.requirements.requirements import Requirements as Requirements
from ._certify.requirements.sequential import SequentialTest as SequentialTest
from ._certify.requirements.verdict import Verdict as Verdict
from ._estimators.any_classifier import (
    CertifiedAbstainingClassifier as CertifiedAbstainingClassifier,
)
from ._estimators.any_classifier import CertifiedClassifier as CertifiedClassifier
from ._estimators.any_classifier import CertifiedRegressor as CertifiedRegressor
from ._estimators.any_classifier import CertifiedThresholdClassifier as CertifiedThresholdClassifier
from ._estimators.module import SelfCertifiedClassifier as SelfCertifiedClassifier
from ._estimators.networks import ERMTestBoundClassifier as ERMTestBoundClassifier
from ._estimators.networks import RecursivePACBayesClassifier as RecursivePACBayesClassifier
from ._estimators.networks import SelfCertifiedMLPClassifier as SelfCertifiedMLPClassifier
from ._export.onnx_file import to_onnx as to_onnx
from ._version import __version__ as __version__
from .exceptions import CertificateVerificationError as CertificateVerificationError
from .exceptions import CertificateWarning as CertificateWarning
from .exceptions import DataLeakageWarning as DataLeakageWarning
from .exceptions import VacuousCertificateWarning as VacuousCertificateWarning
from .model_selection import CertificateSearch as CertificateSearch
from .model_selection import certificate_scorer as certificate_scorer
from .model_selection import get_certificate as get_certificate
