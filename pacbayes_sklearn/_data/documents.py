"""Rows that are texts or images: recognising them, identifying them and encoding text."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline, make_union

from .._extras import needs_extra
from . import tables
from .cells import as_category, is_missing
from .copies import is_certified
from .validation import check_table

UNSEEN_BY_ENCODER = "The pretrained encoder's weights were obtained without any of these rows."
VECTOR_LENGTH = 4.0  # so that a text weighs as much as a dozen scaled numbers
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|(?<!\S)\W?[^\W\d_]+(?![\w-]*\d)")
_SAMPLED_TEXTS, _SAMPLED_CHARACTERS = 200, 500
_LEAST_DISTINCT = 8
_PADDING = "§ ¶", "§ ¶"  # so that there is a vocabulary even if no two texts share a word
_MOST_TERMS, _MOST_DENSE_TERMS = 2**15, 2**13  # of each kind
_LONG = 600  # characters in a text, beyond which parts of words cost much and add little
_DENSE_WIDTH = 128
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


class FrozenEncoder(TransformerMixin, BaseEstimator):
    """What a fit needs to know of `PretrainedEncoder`, without importing torch."""

    def read(self, X: Any) -> Any:
        """Check X, and return it in the form that `fit` splits and hashes."""
        raise NotImplementedError

    def record(self) -> dict[str, Any]:
        """Which model this is, for a certificate."""
        raise NotImplementedError


def as_documents(X: Any) -> NDArray[np.object_] | None:
    """X as a 1-D array of objects, if it is a sequence of texts, paths or images; else None."""
    if isinstance(X, str | os.PathLike):
        raise TypeError(
            f"X is the single text or path {str(X)!r:.80}. Pass a list, with one for each row. "
            "For a folder with a subfolder for each class, files = sklearn.datasets.load_files("
            f"folder, load_content=False) gives files.filenames and files.target. {IMAGE_HINT}"
        )
    if not (isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1):
        return None
    if getattr(getattr(X, "dtype", None), "kind", "O") in "biufc":
        return None
    first = next(filter(_is_present, X), "")  # a batch may hold only missing values
    if len(X) and (isinstance(first, str | bytes | os.PathLike) or is_image(first)):
        return np.fromiter(X.tolist() if isinstance(X, np.ndarray) else X, dtype=object)
    return None


def _is_present(row: object) -> bool:
    return hasattr(row, "__len__") or is_image(row) or not is_missing(row)


def as_texts(column: tables.Column) -> list[str]:
    """A column's cells as text, with "" for a missing value."""
    return tables.CellColumn.of(column).map(as_category, object).tolist()


def as_table(X: Any, allow_nd: bool = True) -> Any:
    """X as a table, in which a list of texts is one column."""
    if (documents := as_documents(X)) is None:
        return check_table(X, allow_nd=allow_nd)
    refuse_images(documents)
    return documents[:, None]


def refuse_images(documents: NDArray[np.object_]) -> None:
    """Image paths must not be read as text: a model would learn the label from the file name."""
    rows = list(filter(_is_present, tables.thin(documents, 100)))
    images = list(filter(is_image, rows))
    if len(images) > 0.8 * len(rows):
        raise ValueError(
            f"X holds images, such as {images[0]!r:.100}, but it would be read as text. "
            f"{IMAGE_HINT}"
        )


def is_free_text(column: tables.Column) -> bool:
    """Whether a column holds phrases that seldom repeat, or too many sentences for categories."""
    if not isinstance(column, tables.CellColumn) or column.declared_categorical:
        return False
    is_text = np.array([isinstance(cell, str) for cell in column.cells])
    texts = tables.thin(np.array(column.cells, dtype=object)[is_text], _SAMPLED_TEXTS)
    if len(texts) < _LEAST_DISTINCT or all(map(is_image, texts)):
        return False
    n_words = np.mean([len(_WORD.findall(text[:_SAMPLED_CHARACTERS])) for text in texts])
    if is_text.sum() > column.counts()[is_text].sum() / 2:
        return bool(n_words >= 2.5)
    return bool(n_words >= 4 and is_text.sum() > tables.MAX_CATEGORIES)


@dataclass(frozen=True)
class TextVectors:
    """A fitted transformer of texts, and the factor that scales its vectors to `VECTOR_LENGTH`."""

    transformer: BaseEstimator
    gain: float
    width: int

    @classmethod
    def learn(
        cls, choice: BaseEstimator | str, texts: list[str], y: Any, descriptions: tuple[str, ...]
    ) -> "TextVectors":
        """`choice` is the ``text`` parameter of `TableEncoder`."""
        if is_ours := isinstance(choice, str):
            transformer, vectors = _word_counts(texts, descriptions, dense=choice == "dense")
        else:
            vectors = (transformer := clone(choice)).fit_transform(texts, y)
        vectors = _as_matrix(vectors)
        squares = vectors.power(2) if sparse.issparse(vectors) else np.square(vectors)
        lengths = np.sqrt(np.asarray(squares.sum(axis=1), dtype=np.float64))
        usual = lengths.sum() / np.count_nonzero(lengths) if lengths.any() else 1.0
        width = _DENSE_WIDTH if is_ours and choice == "dense" else vectors.shape[1]
        return cls(transformer, float(VECTOR_LENGTH / usual), width)

    def __call__(self, texts: list[str]) -> Any:
        vectors = _as_matrix(self.transformer.transform(texts)) * np.float32(self.gain)
        spare = self.width - vectors.shape[1]  # few texts span few directions
        return np.pad(vectors, ((0, 0), (0, spare))) if spare else vectors


