"""The certificate: its evidence, its arithmetic, its JSON and its wording. No torch here."""

from .core import Certificate, ClassCertificates, issue
from .evidence import Evidence
from .proofs.bounded_mean import BoundedMean
from .proofs.chosen import AnyChoice, FixedSequence, OrderStatistic
from .proofs.class_average import ClassAverage
from .proofs.holdout import HoldOut
from .proofs.pac_bayes import Draw, Stochastic
from .proofs.recursive import Recursive, Stage
from .table import CertificateTable

__all__ = [
    "AnyChoice",
    "BoundedMean",
    "Certificate",
    "CertificateTable",
    "ClassAverage",
    "ClassCertificates",
    "Draw",
    "Evidence",
    "FixedSequence",
    "HoldOut",
    "OrderStatistic",
    "Recursive",
    "Stage",
    "Stochastic",
    "issue",
]
