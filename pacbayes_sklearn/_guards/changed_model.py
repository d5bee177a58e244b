"""Noticing a model that has changed since it was certified, or whose answers vary by batch.

`digest` reads arrays of floats, which is how scikit-learn's models keep what they learn.
`ForeignState` covers the rest: a booster keeps its trees in its library's own memory, and a user's
class may keep its state anywhere.
"""

import copy
import hashlib
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Number
from types import FunctionType, ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._data import tables
from .._data.copies import comes_from, fitted_model, has_parameters, parts
from .._data.preprocessing import Preprocessing
from .._data.split import Indices
from .._portable import plain_state
from ..bounds._numerics import Floats
from ..exceptions import CertificateWarning
from ..metrics._sample import Mask

KNOWN_LIBRARIES = ("sklearn", "imblearn", "pacbayes_sklearn")


def digest(*fitted: object) -> str:
    """The SHA-256 of the numbers that these objects have learnt. Pickling does not change it."""
    result = hashlib.sha256()
    for array in learnt_numbers(fitted):
        result.update(np.nan_to_num(array.astype("<f8"), nan=np.pi).tobytes())
    return result.hexdigest()


def learnt_numbers(value: object, visited: frozenset[int] = frozenset()) -> Iterator[Floats]:
    """Only arrays of floats count: counters and caches may change as a model predicts."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        columns = [value[name] for name in value.dtype.names or ()] or [value]
        yield from (column for column in columns if column.dtype.kind == "f")
        return
    if isinstance(value, Mapping):
        items = [value[key] for key in sorted(value, key=str)]
    elif isinstance(value, list | tuple | np.ndarray):
        items = list(value.flat if isinstance(value, np.ndarray) else value)
    elif isinstance(value, type) or id(value) in visited:
        return
    elif type(value).__module__.partition(".")[0] in KNOWN_LIBRARIES:
        items, visited = [plain_state(value)], visited | {id(value)}
    elif hasattr(value, "fit"):
        items = [{k: v for k, v in getattr(value, "__dict__", {}).items() if k.endswith("_")}]
    else:
        return
    for item in items:
        if not isinstance(item, str | int | float | None):
            yield from learnt_numbers(item, visited)


def n_differences(a: NDArray[Any], b: NDArray[Any]) -> int:
    """How many answers differ by more than rounding."""
    if a.dtype.kind != "f":
        return int(np.sum(a != b))
    return int(np.sum(~(np.abs(a - b) <= 1e-4 * np.std(a) + 1e-9 * np.abs(a))))


@dataclass
class ForeignState:
    """Hashes of the attributes that identify a model, and of its first answers if needed.

    An attribute that copying or predicting changes is an address, a cache or a count, and is left
    out. The answers tell apart models whose state lies out of reach, such as on a server.
    """

    pieces: dict[str, str]  # from a piece's name to its hash, as it was after the fit
    answers: str | None  # their hash: None until there are some, and "" if they are not needed

    @classmethod
    def of(cls, model: object) -> Self | None:
        """None if `digest` sees all of the model."""
        if not (unread := list(_unread_parts(model))):
            return None
        pieces = _hashes(model)
        if all(_booster_state(part) is not None for part in unread):
            return cls(pieces, "")
        copied = _hashes(model, copy.deepcopy)
        return cls(dict(pieces.items() & copied.items()), None)

    def note(self, model: object, answers: NDArray[Any]) -> None:
        """Called after each prediction. Only the first, on the certification rows, counts."""
        if self.answers is None:
            self.answers = content_hash(answers)
            self.pieces = dict(self.pieces.items() & _hashes(model).items())

    def fingerprint(self, model: object, digest: str) -> str:
        now = _hashes(model)
        return content_hash([digest, self.answers, {name: now.get(name) for name in self.pieces}])


def library_versions(model: object) -> dict[str, str]:
    """The versions of the libraries that a model's parts come from, other than scikit-learn."""
    kinds = (kind for part in parts(model, inside_frozen=True) for kind in type(part).__mro__)
    names = {kind.__module__.partition(".")[0] for kind in kinds} - {"sklearn", "pacbayes_sklearn"}
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in sorted(names)}
    return {name: str(version) for name, version in found.items() if version}


