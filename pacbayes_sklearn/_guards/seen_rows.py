"""Telling new rows from those that a fit saw, even if that fit lies inside another estimator."""

import hashlib
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from .._data import tables
from .._data.copies import fitted_model
from .._data.documents import as_documents, as_pictures
from .._data.identity import Hashes, Identity, identify
from .._data.split import Indices, group_key
from .._data.validation import check_table
from .._evidence.caveats import Caveat
from .overlap import NearCopies, SameTable, Sign, exact_copies

REMEMBERED_ANSWERS = 1000
_MAX_MEMBERS = 8  # of an ensemble, whose rows are compared
_SCANNED = 10_000  # labels, to tell whether their order is irregular
_RESAMPLED = "except as exact copies, because bagging resamples them"


@dataclass(frozen=True)
class SeenRows:
    """What a fitted model remembers of the table that `fit` saw."""

    fingerprint: str
    hashes: Hashes  # of the rows, sorted
    groups: Hashes | None  # the `hash_groups` of the distinct ones
    bound_rows: Indices
    # The oldest stored models lack the rest.
    group_of_row: Indices | None = None  # an index into `groups`
    memory: "RowMemory | None" = None
    first_bound_rows: str | None = None  # the fingerprint of those whose answers are remembered

    @classmethod
    def of(cls, trained: Any) -> "SeenRows":
        table, rows = trained.table, trained.split.bound_rows
        groups = group_of_row = None
        if table.groups is not None:
            names, group_of_row = np.unique(table.groups, return_inverse=True)
            groups = hash_groups(names, table.identity.fingerprint)
        first = _fingerprint(tables.take(table.X, rows[:REMEMBERED_ANSWERS]))
        fingerprint, hashes = table.identity.fingerprint, np.sort(table.identity.rounded)
        return cls(fingerprint, hashes, groups, rows, group_of_row, trained.row_memory, first)

    def find_bound_rows(self, X: Any, y: NDArray[Any], groups: Any) -> Indices | None:
        """Where the certification rows are in X, if X is the fit's table or only those rows."""
        rows, own_groups = None, self.groups
        if self.memory:
            rows = self.memory.same_table.find(X, y, self.bound_rows, len(self.hashes))
        identity = rows is None and len(y) == len(self.hashes) and try_to_identify(X, y)
        if identity and identity.fingerprint == self.fingerprint:
            rows = self.bound_rows
        if rows is None or groups is None:
            return rows
        if own_groups is not None and self.group_of_row is not None and len(rows) == len(y):
            own_groups = own_groups[self.group_of_row[self.bound_rows]]
        given = hash_groups(np.unique(groups), self.fingerprint)
        if own_groups is None or len(np.setxor1d(given[:, 0], own_groups[:, 0])):
            raise ValueError("fit did not split by these groups. Refit with fit(X, y, groups).")
        return rows

    def is_verbatim(self, first_bound_rows: Any) -> bool:
        """Whether these rows are exactly as they were at fit, so must get the same answers."""
        return _fingerprint(first_bound_rows) == self.first_bound_rows

    def signs_in_rows(self, X: Any, new: Hashes, n_originals: int | None) -> tuple[int, list[Sign]]:
        """How many rows equal seen ones; and a sign if those, or near copies, are too many."""
        twins_are_rare = not self.memory or self.memory.near_copies.positions.has_unique_values
        count, signs = exact_copies(new, self.hashes, n_originals, twins_are_rare)
        if self.memory and not any(sign.conclusive for sign in signs):
            signs += self.memory.near_copies.among(as_table(X))
        return count, signs

    def signs_in_labels(self, y: NDArray[Any], *, rows_compared: bool) -> list[Sign]:
        new, old = LabelMarks.of(y), self.memory.labels if self.memory else LabelMarks(None, None)
        if new.order and new.order == old.order:
            sentence = "These rows have the same labels in the same order as the rows that fit saw."
            return [Sign(f"{sentence} They probably overlap.", not rows_compared)]
        if new.counts and new.counts == old.counts and not rows_compared:
            return [Sign("There are exactly as many rows of each class as fit saw.", False)]
        return []

    def signs_in_groups(self, groups: Any) -> list[Sign]:
        if self.groups is None:
            return []
        if groups is None:
            raise ValueError("fit had groups, so rows are not independent. Pass groups= too.")
        names = np.unique(groups)
        hashes = hash_groups(names, self.fingerprint)
        is_same, is_alike = (np.isin(hashes[:, k], self.groups[:, k]) for k in (0, 1))
        sentence = "of these groups overlap the groups that fit saw"
        if is_same.any():
            return [Sign(f"{is_same.sum()} {sentence}.", True)]
        if is_alike.any():
            example = f"in another form, as {str(names[is_alike][0])!r} does"
            return [Sign(f"{is_alike.sum()} {sentence} {example}.", False)]
        return []


