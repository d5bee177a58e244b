"""Checks on X, y and groups, with errors that name the cause and the cure."""

import unicodedata
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
from narwhals.dependencies import is_into_dataframe
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .._evidence.caveats import warn
from .cells import for_numpy, is_missing, read_cell
from .split import warn_of_odd_groups

MAX_CLASSES = 1000
_ALWAYS_ENOUGH_CLASSES = 10


def check_table(X: Any, *, allow_nd: bool = False) -> Any:
    """Return X as a DataFrame, a CSR matrix or an array, without converting its cells."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return X  # as below, at a small part of the cost
    if is_into_dataframe(X):
        if 0 in X.shape:
            raise ValueError(f"X has shape {X.shape}; it needs at least one row and one column.")
        return X
    if hasattr(X, "collect"):
        raise TypeError("X is a lazy frame. Pass X.collect() instead.")
    if isinstance(X, Mapping) and not sparse.issparse(X):
        raise TypeError("X is a dict; it must be a table. Pass pandas.DataFrame(X) instead.")
    X = for_numpy(X)
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(X.mask, np.nan, X.data if X.dtype.kind in "biuf" else X.data.astype(object))
    if isinstance(X, list | tuple):
        array = np.asarray(X)
        X = np.array(X, dtype=object) if array.dtype.kind in "US" else array  # keep NaN a NaN
    if getattr(X, "ndim", 2) == 1 and not sparse.issparse(X):
        _refuse_rows_that_are_not_sequences(X)
    X = check_array(
        X,
        accept_sparse="csr",
        dtype=None,
        ensure_all_finite=False,
        allow_nd=allow_nd,
        input_name="X",
    )
    if sparse.issparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _refuse_rows_that_are_not_sequences(X: Any) -> None:
    """scikit-learn's own error prints the cells, which is of use only if they are numbers."""
    for row in islice(X, 1):
        if isinstance(row, str):
            raise ValueError(
                'X is one-dimensional text, but this step needs a table. Use preprocessor="auto", '
                "or a vectoriser."
            )
        if isinstance(row, Mapping):
            raise ValueError("X is a list of dicts; it must be a table. Pass pandas.DataFrame(X).")
        if np.asarray(X).dtype.kind in "OV":
            raise ValueError(
                f"X is one-dimensional, and each row is one {type(row).__name__}. Expected a 2D "
                "array or a table. Reshape your data, for instance with pandas.DataFrame(list(X))."
            )


def check_column(values: Any, name: str, n_rows: int) -> NDArray[Any]:
    """Return y or groups as a complete 1-D array, matched to X by position."""
    if values is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    if sparse.issparse(values):
        raise TypeError(f"{name} is sparse. Pass one value for each row, as a dense 1-D array.")
    values = for_numpy(values)
    is_list = isinstance(values, list | tuple)
    array = np.asarray(values, dtype=object if is_list else None)
    if name != "y" and (array.ndim == 0 or array.shape[1:] not in ((), (1,))):
        raise ValueError(f"{name} must hold one value for each row; got shape {array.shape}.")
    array = column_or_1d(array, warn=True) if name == "y" else array.ravel()
    if len(array) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows "
            f"and {name} has {len(array)}."
        )
    missing = array != array if array.dtype != object else np.array([*map(is_missing, array)], bool)
    if (missing := np.ravel(values.mask) if np.ma.is_masked(values) else missing).any():
        raise ValueError(
            f"Input {name} contains NaN or other missing values in {missing.sum()} rows, first "
            f"at position {missing.argmax()}. Fill them in, or drop those rows."
        )
    if array.dtype != object or not len(array):
        return array
    is_text = [isinstance(v, str) for v in array]
    if any(is_text) and not all(is_text):
        raise ValueError(f"{name} mixes text with other values. Convert it to one type.")
    array = array if is_text[0] and not is_list else np.array(array.tolist())
    if name == "y" and array.dtype == object and not is_text[0]:
        raise ValueError(f"Unknown label type {type(array[0]).__name__} in y. Pass y.astype(str).")
    return array


def check_order(X: Any, y: Any, groups: Any) -> None:
    """Notice pandas' indices listing the rows of X in another order.

    As in scikit-learn, y is paired by position. Wrongly paired groups would void the bound.
    """
    for name, values in ("y", y), ("groups", groups):
        if not (hasattr(values, "iloc") and hasattr(X, "iloc") and X.index.is_unique):
            continue
        if not X.index.equals(values.index) and X.index.isin(values.index).all():
            problem = (
                f"{name} has the index of X in another order. Pass {name}.loc[X.index] to pair the "
                f"rows by index, or {name}.to_numpy() to pair them by position."
            )
            if name == "groups":
                raise ValueError(problem)
            warn(problem)


