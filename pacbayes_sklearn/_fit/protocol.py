"""The parts of a fit, and what passes between them.

A `Learner` is handed the training rows and can reach no others. A `Certifier` may read every
row. That division is what the guarantee rests on.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._data import tables
from .._data.copies import is_certified
from .._data.documents import with_descriptions
from .._data.encoder import TableEncoder
from .._data.identity import Identity
from .._data.preprocessing import ColumnMerge, Preprocessing, fit_preprocessor
from .._data.split import Indices, Seeds, Split
from .._evidence.base import Evidence
from .._evidence.caveats import Caveat
from .._guards.changed_columns import Profile
from .._guards.changed_model import check_preprocessor
from .._guards.seen_rows import RowMemory
from ..metrics._base import Metric
from ..metrics._errors import Error

_ROWS_FOR_SHAPE = 32

NamedSteps = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Schema:
    """All that may be known of a table before it is split."""

    n_rows: int
    n_units: int  # rows, or groups if there are any
    classes: NDArray[Any]  # empty in regression
    columns: list[Any] | None  # their names
    is_numeric: bool  # by the columns' types
    row_size: int = 1  # the number of cells in a row
    is_sparse: bool = False
    knows_classes: bool = False  # from their descriptions, which a pretrained encoder reads
    layout: Any = None  # how several tensors were packed into the columns of X
    steps_need_rows: bool = False  # Pipeline steps ahead of the estimator learn from training rows


@dataclass(frozen=True)
class Front:
    """How Pipeline steps ahead of the estimator were fitted on its training rows."""

    split: Split
    inputs: Any  # the training rows from ``fit_transform``, which may differ from ``transform``
    resampled_y: NDArray[Any] | None  # their labels, if a sampler changed the rows


@dataclass(frozen=True)
class Table:
    """The checked arguments of `fit`. `codes` index `classes`; in regression they are all 0."""

    X: Any
    y: NDArray[Any]
    classes: NDArray[Any]
    codes: NDArray[np.int64]
    groups: NDArray[Any] | None
    identity: Identity
    descriptions: tuple[str, ...] = ()  # of each class, if the user gave them
    knows_classes: bool = False  # this and `layout` are as in `Schema`
    layout: Any = None
    steps: NamedSteps = ()  # the Pipeline steps that X came out of
    raw_X: Any = None  # before those steps
    front: Front | None = None  # if any of them learns from rows

    @cached_property
    def schema(self) -> Schema:
        n_units = len(self.y if self.groups is None else np.unique(self.groups))
        return Schema(
            n_rows=len(self.y),
            n_units=n_units,
            classes=self.classes,
            columns=tables.column_labels(self.X),
            is_numeric=tables.is_numeric(self.X),
            row_size=int(np.prod(self.X.shape[1:])),
            is_sparse=sparse.issparse(self.X),
            knows_classes=self.knows_classes,
            layout=self.layout,
            steps_need_rows=self.front is not None,
        )


@dataclass(frozen=True)
class TrainingRows:
    """The training rows, preprocessed and perhaps resampled. There may be none."""

    inputs: Any
    y: NDArray[Any]
    classes: NDArray[Any]  # of the whole table, so some may be absent here
    groups: NDArray[Any] | None  # None too if a sampler has changed the rows
    encoded: bool  # by preprocessor="auto", so that dense columns have unit scale
    resampled: bool = False
    # From this column on, a row is a vector in which angles matter: an embedding, or TF-IDF.
    vectors_from: int | None = None

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def codes(self) -> NDArray[np.int64]:
        if strays := set(self.y.tolist()) - set(self.classes.tolist()):
            raise ValueError(f"A sampler gave labels that y lacks: {strays!r:.200}. Keep y's own.")
        return np.searchsorted(self.classes, self.y).astype(np.int64)


class Predictor(Protocol):
    """What `predict` runs, on blocks of preprocessed rows. `device` is the user's setting."""

    def labels(self, blocks: Iterable[Any], device: Any) -> NDArray[Any]:
        """Each row's index among the classes; in regression, its value."""

    def probabilities(self, blocks: Iterable[Any], device: Any) -> NDArray[np.float64]: ...

    def fingerprint(self) -> str:
        """The SHA-256 of what was learnt."""


@dataclass(frozen=True, kw_only=True)
class Learned:
    """What a learner made. Candidates in a search may share it, so nothing may change it."""

    predictor: Any  # a `Predictor`, of a kind that the learner's certifier knows
    device: Any = "cpu"
    attributes: Mapping[str, Any] = field(default_factory=dict)  # for the fitted estimator
    assumptions: tuple[str, ...] = ()
    record: Mapping[str, Any] = field(default_factory=dict)  # for the certificate's record
    fitted_elsewhere: Any = None  # holds a frozen model, whose own rows must not certify it


@dataclass(frozen=True, kw_only=True)
class Learner:
    """Settings from which, with the training rows and the seeds, a model follows.

    It depends on its fields alone, so a search trains equal learners only once.
    """

    is_network: ClassVar[bool] = False  # so it takes finite float32, and treats each row alone
    merges_columns: ClassVar[bool] = False  # of a sparse table that is too wide for it

    training_share: float
    preprocessor: Any = None

    def learn(self, rows: TrainingRows, seeds: Seeds) -> Learned:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class OuterLearner(Learner):
    """A learner that adds something to what `inner` learns from the same rows."""

    inner: Learner

    @classmethod
    def around(cls, inner: Learner, **own: Any) -> Self:
        shared = {"training_share": inner.training_share, "preprocessor": inner.preprocessor}
        return cls(inner=inner, **shared, **own)


