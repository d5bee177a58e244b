"""The test that `Requirements.start` begins."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._certificate import serialization
from ..._certificate.core import issue
from ..._data.split import group_key
from ..._evidence.bounded_mean import Sequential
from ..._evidence.caveats import Caveat, warn_of
from ..._evidence.frozen import freeze
from ..._guards.sampling import FLAGGED_SO_FAR, chance_of
from ..._portable import Portable
from ...metrics._base import Metric
from ...metrics._derived import innermost
from ...metrics._errors import Recall, Specificity
from ...metrics._names import as_metric, metric_text
from ...metrics._spellings import Names
from ...metrics._study import Study
from ..answers import Answers
from ..batch import is_empty, remembered, units
from ..reading.read import gather, read
from .limits import require_coverage, with_direction
from .verdict import PASS, UNDECIDED, RequirementResult, Verdict, risk_limit

FORMAT = "pacbayes_sklearn.sequential_test"
_ONE_MODEL = "Every batch holds new rows, and the same model answered them all."
_SPLIT_GROUP = Caveat(
    "repeated_cases",
    "A group's name occurs in more than one batch. If it is the same group, it was counted twice. "
    "Send each group whole, in one batch.",
)
_ONE_CLASS = Caveat(
    "labels_not_random",
    "Every true label so far is the same, as at the top of a file that is sorted by label. The "
    "test waits for another. If none can come, declare the one class, or accept this doubt.",
)
_TEMPORARY = _ONE_CLASS, FLAGGED_SO_FAR  # a later batch can dispel these doubts
_SORTED = Caveat(
    "labels_not_random",
    "The classes' shares differ between the batches far more than chance explains, as in a file "
    "that is sorted by label. Shuffle the rows, and start a new test.",
)
_FALSE_ALARM = 1e-6  # for each batch


@dataclass(frozen=True)
class Settings:
    """Those of `Requirements`, and what is known of the model."""

    delta: float
    n_candidates: int
    pos_label: Any
    classes: Any
    y_range: Any
    purpose: str
    data: str
    model_record: Mapping[str, Any]
    accept: tuple[str, ...] = ()
    max_weight: float | None = None


@dataclass(frozen=True)
class State:
    """What the batches have left beside the verdict."""

    labels: tuple[Any, ...] = ()  # the classes that have been seen
    digests: tuple[str, ...] = ()  # of the batches
    groups: tuple[str, ...] = ()  # as digests too, since they may name people
    counts: tuple[int, ...] = ()  # of the independent rows with each of the labels
    n_flagged: int = 0  # as in `Study`


class SequentialTest(Portable):
    """A test of :class:`Requirements` that takes labelled batches until it is settled.

    :meth:`Requirements.start` makes one. However often it is read, a model that misses a
    requirement passes with probability at most ``delta``. Only a pass is true in an ``if``.

    Attributes
    ----------
    outcome_ : {"pass", "fail", "undecided"}
        Once it is "pass" or "fail", it stays so.
    verdict_ : Verdict or None
        The verdict so far, with a certificate for each requirement. None before any rows.
    n_rows_ : int
        How many rows have been seen.
    """

    def __init__(self, limits: Sequence[tuple[Metric, float]], settings: Settings) -> None:
        self._limits, self._settings, self._state = tuple(limits), settings, State()
        self.verdict_: Verdict | None = None

    @property
    def outcome_(self) -> str:
        return UNDECIDED if self.verdict_ is None else self.verdict_.outcome

    @property
    def n_rows_(self) -> int:
        return 0 if self.verdict_ is None else self.verdict_.lines[0].n_rows

    def __bool__(self) -> bool:
        return self.outcome_ == PASS

    def update(
        self,
        y: Any,
        predicted: Any,
        *,
        scores: Any = None,
        decided: Any = None,
        incumbent: Any = None,
        incumbent_scores: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Count a batch of new rows. If it is refused, the test is left as it was.

        The order within a batch plays no part, but the batches must be drawn at random. A
        requirement that is settled takes no more notice of them. Rows that were sent before are
        refused.

        Parameters
        ----------
        y, predicted, scores, decided, incumbent, incumbent_scores, groups, sample_weight
            As for :func:`certify_predictions`. A group must arrive whole, in one batch.
        """
        given = {"y": y, "predicted": predicted, "scores": scores, "decided": decided}
        given |= {"incumbent": incumbent, "incumbent_scores": incumbent_scores}
        if is_empty(given):
            return self
        settings, state = self._settings, self._state
        declared: dict[str, Any] = {name: getattr(settings, name, None) for name in Study.DECLARED}
        declared |= {"classes_so_far": state.labels, "n_flagged": state.n_flagged}
        study = Study(metrics=[metric for metric, _ in self._limits], **declared)
        batch = read(study, gather(given | {"groups": groups, "sample_weight": sample_weight}))
        digests, names = remembered(state.digests, batch), _digests_of_groups(batch.group_names)
        batch.caveats += [] if names.isdisjoint(state.groups) else [_SPLIT_GROUP]
        labels, counts = _classes_seen(state, batch, is_declared=study.classes is not None)
        known = () if self.verdict_ is None else self.verdict_._limitations
        self.verdict_ = self._after(batch)
        hashes = tuple(sorted(names.union(state.groups)))
        self._state = State(labels, digests, hashes, counts, batch.study.n_flagged)
        warn_of([c for c in self.verdict_._limitations if c not in (*known, *_TEMPORARY)])
        return self

    def _after(self, batch: Answers) -> Verdict:
        settings, sample, before = self._settings, batch.sample, self.verdict_
        metrics = [batch.completed(metric) for metric in batch.study.metrics]
        require_coverage(metrics)
        designs = [batch.design(metric) for metric in metrics]
        for metric in metrics:
            batch.caveats += metric._caveats(sample.where(sample.labelled))
        n_rows, context = self.n_rows_ + len(sample), batch.context()
        context["record"] |= settings.model_record
        terms = {"delta": settings.delta, "n_candidates": settings.n_candidates}
        terms |= freeze(_joined(before, context, n_rows))
        findings = []
        for i, (metric, design) in enumerate(zip(metrics, designs, strict=True)):
            line, limit = None if before is None else before.lines[i], self._limits[i][1]
            evidence = _evidence_so_far(line, metric, limit, context["unit"])
            is_overstated = line is not None and line.certificate.is_overstated
            if line is None or (self.outcome_, line.outcome) == (UNDECIDED, UNDECIDED):
                evidence = evidence.after(
                    *units(None if line is None else line.certificate, metric, sample, design)
                )
                is_overstated = is_overstated or batch.is_overstated(metric)
            certificate = issue(evidence, is_overstated=is_overstated, **metric.stored(), **terms)
            findings.append((certificate, limit, n_rows))
        return Verdict._of(findings, settings)

    def summary(self) -> str:
        """Say in plain text where the test stands."""
        return "UNDECIDED. No rows so far." if self.verdict_ is None else self.verdict_.summary()

    def __repr__(self) -> str:
        return self.summary() if self.verdict_ is None else repr(self.verdict_)

    def to_json(self) -> str:
        """Write the test as JSON, to resume it later."""
        body = {
            "limits": [
                {"metric": metric_text(metric), "at_least": metric.higher_is_better, "limit": limit}
                for metric, limit in self._limits
            ],
            "settings": vars(self._settings),
            "state": vars(self._state),
            "verdict": None if self.verdict_ is None else json.loads(self.verdict_.to_json()),
        }
        plain = json.loads(json.dumps(body, default=lambda value: value.tolist()))  # from numpy
        return serialization.dumps(FORMAT, plain)

    @classmethod
    def from_json(cls, text: str | bytes, *, metrics: Sequence[Metric] = ()) -> "SequentialTest":
        """Resume a test written by :meth:`to_json`. Edited text raises `ValueError`.

        JSON holds no code. If a requirement is on a ``Loss`` or ``Metric`` of your own, pass
        ``metrics=requirements.metrics``.
        """
        with serialization.loads(text, FORMAT) as (body, _):
            stored = serialization.from_plain(_Stored, body, "test")
        limits = []
        for i, own in enumerate(stored.limits):
            if own.metric is None and len(metrics) != len(stored.limits):
                raise ValueError("JSON cannot hold your loss. Pass metrics=requirements.metrics.")
            metric = metrics[i] if own.metric is None else as_metric(own.metric)
            side = "at_least" if own.at_least else "at_most"
            limits.append((with_direction(metric, side), own.limit))
        test = cls(limits, stored.settings)
        test._state = stored.state
        if stored.verdict is not None:
            test.verdict_ = Verdict.from_json(json.dumps(stored.verdict))
            if [line.limit for line in test.verdict_.lines] != [limit for _, limit in limits]:
                raise ValueError("Malformed test: its verdict is on other requirements.")
        return test