def _as_matrix(vectors: Any) -> Any:
    if sparse.issparse(vectors):
        return sparse.csr_matrix(vectors, dtype=np.float32)
    return np.asarray(vectors, dtype=np.float32)


def _word_counts(
    texts: list[str], descriptions: tuple[str, ...], dense: bool
) -> tuple[Pipeline, Any]:
    """TF-IDF of words, pairs of words and, in short texts, parts of words; and its vectors.

    A term that only one text has may be a name, so it is left out, however often that text is
    repeated. Descriptions of classes are no secret, so they count twice.
    """
    if not any(texts):
        raise ValueError("Every text in the training rows is empty. Check what was passed as X.")
    most = _MOST_DENSE_TERMS if dense else _MOST_TERMS
    options = {"sublinear_tf": True, "min_df": 2, "max_features": most, "strip_accents": "unicode"}
    words = rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|[^\w\s.,]"
    parts = [TfidfVectorizer(token_pattern=words, ngram_range=(1, 2), **options)]
    if np.mean(list(map(len, texts))) < _LONG:
        parts.append(TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), **options))
    distinct = {" ".join(text.lower().split()): text for text in texts}.values()
    union = make_union(*parts)
    vectors = union.fit_transform([*distinct, *descriptions, *_PADDING])
    for part in union.named_transformers.values():
        part.vocabulary_ = {term: int(j) for term, j in part.vocabulary_.items()}  # for skops
    if not dense:
        return make_pipeline(union), vectors
    svd = TruncatedSVD(min(_DENSE_WIDTH, *vectors.shape), random_state=0)
    return make_pipeline(union, svd), svd.fit_transform(vectors)


def first_step(step: BaseEstimator) -> BaseEstimator:
    """The part of an estimator that receives the raw X: the fitted copy, if there is one."""
    if isinstance(step, Pipeline):
        return first_step(step.steps[0][1])
    if isinstance(step, FrozenEstimator):
        return first_step(step.estimator)
    if not is_certified(step, or_search=True):
        return step
    state = vars(step)
    own, inner = (state.get(f"{k}_", state.get(k)) for k in ("preprocessor", "estimator"))
    return first_step(inner if isinstance(own, str | None) else own)


def frozen_encoders(value: object) -> Iterator[FrozenEncoder]:
    """The pretrained encoders among an estimator's parameters and fitted parts, at any depth."""
    waiting, visited = [value], set()
    for value in waiting:
        if isinstance(value, FrozenEncoder):
            yield value
        elif isinstance(value, BaseEstimator | TextVectors):
            waiting.append(vars(value))
        elif isinstance(value, dict | list | tuple) and id(value) not in visited:
            visited.add(id(value))
            waiting.extend(value.values() if isinstance(value, dict) else value)


def encoder_records(value: object) -> list[dict[str, Any]]:
    """What a certificate records of the pretrained encoders in these fitted estimators."""
    # An estimator also keeps the unfitted ones that it was given, which may have changed since.
    encoders = list(frozen_encoders(value))
    encoders = [encoder for encoder in encoders if hasattr(encoder, "fingerprint_")] or encoders
    return list({(found := encoder.record())["sha256"]: found for encoder in encoders}.values())


def read_descriptions(declared: object, classes: NDArray[Any]) -> tuple[str, ...]:
    """The description of each of `classes`, if ``classes=`` maps labels to descriptions."""
    if not isinstance(declared, Mapping):
        return ()
    for label, description in declared.items():
        if not (isinstance(description, str) and description.strip()):
            raise ValueError(
                f"classes gives {description!r:.60} for {label!r}. Give each class a description "
                "in words, or pass a plain list of the labels."
            )
    return tuple(declared[label] for label in classes.tolist())


def with_descriptions(
    X: Any, y: NDArray[Any], groups: Any, classes: NDArray[Any], descriptions: tuple[str, ...]
) -> tuple[Any, NDArray[Any], Any]:
    """Add one training row for each class, as a group of its own.

    Its text columns hold the description. Its other cells are copied from a row of that class.
    """
    columns = _text_columns(X)
    if not columns:
        raise ValueError(
            "classes holds descriptions, which are added to the training rows as texts, but X has "
            "no column of free text. Pass list(classes) to declare the labels alone."
        )
    examples = np.array([np.argmax(y == label) for label in classes])
    rows = np.r_[np.arange(len(y)), examples]
    X = tables.take(X, rows)
    if isinstance(X, np.ndarray):
        X = X.astype(object)
        X.reshape(len(X), -1)[len(y) :, columns] = np.array(descriptions, dtype=object)[:, None]
    else:
        frame = nw.maybe_reset_index(nw.from_native(X))
        added = list(range(len(y), len(rows)))
        texts = (frame[:, j].scatter(added, list(descriptions)) for j in columns)
        X = frame.with_columns(*texts).to_native()
    if groups is not None:
        groups = np.r_[np.unique(groups, return_inverse=True)[1], np.arange(len(y), len(rows))]
    return X, np.concatenate([y, classes]), groups


def _text_columns(X: Any) -> list[int]:
    if len(X.shape) > 2 or sparse.issparse(X):
        return []
    if X.shape[1:] in ((), (1,)):
        (example,) = tables.examples(X)
        return [0] if isinstance(example, str | bytes) and not is_image(example) else []
    return [j for j, column in enumerate(tables.columns(X)) if is_free_text(column)]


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

    def __deepcopy__(self, memo: object) -> "Picture":
        return self


def as_pictures(rows: Any, scaling: Scaling = scaled_by_type) -> NDArray[np.object_]:
    pictures = (x if isinstance(x, Picture) else Picture(x, i, scaling) for i, x in enumerate(rows))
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
