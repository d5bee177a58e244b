"""Preprocessors: for tables as they come, and for texts and images by a pretrained network."""

from ._data.encoder import TableEncoder
from ._nn.encoder import PretrainedEncoder

__all__ = ["PretrainedEncoder", "TableEncoder"]
