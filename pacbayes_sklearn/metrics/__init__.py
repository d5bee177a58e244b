"""What can be certified, beside the metrics that are asked for by name."""

from ._base import Metric
from ._costs import Cost, Gain, Loss
from ._derived import Difference, Gap, Ratio, Worst
from ._regression import ErrorQuantile
from ._scores import Calibration, TopPrecision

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