def check_quantities(y: NDArray[Any]) -> NDArray[np.float64]:
    """A regressor's y, as finite numbers."""
    if y.dtype.kind in "mM":
        raise ValueError(
            "y holds times, but a certificate needs a unit. Turn them into numbers, as "
            "y / pandas.Timedelta(days=1) does for durations."
        )
    return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")


def _declared_classes(declared: Any, y: NDArray[Any]) -> NDArray[Any]:
    """The labels of ``classes=``, sorted. They must include all of those in y."""
    listed = list(declared)
    classes = np.unique(check_column(listed, "classes", len(listed))) if listed else y[:0]
    if not 2 <= len(classes) == len(listed):
        raise ValueError(f"classes must list two or more labels, each once; got {listed!r:.200}.")
    if strays := [label for label in np.unique(y).tolist() if label not in classes.tolist()]:
        raise ValueError(
            f"y holds {strays[:5]}, which classes={listed!r:.200} lacks. List every label, "
            "spelt as in y."
        )
    return classes


def learn_labels(y: NDArray[Any], declared: Any = None) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the sorted classes, and each row's index among them."""
    classes = np.unique(y) if declared is None else _declared_classes(declared, y)
    codes = np.searchsorted(classes, y)
    if y.dtype.kind == "f" and np.isinf(classes).any():
        raise ValueError("Input y contains infinity. Labels must be text or whole numbers.")
    check_classification_targets(np.repeat(classes, 2))  # the limit below replaces its warning
    if len(classes) < 2:
        raise ValueError(
            f"y has one class, {classes.tolist()[0]!r}, in its {len(y)} sample(s). "
            "A classifier needs two or more. If another can occur, list all in classes=."
        )
    limit = min(MAX_CLASSES, max(len(y) // 2, _ALWAYS_ENOUGH_CLASSES))
    if len(classes) > (limit if declared is None else MAX_CLASSES):
        raise ValueError(
            f"y has {len(classes):,} classes in {len(y):,} rows; the limit is one class for every "
            f"two rows, and {MAX_CLASSES:,} in all. If y is an ID or a quantity, pass the class "
            "label instead, or bin it."
        )
    _warn_if_alike(
        classes,
        "The classes {!r} and {!r} in y differ only in case or spaces, and are kept apart. If they "
        "are one class, clean y, as with y.str.strip().str.lower().",
    )
    return classes, codes.astype(np.int64)


def _warn_if_alike(distinct: NDArray[Any], message: str) -> None:
    """Warn if two of these texts differ only in case or spaces. They fill in `message`."""
    spellings: dict[str, Any] = {}
    for text in distinct.tolist() if isinstance(distinct[0], str | bytes) else ():
        plain = "".join(unicodedata.normalize("NFKC", str(read_cell(text))).casefold().split())
        if (other := spellings.setdefault(plain, text)) != text:
            warn(message.format(other, text))
            return


def check_groups(groups: Any, n_rows: int) -> NDArray[Any] | None:
    """`check_column`, with a warning for groups that are probably a mistake."""
    if groups is None:
        return None
    groups = check_column(groups, "groups", n_rows)
    names, sizes = np.unique(groups, return_counts=True)
    warn_of_odd_groups(names.tolist(), sizes)
    _warn_if_alike(
        names,
        "The groups {!r} and {!r} differ only in case or spaces, and are kept apart. If they are "
        "one group, the bound is too small: clean them, as with .str.strip().str.lower().",
    )
    return groups


def class_weights(
    class_weight: Any, classes: NDArray[Any], codes: NDArray[np.int64]
) -> NDArray[np.float32] | None:
    """A weight for each class, with mean 1 over the rows whose labels are `codes`."""
    if class_weight is None:
        return None
    counts = np.bincount(codes, minlength=len(classes))
    if class_weight == "balanced":
        weights = 1 / np.maximum(counts, 1)
    else:
        labels = classes.tolist()
        if unknown := [label for label in class_weight if label not in labels]:
            raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
        weights = np.array([class_weight.get(label, 1) for label in labels], dtype=float)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise ValueError(
                f"class_weight must be finite, at least 0 and not all 0; got {class_weight}."
            )
    return (weights / (weights @ counts / len(codes) or 1)).astype(np.float32)
