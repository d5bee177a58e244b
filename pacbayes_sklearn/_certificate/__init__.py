"""The certificate: its evidence, its arithmetic, its JSON and its wording. No torch here."""

from .core import Certificate, ClassCertificates, issue
from .evidence import Evidence
from .proofs.bounded_mean import BoundedMean
from .proofs.class_average import ClassAverage
from .proofs.holdout import HoldOut
from .proofs.pac_bayes import Draw, Stochastic
from .proofs.recursive import Recursive, Stage

__all__ = [
    "BoundedMean",
    "Certificate",
    "ClassAverage",
    "ClassCertificates",
    "Draw",
    "Evidence",
    "HoldOut",
    "Recursive",
    "Stage",
    "Stochastic",
    "issue",
]
