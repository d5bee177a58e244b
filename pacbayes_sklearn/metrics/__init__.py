"""What can be certified, beside the metrics that are asked for by name."""

from . import _errors, _prevalence  # noqa: F401  (importing a metric's file makes its name known)
from ._base import Metric
from ._costs import Cost, Gain, Loss
from ._difference import Difference
from ._regression import ErrorQuantile
from ._scores import Calibration, TopPrecision
from ._subgroups import Gap, Ratio, Worst

__all__ = [
    "Calibration",
    "Cost",
    "Difference",
    "ErrorQuantile",
    "Gain",
    "Gap",
    "Loss",
    "Metric",
    "Ratio",
    "TopPrecision",
    "Worst",
]
