"""What a certificate can be about. Importing a metric's file makes its name known."""

from .base import Metric
from .errors import BalancedError, ClassError, Error

__all__ = ["BalancedError", "ClassError", "Error", "Metric"]
