"""The test that `Requirements.start` begins."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._certificate import serialization
from ..._certificate.core import issue
from ..._data.spellings import group_key
from ..._evidence.caveats import Caveat, warn_of
from ..._evidence.frozen import freeze
from ..._evidence.sequential import Sequential
from ..._guards.batches import batch_digest
from ..._portable import Portable
from ...metrics._base import Composite, Metric
from ...metrics._derived import innermost
from ...metrics._parsing import metric_text, parse_metric
from ...metrics._sample import Sample
from ...metrics._scores import TopPrecision
from ..observations import Observations
from .batch_classes import classes_so_far
from .limits import facing
from .line import PASS, UNDECIDED, Line, risk_limit
from .verdict import Verdict

FORMAT = "pacbayes_sklearn.sequential_test"
_ONE_MODEL = "Every batch holds new rows, and the same model answered them all."
_SPLIT_GROUP = Caveat(
    "repeated_cases",
    "A group's name occurs in more than one batch. If it is the same group, it was counted twice, "
    "and a pass is not valid. Send each group whole, in one batch.",
)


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


@dataclass(frozen=True)
class State:
    """What the batches have left beside the verdict."""

    labels: tuple[Any, ...] = ()  # that have been seen, if no classes were declared
    digests: tuple[str, ...] = ()  # of the batches
    groups: tuple[str, ...] = ()  # as digests too, since they may name people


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

    def __init__(self, limits: Sequence[tuple[Metric, float]], **settings: Any) -> None:
        for metric, _ in limits:
            if any(isinstance(m, Composite | TopPrecision) for m in (metric, innermost(metric))):
                raise ValueError(
                    f"{metric.key!r} cannot be tested in batches, as it is no plain mean over rows"
                    f"{' at that prevalence' * (metric.target == 'at_prevalence')}. Fix the number "
                    "of rows beforehand, and use check or check_predictions once."
                )
        self._limits, self._settings, self._state = tuple(limits), Settings(**settings), State()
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
    ) -> Self:
        """Count a batch of new rows. If it is refused, the test is left as it was.

        The order within a batch plays no part, but the batches must be drawn at random. A
        requirement that is settled takes no more notice of them.

        Parameters
        ----------
        y, predicted, scores, decided, incumbent, incumbent_scores, groups
            As for :func:`certify_predictions`. A group must arrive whole, in one batch.

        Returns
        -------
        self
        """
        if all(column is None or np.shape(column) == (0,) for column in (y, predicted, scores)):
            return self
        settings, state = self._settings, self._state
        metrics = [metric for metric, _ in self._limits]
        answers = {"y": y, "predicted": predicted, "incumbent": incumbent}
        labels, classes = classes_so_far(
            metrics, answers, state.labels, settings.classes, settings.pos_label
        )
        batch = Observations(
            metrics,
            **answers,
            scores=scores,
            decided=decided,
            incumbent_scores=incumbent_scores,
            groups=groups,
            classes=classes,
            pos_label=settings.pos_label,
            y_range=settings.y_range,
        )
        sample, metrics = batch.sample, [batch.task.resolve(metric) for metric in metrics]
        for metric in metrics:
            batch.require_labels(metric)
            batch.caveats += metric._caveats(sample.where(sample.labelled))
        digest = batch_digest(
            [c for c in (sample.y, sample.predicted, sample.scores) if np.ndim(c) == 1]
        )
        if digest in state.digests:
            raise ValueError(
                "This batch equals an earlier one, row for row, and rows that are counted twice "
                "could make a false pass. It was not counted: go on with new rows."
            )
        names = _digests_of_groups(batch.groups)
        if not names.isdisjoint(state.groups):
            batch.caveats.append(_SPLIT_GROUP)
        known = () if self.verdict_ is None else self.verdict_._limitations
        verdict = self._after(metrics, sample, batch.context())
        warn_of([c for c in verdict._limitations if c not in known], 2)
        self.verdict_ = verdict
        digests = (*state.digests, *filter(None, [digest]))
        self._state = State(labels, digests, tuple(sorted(names.union(state.groups))))
        return self

    def _after(self, metrics: Sequence[Metric], sample: Sample, context: dict[str, Any]) -> Verdict:
        settings, n_rows = self._settings, self.n_rows_ + len(sample)
        lines = [None] * len(metrics) if self.verdict_ is None else self.verdict_.lines
        context["record"] |= settings.model_record
        fields = freeze(_joined(self.verdict_, context, n_rows))
        terms = {"delta": settings.delta, "n_candidates": settings.n_candidates, **fields}
        findings = []
        for metric, (_, limit), line in zip(metrics, self._limits, lines, strict=True):
            evidence = _evidence_so_far(line, metric, limit, fields["unit"])
            if line is None or line.outcome == UNDECIDED:
                evidence = evidence.after(*metric._units(sample))
            findings.append((issue(evidence, **metric.stored(), **terms), limit, n_rows))
        return Verdict._of(findings, settings.purpose, settings.data)

    def summary(self) -> str:
        """Say in plain text where the test stands."""
        return "UNDECIDED. No rows so far." if self.verdict_ is None else self.verdict_.summary()

    def __repr__(self) -> str:
        return self.summary()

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
    def from_json(cls, text: str | bytes, *, metrics: Sequence[Metric] = ()) -> SequentialTest:
        """Resume a test written by :meth:`to_json`. Edited text raises `ValueError`.

        JSON holds no code. If a requirement is on a ``Loss`` or ``Metric`` of your own, pass
        ``metrics=requirements.metrics``.
        """
        with serialization.loads(text, FORMAT) as (body, _):
            stored = serialization.from_plain(_Stored, body, "test")
        limits = []
        for i, own in enumerate(stored.limits):
            if own.metric is None and len(metrics) != len(stored.limits):
                raise ValueError(
                    "JSON cannot hold your own loss. Pass metrics=requirements.metrics."
                )
            metric = metrics[i] if own.metric is None else parse_metric(own.metric)
            limits.append((facing(metric, "at_least" if own.at_least else "at_most"), own.limit))
        test = cls(limits, **vars(stored.settings))
        test._state = stored.state
        if stored.verdict is not None:
            test.verdict_ = Verdict.from_json(json.dumps(stored.verdict))
            if [line.limit for line in test.verdict_.lines] != [limit for _, limit in limits]:
                raise ValueError("Malformed test: its verdict is on other requirements.")
        return test


def _digests_of_groups(groups: Any) -> set[str]:
    names: Any = [] if groups is None else np.unique(groups)
    return {hashlib.sha256(str(group_key(name)).encode()).hexdigest()[:12] for name in names}


def _evidence_so_far(line: Line | None, metric: Metric, limit: float, unit: str) -> Any:
    if line is None:
        lower, upper = metric.loss_range
        return Sequential(
            n_samples=0, lower=lower, upper=upper, risk_limit=risk_limit(metric, limit)
        )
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
    record = {**context["record"], "n_rows": n_rows}
    for name in "n_bound_units", "n_labelled", "largest_class":  # true of one batch only
        record.pop(name, None)
    caveats = context["limitations"]
    if before is not None:
        for name in "data_sha256", "predictions_sha256":
            record[name] = hashlib.sha256((before.record[name] + record[name]).encode()).hexdigest()
        caveats = (*before._limitations, *caveats)
    first_of_each_kind: dict[str, Caveat] = {}
    for caveat in caveats:
        first_of_each_kind.setdefault(re.sub(r"[\d,.]", "", caveat.text), caveat)
    lists = {
        "limitations": [*first_of_each_kind.values()],
        "assumptions": [*context["assumptions"], _ONE_MODEL],
    }
    return {**context, **lists, "record": record}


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