def hash_groups(names: NDArray[Any], salt: str) -> Hashes:
    """Two hashes for each name: of its exact text, and of what its other spellings share.

    The salt is the table's fingerprint, so that two models' hashes cannot be matched up.
    """
    hashes = bytearray()
    for name in names:
        key = f"~{group_key(name)}"
        for text in f"={name}" if isinstance(name, str) else key, key:
            salted = (salt + text).encode(errors="backslashreplace")
            hashes += hashlib.blake2b(salted, digest_size=8).digest()
    return np.frombuffer(hashes, "<u8").reshape(-1, 2).copy()


def as_table(X: Any) -> Any:
    if (documents := as_documents(X)) is not None:
        return (as_pictures(documents) if hasattr(documents[0], "getbands") else documents)[:, None]
    is_flat = isinstance(X, np.ndarray) and X.ndim == 1
    return X[:, None] if is_flat else check_table(X, allow_nd=True)


def _fingerprint(X: Any) -> str:
    return identify(X, np.zeros(X.shape[0])).fingerprint


def try_to_identify(X: Any, y: NDArray[Any]) -> Identity | None:
    try:
        return identify(as_table(X), y)
    except (TypeError, ValueError):  # the model may accept input that we cannot read
        return None


def check_overlap(
    fitted: Any, X: Any, y: Any, groups: Any, *, strict: bool, known: Identity | None = None
) -> tuple[int | None, list[Caveat]]:
    """How many rows repeat those of a fit inside `fitted`, if that can be told; and caveats.

    If `strict`, clear overlap is an error. `known` is the identity of X, if it is at hand.
    """
    counts, signs, obstacles = [], [], []
    for inner in islice(every_fit_inside(fitted), _MAX_MEMBERS):
        seen, inputs = inner.model.seen, inner.inputs(X)
        own: list[Sign] = []
        if inputs is None:
            obstacles.append(f"because {inner.obstacle or type(fitted).__name__} changes them")
        else:
            identity = known if known and inputs is X else identify(inputs, y)
            count, own = seen.signs_in_rows(inputs, identity.rounded, inner.n_originals)
            counts.append(count)
            # A resample's many copies would hide any near copies.
            obstacles.append(_RESAMPLED if inner.n_originals else "")
        own = own or seen.signs_in_labels(y, rows_compared=inputs is not None)
        signs += own + seen.signs_in_groups(groups)
        if any(sign.conclusive for sign in signs):
            break
    if strict and (conclusive := [sign.sentence for sign in signs if sign.conclusive]):
        raise ValueError(
            f"{' '.join(conclusive)} A bound on them would be too small. Pass only unseen rows, or "
            "read certificate_ for the fit's own bound. If you know them to be new, certify them "
            "with check_overlap=False."
        )
    caveats = [
        Caveat("training_overlap", f"{sign.sentence} Unless they are new, the bound is too small.")
        for sign in signs
    ]
    if obstacles and all(obstacles):
        note = f"These rows could not be compared with the rows that fit saw, {obstacles[0]}."
        caveats.append(Caveat("note", f"{note} The bound holds only if fit used none of them."))
    return max(counts, default=None), list(dict.fromkeys(caveats))


