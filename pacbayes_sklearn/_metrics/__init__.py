"""What a certificate can be about. Importing a metric's file makes its name known."""

from .abstention import Coverage, DecidedError, WrongDecisions
from .base import Metric
from .costs import Cost, Loss
from .difference import Difference
from .errors import BalancedError, ClassError, Error
from .one_class import F1, NPV, OneClassMetric, Precision, Recall, Specificity
from .regression import AbsoluteError, SquaredError, WithinTolerance

__all__ = [
    "F1",
    "NPV",
    "AbsoluteError",
    "BalancedError",
    "ClassError",
    "Cost",
    "Coverage",
    "DecidedError",
    "Difference",
    "Error",
    "Loss",
    "Metric",
    "OneClassMetric",
    "Precision",
    "Recall",
    "Specificity",
    "SquaredError",
    "WithinTolerance",
    "WrongDecisions",
]