def _classes_seen(
    state: State, batch: Answers, is_declared: bool
) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """The classes so far and their counts. It adds caveats if the rows seem to be sorted."""
    sample, study, names = batch.sample, batch.study, Names(state.labels)
    if "y" not in study.columns:
        return sample.classes, ()
    if not sample.classes:  # a user's loss may take the numbers for classes
        seen = np.unique([*state.labels, *sample.where(sample.labelled).y])[:2].tolist()
        batch.caveats += [_ONE_CLASS] * (len(seen) < 2)
        return tuple(seen), ()
    y = sample.y[batch.independent_rows()]
    # Where a row needs no label, its answer shows that the class occurs.
    answers = -1 if sample.predicted is None else sample.predicted.codes
    codes = np.where(sample.y.codes < 0, answers, sample.y.codes)
    for code in np.unique(codes[(codes >= 0) & (codes < len(sample.classes))]).tolist():
        names.include(sample.classes[code])
    new = names.names[len(state.labels) :]
    inner = [innermost(metric) for metric in study.metrics]
    names_a_class = study.named_labels or any(hasattr(metric, "label") for metric in inner)
    if new and state.labels[1:] and names_a_class and not is_declared:
        raise ValueError(  # a recall would pass over the rows of a class that was recoded
            f"This batch holds the label {new[0]!r:.80}, but so far the classes are "
            f"{list(state.labels)!r:.200}. Encode it as before, or list every class in "
            "Requirements(classes=...). The batch was not counted."
        )
    sizes = np.bincount(y.codes + 1, minlength=len(y.values) + 1)[1:]
    counts = np.zeros((2, len(names.names)), dtype=int)
    counts[0, : len(state.counts)] = state.counts
    for label, size in zip(sample.classes, sizes, strict=False):
        counts[1, names.find(label) or 0] += size
    if not all(isinstance(metric, Recall | Specificity) for metric in inner):
        if np.count_nonzero(counts.sum(axis=0)) < 2 - (is_declared and len(sample.classes) < 2):
            batch.caveats.append(_ONE_CLASS)
        elif not batch.is_open_ended and chance_of(counts[1], counts.sum(axis=0)) < _FALSE_ALARM:
            batch.caveats.append(_SORTED)
    return tuple(names.names), tuple(counts.sum(axis=0).tolist())


