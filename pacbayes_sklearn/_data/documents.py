"""Rows that are texts, paths or images, the encoders that read them, and described classes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from . import tables
from .cells import as_category, is_missing
from .free_text import TextVectors, is_free_text
from .pictures import IMAGE_HINT, is_image

UNSEEN_BY_ENCODER = "The pretrained encoder's weights were obtained without any of these rows."
_HOLDERS = (BaseEstimator, TextVectors, dict, list, tuple)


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


def refuse_images(documents: NDArray[np.object_]) -> None:
    """Image paths must not be read as text: a model would learn the label from the file name."""
    rows = list(filter(_is_present, tables.thin(documents, 100)))
    images = list(filter(is_image, rows))
    if len(images) > 0.8 * len(rows):
        raise ValueError(
            f"X holds images, such as {images[0]!r:.100}, but it would be read as text. "
            f"{IMAGE_HINT}"
        )


def first_step(step: Any) -> Any:
    """The part of an estimator that receives the raw X: the fitted copy, if there is one."""
    if isinstance(step, Pipeline):
        return first_step(step.steps[0][1])
    if isinstance(step, FrozenEstimator):
        return first_step(step.estimator)
    if not hasattr(step, "certify"):
        return step
    own, inner = (
        vars(step).get(f"{name}_", vars(step).get(name)) for name in ("preprocessor", "estimator")
    )
    return first_step(inner if isinstance(own, str | None) else own)


def frozen_encoders(value: Any) -> Iterator[FrozenEncoder]:
    """The pretrained encoders among an estimator's parameters and fitted parts, at any depth."""
    waiting, visited = [value], set()
    for value in waiting:
        if isinstance(value, FrozenEncoder):
            yield value
        elif isinstance(value, _HOLDERS) and id(value) not in visited:
            visited.add(id(value))
            parts = vars(value) if isinstance(value, BaseEstimator | TextVectors) else value
            waiting.extend(parts.values() if isinstance(parts, dict) else parts)


def encoder_records(value: Any) -> list[dict[str, Any]]:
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