def _unread_parts(value: object, parents: tuple[int, ...] = ()) -> Iterator[object]:
    """The models in `value` that come from other libraries, or that have no floats to show."""
    if id(value) in parents:
        return
    if fitted_model(value):
        inner = [vars(value).get("estimator_")]
    elif isinstance(value, Mapping | list | tuple):
        inner = list(value.values() if isinstance(value, Mapping) else value)
    elif not any(hasattr(type(value), name) for name in ("fit", "predict", "predict_proba")):
        return
    elif type(value).__module__.partition(".")[0] not in KNOWN_LIBRARIES:
        yield value
        return
    else:
        inner = [item for _, item in sorted(getattr(value, "__dict__", {}).items())]
    found = [part for item in inner for part in _unread_parts(item, (*parents, id(value)))]
    is_blank = not parents and not found and next(learnt_numbers(value), None) is None
    yield from [value] if is_blank and not fitted_model(value) else found


def _hashes(model: object, prepare: Callable[[Any], Any] = lambda part: part) -> dict[str, str]:
    hashes: dict[str, str] = {}
    for i, part in enumerate(_unread_parts(model)):
        with suppress(Exception):  # it cannot be copied or read, so only its answers count
            hashes |= {f"{i}.{name}": content_hash(x) for name, x in _pieces(prepare(part)).items()}
    return hashes


def _pieces(model: Any) -> dict[str, object]:
    """A model's attributes, without its plain settings and any counts of its calls."""
    if (state := _booster_state(model)) is not None:
        return {"trees": state}
    settings = model.get_params(deep=False) if has_parameters(model) else {}
    return {
        name: piece
        for name, piece in getattr(model, "__dict__", {"self": model}).items()
        if not (name in settings and isinstance(piece, Number | str | list | dict))
        and not (isinstance(piece, int) and not name.endswith("_"))
    }


def _booster_state(model: Any) -> object:
    """What a booster predicts by, without the settings that loading it rewrites; else None."""
    if comes_from(model, "lightgbm"):
        if not hasattr(booster := getattr(model, "booster_", model), "model_to_string"):
            return ""  # not fitted
        trees = booster.model_to_string().partition("\nTree=")[2].partition("end of trees")[0]
        return trees, booster.pandas_categorical
    if comes_from(model, "xgboost"):
        if not hasattr(booster := getattr(model, "_Booster", model), "get_dump"):
            return ""
        return booster.get_dump(), booster.attr("best_iteration"), getattr(model, "intercept_", 0)
    if comes_from(model, "catboost") and hasattr(model, "is_fitted"):
        if not model.is_fitted():
            return ""
        return model.get_leaf_values(), model.get_scale_and_bias(), model.get_borders()
    return None


