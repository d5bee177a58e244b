"""Images as rows: files, PIL images and arrays, identified by pixels and opened on demand."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._extras import needs_extra

_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
IMAGE_HINT = (
    'For images, pass preprocessor=PretrainedEncoder("facebook/dinov2-small"), from '
    "pacbayes_sklearn.preprocessing."
)
_OVERSHOOT = 0.25  # how far beyond 0 and 1 resizing may have taken a float image
# Pillow's transposition for each EXIF orientation.
_TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}

# From an image's values to bytes, or to floats from 0 to 1.
Scaling = Callable[[NDArray[Any]], NDArray[Any]]


def scaled_by_type(values: NDArray[Any]) -> NDArray[Any]:
    """White is 1 for floats, 65,535 for 16-bit unsigned integers, and 255 for other integers."""
    white, slack = (1, _OVERSHOOT) if values.dtype.kind in "bf" else (255, 0)
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        white = 65535
    low, high = values.min(), values.max()
    if not -slack <= low <= high <= white + slack:
        raise ValueError(
            f"its values run from {low:g} to {high:g}, but {values.dtype} pixels must lie in 0 to "
            f"{white}, and not be normalised. Scale every image to floats from 0 to 1"
        )
    levels = (values.astype(np.float64) * (255 / white)).clip(0, 255)
    whole = np.rint(levels)
    return whole.astype(np.uint8) if np.abs(levels - whole).max() < 1e-3 else levels / 255


class Picture:
    """One image. Its `str` is a hash of its pixels, so it is recognised under any file name."""

    def __init__(self, source: Any, row: int, scaling: Scaling) -> None:
        self.scaling = scaling
        self.source = os.fspath(source) if isinstance(source, os.PathLike) else source
        is_file = isinstance(self.source, str)
        self.name = repr(self.source) if is_file else f"the image in row {row}"
        try:
            if is_file:
                stat = os.stat(self.source)
                version = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
                self.key = _file_key(os.path.abspath(self.source), version, scaling)
            else:
                self.key = array_key(self.pixels())
        except (OSError, ValueError, SyntaxError) as error:  # Pillow raises all three
            raise ValueError(
                f"Cannot read {self.name:.300}: {error!s:.300}. Each row must be an image: the "
                "path of a file, a PIL image or an array. Correct this row, or drop it."
            ) from None

    def pixels(self) -> NDArray[Any]:
        """Height × width × RGB, as bytes or, if those would lose depth, as floats from 0 to 1."""
        return _pixels(self.source, self.scaling)

    def __str__(self) -> str:
        return self.key

    def __deepcopy__(self, memo: object) -> Picture:
        return self


def as_pictures(rows: Any, scaling: Scaling = scaled_by_type) -> NDArray[np.object_]:
    pictures = (
        row if isinstance(row, Picture) else Picture(row, i, scaling) for i, row in enumerate(rows)
    )
    return np.fromiter(pictures, dtype=object)


def is_image(value: object) -> bool:
    """Whether a row is a PIL image, or is named as an image file is."""
    if isinstance(value, str | os.PathLike):
        return str(value).lower().endswith(_SUFFIXES)
    return isinstance(value, Picture) or hasattr(value, "getbands")


def array_key(values: NDArray[Any]) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()
    return f"{values.dtype}/{'x'.join(map(str, values.shape))}/{digest[:32]}"


@lru_cache(maxsize=2**17)
def _file_key(path: str, version: tuple[int, ...], scaling: Scaling) -> str:
    return array_key(_pixels(path, scaling))


def _pixels(source: Any, scaling: Scaling) -> NDArray[Any]:
    with needs_extra("pretrained"):
        from PIL import Image

    if isinstance(source, str):
        try:
            with Image.open(source) as opened:
                return _pixels(opened, scaling)
        except Image.DecompressionBombError as error:
            raise ValueError(error) from None
    if not isinstance(source, Image.Image):
        values = _channels_last(source)
        values = values if values.dtype == np.uint8 else scaling(values)
        if values.dtype != np.uint8:
            return _deep_rgb(np.atleast_3d(values))
        source = Image.fromarray(values)
    source.load()
    # ImageOps.exif_transpose also writes the tags back, which fails if any of them is faulty.
    turn = _TURNS.get(source.getexif().get(274, 1))
    image = source if turn is None else source.transpose(Image.Transpose(turn))
    if image.mode.startswith(("I", "F")):  # converting these to RGB would clip them
        is_widened = image.mode == "I" and source.format in ("PPM", "PNG")  # Pillow, from 16 bits
        return _pixels(np.asarray(image, np.uint16 if is_widened else None), scaling)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _deep_rgb(values: NDArray[np.float64]) -> NDArray[np.float32]:
    """Pillow's conversion to RGB on white, for the floats that it cannot hold."""
    if values.shape[-1] in (2, 4):
        values = 1 - values[..., -1:] * (1 - values[..., :-1])
    return np.broadcast_to(values, (*values.shape[:2], 3)).astype(np.float32)


def _channels_last(source: Any) -> NDArray[Any]:
    values = np.asarray(source)
    if values.ndim == 3 and values.shape[-1] > 4:
        values = np.moveaxis(values, 0, -1)
    has_channels = values.ndim == 3 and values.shape[-1] <= 4
    if values.dtype.kind not in "biuf" or not values.size or not (values.ndim == 2 or has_channels):
        raise ValueError(f"it is a {type(source).__name__} of shape {np.shape(source)}")
    return values[..., 0] if has_channels and values.shape[-1] == 1 else values