def _digests_of_groups(names: Sequence[Any]) -> set[str]:
    return {hashlib.sha256(str(group_key(name)).encode()).hexdigest()[:12] for name in names}


def _evidence_so_far(
    line: RequirementResult | None, metric: Metric, limit: float, unit: str
) -> Any:
    if line is None:
        (lower, upper), most = metric.loss_range, risk_limit(metric, limit)
        return Sequential(n_samples=0, lower=lower, upper=upper, risk_limit=most)
    c = line.certificate
    if (unit, freeze(metric.stored())) != (c.unit, freeze(c._metric.stored())):
        raise ValueError(
            f"Earlier batches tested the {c._metric.describe()} by {c.unit}, and this one would "
            f"test the {metric.describe()} by {unit}. Give every batch the same arguments, such as "
            "groups= and decided=. The batch was not counted."
        )
    return c.evidence


def _joined(before: Verdict | None, context: dict[str, Any], n_rows: int) -> dict[str, Any]:
    """The context of all batches, from that of the last. Each fingerprint covers those before."""
    record, caveats = {**context["record"], "n_rows": n_rows}, context["limitations"]
    for name in "n_bound_units", "n_labelled", "n_unanswered", "largest_class", "confusion":
        record.pop(name, None)  # true of one batch only
    record.pop("incumbent", None)
    if before is not None:
        for name in "data_sha256", "predictions_sha256":
            record[name] = hashlib.sha256((before.record[name] + record[name]).encode()).hexdigest()
        earlier = [caveat for caveat in before._limitations if caveat not in _TEMPORARY]
        if before.outcome != UNDECIDED:  # it is settled
            caveats = before._limitations
        else:  # one of each name is enough, or every batch would add its own figures
            names = {caveat.name for caveat in earlier}
            caveats = [*earlier, *(caveat for caveat in caveats if caveat.name not in names)]
    assumptions = [*context["assumptions"], _ONE_MODEL]
    return {**context, "limitations": caveats, "assumptions": assumptions, "record": record}


@dataclass(frozen=True)
class _StoredLimit:
    metric: str | None  # None if it is the user's own code
    at_least: bool
    limit: float


@dataclass(frozen=True)
class _Stored:
    limits: tuple[_StoredLimit, ...]
    settings: Settings
    state: State
    verdict: Any
