"""The torch side: networks, weight distributions, training and evaluation."""

from . import recipes  # noqa: F401  (so that any network can be stored by skops)