def content_hash(value: object, done: dict[int, tuple[object, str]] | None = None) -> str:
    """The SHA-256 of any object's content. `done` keeps objects alive, so no id is reused."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | bytes | Number | None):
        content = value if isinstance(value, bytes) else ascii(value).encode()
        return hashlib.sha256(content).hexdigest()
    done = done or {}
    if id(value) not in done:
        done[id(value)] = value, ""  # for a part that refers back to it
        hashes = [content_hash(item, done) for item in _contents(value)]
        is_unordered = isinstance(value, Mapping | set | frozenset)
        joined = "".join(sorted(hashes) if is_unordered else hashes)
        done[id(value)] = value, hashlib.sha256(joined.encode()).hexdigest()
    return done[id(value)][1]


def _contents(value: Any) -> Iterable[object]:
    if isinstance(value, Mapping):
        return [item for item in value.items() if item[0] != "_sklearn_version"]
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, type | ModuleType):
        return []
    if isinstance(value, FunctionType):
        return [value.__defaults__, *(cell.cell_contents for cell in value.__closure__ or ())]
    if (state := _booster_state(value)) is not None:
        return [state]
    if ours := fitted_model(value):
        return [ours.predictor.fingerprint()]
    if comes_from(value, "torch") and hasattr(value, "state_dict"):
        return [value.state_dict()]
    if hasattr(type(value), "__array__"):
        array = np.asarray(value.detach().cpu().double() if hasattr(value, "detach") else value)
        if array.dtype.names:  # the bytes between its fields are arbitrary
            return [array[name] for name in array.dtype.names]
        return array.flat if array.dtype == object else [array.tobytes()]
    try:
        recipe = value.__reduce_ex__(4)  # as pickle would store it
    except TypeError:  # a lock or a connection
        return []
    return [list(item) if isinstance(item, Iterator) else item for item in recipe[1:]]


_VARIES = "for a row changes with the other rows in its batch, or from call to call"
DEPENDS_ON_BATCH = f"The model's answer {_VARIES}"
_FEWEST_PROBES, _MOST_PROBES = 16, 1000  # otherwise a sixteenth of the rows is asked about again


def depends_on_batch(
    ask: Callable[[Indices], Any], answers: Any, has_gap: Mask | bool = False, rounding: float = 0
) -> bool:
    """Whether the `answers` for rows 0, 1, ... change when `ask` gets them in other batches.

    `answers` holds a label or a quantity for each row, or else a vector, which may change by
    `rounding` of its size. Rows with a missing value are also shuffled among others, since a step
    may fill it from their neighbours.
    """
    random = np.random.default_rng(0)
    if answers.ndim == 2:  # its caller has picked few enough rows, so all are asked about
        probes = ordered = random.permutation(answers.shape[0])
    else:
        is_answered = answers == answers
        n_probes = min(max(is_answered.sum() // 16, _FEWEST_PROBES), _MOST_PROBES)
        probes = random.permutation(tables.thin(np.flatnonzero(is_answered), n_probes))
        keys = answers[probes].astype(str) if answers.dtype == object else answers[probes]
        ordered = probes[np.argsort(keys, kind="stable")]  # so that each batch is unlike the whole
        has_gap = is_answered & has_gap
    if not len(probes):
        return False
    batches = np.array_split(ordered, min(4, len(ordered)))
    batches += [ordered[:1], ordered[-1:]] if len(ordered) > 4 else []
    if len(gaps := tables.thin(np.flatnonzero(has_gap), len(probes) // 2 + 1)):
        batches.append(random.permutation(np.r_[gaps, probes[: len(gaps)]]))
    with warnings.catch_warnings(action="ignore", category=CertificateWarning):  # of odd batches
        pairs = [(answers[batch], ask(batch)) for batch in batches]
    if any(before.shape != after.shape for before, after in pairs):
        return True
    if answers.ndim == 2:
        usual = np.nanmedian(np.asarray(abs(answers).sum(axis=1)))
        excesses = (abs(a - b).sum(1) - rounding * (abs(a).sum(1) + usual) for a, b in pairs)
        return any((excess > 0).any() for excess in excesses)
    before, after = map(np.concatenate, zip(*pairs, strict=True))
    return n_differences(before, after) > len(before) // 200  # a rare tie may round either way


def check_row_by_row(
    subject: str, cure: str, ask: Callable[[Indices], Any], answers: Any, **options: Any
) -> None:
    """Refuse a `subject`, such as "The encoder's vector", that `depends_on_batch`."""
    if depends_on_batch(ask, answers, **options):
        raise ValueError(f"{subject} {_VARIES}, so no certificate would describe predict. {cure}")


def check_preprocessor(preprocessing: Preprocessing, X: Any) -> None:
    def ask(rows: Indices) -> Any:
        try:
            inputs = preprocessing.transform(tables.take(X, rows))
        except ValueError:
            if len(rows) == X.shape[0]:
                raise
            return np.empty(0)  # it fails on rows that it took in a larger batch
        return inputs if sparse.issparse(inputs) else np.asarray(inputs).reshape(len(rows), -1)

    X = tables.thin(X, _MOST_PROBES)
    cure = "Learn statistics in fit, as StandardScaler does, and only apply them in transform."
    answers = ask(np.arange(X.shape[0]))
    check_row_by_row("The preprocessor's output", cure, ask, answers, rounding=1e-5)


def rows_with_gaps(X: Any) -> Mask | bool:
    """A mask of the rows of a table that have a missing value."""
    if len(X.shape) != 2 or hasattr(X, "tocsr"):
        return False
    if (numbers := tables.as_numeric(X)) is not None:
        return np.isnan(numbers).any(axis=1)
    gaps = (
        c.map(lambda cell: cell is None, bool) if isinstance(c, tables.CellColumn) else np.isnan(c)
        for c in tables.columns(X)
    )
    return np.any(list(gaps), axis=0)