@dataclass(frozen=True)
class LabelMarks:
    """Hashes of the order and the counts of the labels, which no change to X can hide."""

    order: bytes | None  # None if a design, such as sorting or alternating, would repeat it
    counts: bytes | None  # None for a target with few repeats

    @classmethod
    def of(cls, y: NDArray[Any]) -> "LabelMarks":
        _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        head = codes[:_SCANNED].astype(np.uint8).tobytes()
        as_given, when_sorted = len(zlib.compress(head)), len(zlib.compress(bytes(sorted(head))))
        is_regular = as_given <= 1.5 * when_sorted + 10 or head[: len(head) // 2] in head[1:]
        order = None if is_regular else _digest(codes)
        return cls(order, _digest(counts) if len(counts) < len(y) / 2 else None)


@dataclass(frozen=True)
class RowMemory:
    """All that a fit keeps of its rows beyond their hashes. None of it holds a row."""

    near_copies: NearCopies
    same_table: SameTable
    labels: LabelMarks

    @classmethod
    def of(cls, X: Any, y: NDArray[Any], codes: NDArray[np.int64], bound: Indices) -> "RowMemory":
        return cls(NearCopies.of(X, codes), SameTable.of(X, y, bound), LabelMarks.of(y))


def _digest(integers: Indices) -> bytes:
    return hashlib.sha256(integers.astype("<i8").tobytes()).digest()[:12]


@dataclass(frozen=True)
class Inner:
    """One of this package's estimators, and how its wrappers feed it."""

    model: Any  # a `FittedModel`
    steps: tuple[Callable[[Any], Any], ...] = ()  # from the outermost X to its own
    obstacle: str | None = None  # the part that gave it other inputs at fit than it would now
    n_originals: int | None = None  # if its rows were drawn with replacement: how many differ

    def inputs(self, X: Any) -> Any:
        """X as the estimator would have got it at fit, or None if that cannot be known."""
        if self.obstacle:
            return None
        for step in self.steps:
            X = step(X)
        try:
            return self.model.check_rows(X)
        except (TypeError, ValueError):  # some wrapper changes X in a way of its own
            return None

    def behind(self, *steps: Callable[[Any], Any], **more: Any) -> "Inner":
        known = {name: value for name, value in more.items() if value}
        return replace(self, steps=(*steps, *self.steps), **known)


def certified_inside(model: Any, parents: tuple[int, ...] = ()) -> Iterator[Inner]:
    """The outermost estimators in `model` that remember their rows."""
    state = getattr(model, "__dict__", {})
    if id(model) in parents or isinstance(model, type):
        return
    parents = (*parents, id(model))
    if ours := fitted_model(model):
        yield Inner(ours)
    elif isinstance(model, Pipeline):
        steps = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
        for inner in certified_inside(model.steps[-1][1], parents):
            # A fit that refitted the steps remembers its rows as `transform` gives them.
            unseen = [] if inner.model.refitted_steps else steps
            obstacle = next(filter(None, map(_cross_fitter, unseen)), None)
            yield inner.behind(*(step.transform for step in steps), obstacle=obstacle)
    elif "estimators_features_" in state:  # bagging
        for i, member in enumerate(model.estimators_):
            for inner in certified_inside(member, parents):
                drawn = np.unique(model.estimators_samples_[i]) if model.bootstrap else ()
                columns = partial(_columns, model.estimators_features_[i])
                yield inner.behind(columns, n_originals=len(drawn))
    else:  # searches, voting, thresholds, calibration and the like hand X on as it is
        for name, value in state.items():
            obstacle = type(model).__name__ if name == "final_estimator_" else None
            for part in value if isinstance(value, list | tuple) else [value]:
                if hasattr(part, "predict") or hasattr(part, "predict_proba"):
                    for inner in certified_inside(part, parents):
                        yield inner.behind(obstacle=obstacle)


def holds_a_frozen_part(estimator: Any) -> bool:
    parts = estimator.get_params().values() if hasattr(estimator, "get_params") else ()
    return any(isinstance(part, FrozenEstimator) for part in (estimator, *parts))


def every_fit_inside(model: Any) -> Iterator[Inner]:
    """`certified_inside`, and the frozen models in those, which trained on other rows."""
    for outer in certified_inside(model):
        yield outer
        if holds_a_frozen_part(frozen := vars(outer.model.estimator).get("estimator_")):
            steps = (*outer.steps, outer.model.check_rows, outer.model.preprocessing.transform)
            for inner in every_fit_inside(frozen):
                yield inner.behind(*steps, obstacle=outer.obstacle)


def _columns(chosen: Any, X: Any) -> Any:
    X = check_table(X)
    return (X if hasattr(X, "tocsr") else np.asarray(X))[:, chosen]


def _cross_fitter(step: Any) -> str | None:
    """The name of a part of `step` that reads y and has a `fit_transform` of its own."""
    if isinstance(step, FrozenEstimator) or not hasattr(step, "get_params"):
        return None
    for part in step, *step.get_params().values():
        is_transformer = isinstance(part, TransformerMixin) and hasattr(part, "__sklearn_tags__")
        if is_transformer and get_tags(part).target_tags.required:
            method = type(part).fit_transform
            if getattr(method, "__qualname__", "") != TransformerMixin.fit_transform.__qualname__:
                return type(part).__name__
    return None