@dataclass(frozen=True)
class Trained:
    """A fit half done: the split, and all that was learnt from its training rows."""

    table: Table
    split: Split
    seeds: Seeds
    learner: Learner
    preprocessing: Preprocessing
    learned: Any  # the learner's kind of `Learned`

    def blocks(self, rows: Indices) -> Iterator[Any]:
        """These rows, preprocessed as `predict` would."""
        return self.preprocessing.blocks(tables.take(self.table.X, rows))

    @cached_property
    def inputs(self) -> Any:
        """Every row, preprocessed as `predict` would."""
        return self.preprocessing.transform(self.table.X)

    @cached_property
    def row_memory(self) -> RowMemory:
        table = self.table
        return RowMemory.of(table.X, table.y, table.codes, self.split.bound_rows)

    @cached_property
    def profile(self) -> Profile | None:
        """What the columns looked like in training, taking one row from each group."""
        steps, split = self.preprocessing.steps, self.split
        checks_itself = is_certified(self.learned.attributes.get("estimator_"))
        if len(self.table.X.shape) == 1 or (checks_itself and not steps):  # documents have none
            return None
        rows = np.sort(split.representatives[: split.n_training_units or None])
        reader = getattr(steps[0], "reader_", steps[0]) if steps else None  # a booster's holds one
        encoder = reader if isinstance(reader, TableEncoder) else None
        group_size = len(split.position) / len(split.representatives)
        sample = tables.take(self.table.X, rows[:: 1 + len(rows) // 50_000])
        return Profile.of(sample, encoder, group_size)

    @property
    def bound_groups(self) -> Indices | None:
        """A number for the group of each certification row; None if the rows are independent."""
        return None if self.table.groups is None else self.split.position[self.split.bound_rows]

    def answers(self) -> NDArray[Any]:
        """What the learnt model, as it stands, predicts for the certification rows."""
        blocks = self.blocks(self.split.bound_rows)
        return self.learned.predictor.labels(blocks, self.learned.device)


@dataclass(frozen=True)
class Finding:
    """Evidence about one metric, with its share of the fit's delta."""

    evidence: Evidence
    metric: Metric = field(default_factory=Error)
    share: float = 1.0


@dataclass(frozen=True, kw_only=True)
class FitResult:
    """A predictor and the evidence about it. The first finding becomes `certificate_`."""

    predictor: Predictor
    findings: Sequence[Finding]
    answers: Any = None  # the predictor's labels for the certification rows, if they are at hand
    class_evidence: Sequence[Evidence] = ()  # for each class's error
    posterior: Any = None  # of a network that was drawn from one
    chose_on_bound_rows: bool = False  # a threshold, so those rows can certify nothing further
    attributes: Mapping[str, Any] = field(default_factory=dict)
    assumptions: tuple[str, ...] = ()
    caveats: tuple[Caveat, ...] = ()


class Certifier(Protocol):
    def certify(self, trained: Trained) -> FitResult:
        """Choose the predictor, and gather the evidence on the certification rows."""


def train(learner: Learner, table: Table, seeds: Seeds) -> Trained:
    """Split the table, and hand the training rows to the preprocessor and the learner."""
    front, share, inner = table.front, learner.training_share, getattr(learner, "inner", learner)
    split = front.split if front else Split.draw(len(table.y), table.groups, share, seeds)
    rows = split.training_rows
    # With no training rows the preprocessor is stateless. It is shown a few for their shape.
    shown = rows if len(rows) else np.arange(min(len(table.y), _ROWS_FOR_SHAPE))
    # Candidates share a table, and a preprocessor may work in place.
    X, y = copy.deepcopy(front.inputs) if front else tables.take(table.X, shown), table.y[shown]
    groups, resampled = None if table.groups is None else table.groups[rows], False
    if front and front.resampled_y is not None:
        y, groups, resampled = front.resampled_y, None if table.descriptions else groups, True
    if table.descriptions and len(rows):
        X, y, groups = with_descriptions(X, y, groups, table.classes, table.descriptions)
    earlier = [] if (texts := table.descriptions) else [step for _, step in table.steps]
    context = texts, earlier, groups if len(rows) else None
    preprocessing, inputs, labels = fit_preprocessor(
        learner.preprocessor, X, y, seeds("preprocessor"), inner.is_network, *context
    )
    if preprocessing.may_mix_rows:
        check_preprocessor(preprocessing, X)
    resampled, vectors_from = resampled or labels is not y, preprocessing.vectors_from
    groups = None if resampled else groups
    if not len(rows):
        inputs, labels = copy.deepcopy(tables.take(inputs, slice(0))), labels[:0].copy()
    if inner.merges_columns and (merge := ColumnMerge.learn(inputs, vectors_from or 0)):
        preprocessing, inputs = replace(preprocessing, merge=merge), merge(inputs)
    encoded = isinstance(preprocessing.fitted, TableEncoder)
    given = TrainingRows(inputs, labels, table.classes, groups, encoded, resampled, vectors_from)
    return Trained(table, split, seeds, learner, preprocessing, learner.learn(given, seeds))
