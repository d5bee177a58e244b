"""Metrics of your own, for :func:`~pacbayes_sklearn.certify_metrics` and its relatives."""

from ._metrics import Cost, Loss

__all__ = ["Cost", "Loss"]
