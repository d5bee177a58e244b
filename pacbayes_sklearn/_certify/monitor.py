"""The public `CertificateMonitor`, the claims that it watches, and how it reads a batch."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np

from .._certificate import sentences, serialization
from .._certificate.core import ClassCertificates
from .._certificate.display import EvidenceDisplay
from .._certificate.statement import Statement
from .._certificate.table import Certified, members_of
from .._data.split import group_key
from .._evidence.caveats import warn, warn_of
from .._evidence.frozen import freeze
from .._evidence.several_means import SumOfMeans
from .._guards.sampling import FLAGGED_ROWS_ONLY
from .._portable import Portable
from ..exceptions import CertificateWarning, DataLeakageWarning
from ..metrics._base import Described, Metric
from ..metrics._costs import Loss
from ..metrics._derived import innermost, with_innermost
from ..metrics._errors import BalancedError, ClassError
from ..metrics._refusals import MONITOR, refuse
from ..metrics._sample import Sample
from ..metrics._spellings import Names
from ..metrics._study import Study
from .answers import Answers
from .batch import is_empty, remembered, units
from .betting import Bettor
from .reading.read import gather, read
from .requirements import verdict
from .requirements.verdict import Verdict

FORMAT = "pacbayes_sklearn.monitor"
_REMEMBERED_BATCHES = 100
_MAX_POINTS = 500  # in the history that is kept for the plot


@dataclass(frozen=True)
class Point:
    n_rows: int
    log_evidence: float


@dataclass(frozen=True)
class Alarm:
    n_rows: int
    statement: int  # the one with the most evidence against it


@dataclass(frozen=True)
class State:
    """All that a monitor holds beside its certificate. An update replaces it whole."""

    alpha: float
    bettors: tuple[Bettor, ...]  # one for each statement
    n_rows: int = 0
    n_batches: int = 0
    alarm: Alarm | None = None
    history: tuple[Point, ...] = ()
    recent_batches: tuple[str, ...] = ()  # their digests
    n_flagged: int = 0  # as in `Study`


class CertificateMonitor(Portable):
    """Takes labelled batches as they come, and raises an alarm when a certificate stops holding.

    Read it after every batch, for ever. While the certified bound is true of the new rows, the
    probability that it ever alarms is at most `alpha`. The certificate is itself wrong with
    probability `delta`, so a source that never changes raises a false alarm with probability at
    most ``alpha + delta``. Its memory does not grow.

    Parameters
    ----------
    certificate : Certificate, CertificateTable or Verdict
        The claim to watch. The statements of a table share `alpha`, and so do per-class
        certificates. Each must be about a mean over rows, or a balanced error. Of a verdict,
        which must be a pass, the required limits are watched.
    alpha : float, default=0.01
        The probability of ever raising an alarm while the certified bound is true.

    Attributes
    ----------
    alarm_ : bool
        Whether the evidence has ever reached ``1 / alpha``. Once True, it stays True.
    alarm_row_ : int or None
        How many rows had been seen at the alarm.
    evidence_ : float
        The evidence against the certificate now. It starts at 1.
    n_rows_ : int
        How many rows have been seen, whether or not they count for the metric.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from pacbayes_sklearn import certify_classifier
    >>> model = DummyClassifier().fit([[0], [0], [0]], ["ham", "ham", "spam"])
    >>> rows = [[i] for i in range(1000)]
    >>> certificate = certify_classifier(model, rows, ["ham"] * 920 + ["spam"] * 80)
    >>> monitor = CertificateMonitor(certificate)
    >>> monitor.update(["ham"] * 275 + ["spam"] * 25, ["ham"] * 300).alarm_
    False
    >>> monitor.update(["ham"] * 225 + ["spam"] * 75, ["ham"] * 300).alarm_
    True
    """

    def __init__(
        self, certificate: Certified | ClassCertificates | Verdict, *, alpha: float = 0.01
    ) -> None:
        if isinstance(certificate, ClassCertificates):
            certificate = certificate.balanced
        if not isinstance(certificate, Certified | Verdict):
            raise TypeError(
                "certificate must be a Certificate, a CertificateTable or a Verdict, such as "
                f"model.certificate_ or Certificate.from_json(text); got {certificate!r:.80}."
            )
        if not (isinstance(alpha, Real) and 0 < alpha < 1):
            raise ValueError(f"alpha must lie strictly between 0 and 1; got {alpha!r:.80}.")
        certificate.verify()
        self._certificate: Certified | Verdict = certificate
        self._state: State = State(float(alpha), (Bettor(),) * len(self._statements))
        for caution, kind in self._cautions():
            warn(caution, kind)

    def update(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        by: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        decided: Any = None,
        scores: Any = None,
        incumbent: Any = None,
        loss: Any = None,
    ) -> Self:
        """Count a batch of new rows. If it is refused, the monitor is left as it was.

        The order of the rows within a batch plays no part. Give each row once, and do not pick
        rows, or sort them into batches, by how they turned out.

        Parameters
        ----------
        y_true, y_pred : array-like of shape (n_samples,)
            The true labels, and what the certified model predicted. Only the labels that
            :func:`rows_to_label` names are needed, so for a selection rate `y_true` may be None.
        by : array-like of shape (n_samples,), default=None
            Each row's subgroup, for a certificate about a subgroup.
        groups : array-like of shape (n_samples,), default=None
            Each row's group, for a certificate about groups. A group must arrive whole, in one
            batch.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight, for a certificate about a weighted metric.
        decided : array-like of bool, default=None
            ``model.decides(X)``, for a model that may abstain.
        scores : array-like of shape (n_samples,), default=None
            Scores for the positive class, for a metric of scores. `y_pred` may then be None.
        incumbent : array-like of shape (n_samples,), default=None
            The other model's predictions, for a certificate about a difference.
        loss : metrics.Loss or list of them, default=None
            Your own loss again, since a certificate does not store its function.
        """
        given = {"y": y_true, "predicted": y_pred, "scores": scores, "decided": decided}
        if is_empty(given):
            return self
        given |= {"by": by, "groups": groups, "sample_weight": sample_weight}
        claims, state = self._statements, self._state
        batch = read_batch(claims, given | {"incumbent": incumbent, "loss": loss}, state.n_flagged)
        memory = remembered(state.recent_batches, batch, _REMEMBERED_BATCHES)
        bettors = [*map(partial(_after, batch), state.bettors, claims, batch.study.metrics)]
        each = [bettor.log_evidence for bettor in bettors]
        log_evidence = float(np.logaddexp.reduce(each) - np.log(len(each)))
        now = Point(state.n_rows + len(batch.sample), log_evidence)
        alarm = state.alarm
        if alarm is None and now.log_evidence >= -math.log(state.alpha):
            alarm = Alarm(now.n_rows, int(np.argmax(each)))
        if FLAGGED_ROWS_ONLY in batch.caveats and alarm == state.alarm:
            raise ValueError(f"{FLAGGED_ROWS_ONLY.text} The batch was not counted.")
        warn_of([caveat for caveat in batch.caveats if caveat.name == "warning"])
        self._state = replace(
            state,
            bettors=tuple(bettors),
            n_rows=now.n_rows,
            n_batches=state.n_batches + 1,
            alarm=alarm,
            history=(*_thinned(state.history), now),
            recent_batches=memory,
            n_flagged=batch.study.n_flagged,
        )
        return self

    @property
    def certificate(self) -> Certified | Verdict:
        """What is watched. It is read-only, as the evidence so far is about this one."""
        return self._certificate

    @property
    def alpha(self) -> float:
        """Read-only, as it must be fixed beforehand."""
        return self._state.alpha

    @property
    def alarm_(self) -> bool:
        return self._state.alarm is not None

    @property
    def alarm_row_(self) -> int | None:
        return None if self._state.alarm is None else self._state.alarm.n_rows

    @property
    def evidence_(self) -> float:
        history = self._state.history
        with np.errstate(over="ignore"):
            return float(np.exp(history[-1].log_evidence)) if history else 1.0

    @property
    def n_rows_(self) -> int:
        return self._state.n_rows

    @property
    def _statements(self) -> list[Statement]:
        return claims_of(self._certificate)[0]

    def _cautions(self) -> list[tuple[str, type[Warning]]]:
        cautions: list[tuple[str, type[Warning]]] = []
        claims, skipped = claims_of(self._certificate)
        if skipped:
            caution = f"A monitor cannot watch {skipped}. Check those again from time to time."
            cautions.append((caution, CertificateWarning))
        if reason := sentences.why_void(claims):
            caution = f"The certificate is NOT GUARANTEED, because {reason}."
            cautions.append((caution, DataLeakageWarning))
        if trivial := [sentences.full_claim(c) for c in claims if sentences.is_trivial(c)]:
            caution = (
                f"The claim that the {trivial[0]} is trivial: it is true of any model, so no rows "
                "can raise an alarm about it. Certify on more rows."
            )
            others = f" {len(trivial) - 1:,} more are trivial too." if trivial[1:] else ""
            cautions.append((caution + others, CertificateWarning))
        return cautions

    def _headline(self) -> str:
        if (alarm := self._state.alarm) is None:
            return f"No alarm after {self.n_rows_:,} rows."
        claim = sentences.full_claim(self._statements[alarm.statement])
        return f"ALARM after {alarm.n_rows:,} rows: they contradict the claim that the {claim}."

    def summary(self) -> str:
        """Say in plain text whether there is an alarm, and what has been seen."""
        state, lines = self._state, [self._headline()]
        for c, bettor in zip(self._statements, state.bettors, strict=True):
            seen = f"{sentences.amount(c._metric, _observed(c, bettor))} on {bettor.n_units:,}"
            lines.append(f"Certified: {sentences.full_claim(c)}. Seen since: {seen} {c.unit}s.")
            if bettor.waiting:
                lines.append("Its latest rows will count once every class has come again.")
        lines.append(
            f"Evidence: {self.evidence_:.3g}, from {state.n_batches:,} batch(es). "
            f"The alarm level is {1 / state.alpha:.4g}."
        )
        return "\n".join([*lines, *(caution for caution, _ in self._cautions())])

    def __repr__(self) -> str:
        return self.summary()

    def plot(self, ax: Any = None) -> EvidenceDisplay:
        """Draw the evidence against the rows seen, on `ax` or a new figure."""
        statements, points = self._statements, (Point(0, 0.0), *self._state.history)
        first, *others = statements
        claim = f"{len(statements)} claims" if others else sentences.full_claim(first)
        status = "NOT GUARANTEED" if sentences.why_void(statements) else "Certified"
        trivial = " (trivial)" if all(map(sentences.is_trivial, statements)) else ""
        return EvidenceDisplay(
            n_rows=[point.n_rows for point in points],
            log_evidence=[point.log_evidence for point in points],
            alpha=self.alpha,
            alarm_row=self.alarm_row_,
            title=f"{status}: {claim}{trivial}",
        ).plot(ax)

    def to_json(self) -> str:
        """Write the monitor and its certificate as JSON, with a format version and a checksum."""
        certificate = json.loads(self._certificate.to_json())
        state = serialization.to_plain(self._state)
        return serialization.dumps(FORMAT, {"certificate": certificate, "state": state})

    @classmethod
    def from_json(cls, text: str | bytes) -> "CertificateMonitor":
        """Resume a monitor written by :meth:`to_json`. Edited text raises `ValueError`."""
        with serialization.loads(text, FORMAT) as (body, _):
            certificate = verdict.from_any_json(json.dumps(body.get("certificate")))
            state = serialization.from_plain(State, body.get("state"), "monitor.state")
        monitor = cls(certificate, alpha=state.alpha)
        if len(state.bettors) != len(monitor._statements):
            raise ValueError("Malformed monitor: its state is not that of its certificate.")
        monitor._state = state
        return monitor


def _after(batch: Answers, bettor: Bettor, c: Statement, metric: Metric) -> Bettor:
    limit, rows = _scaled(c, c.risk_bound), batch.sample.within(c.subgroup)
    design = batch.design(metric)
    if isinstance(metric, BalancedError):
        counts = np.array(metric._by_class(rows))  # a new class's errors go to the largest
        is_new_error = (rows.y.codes >= len(rows.classes)) & (rows.y != rows.predicted)
        counts[counts[:, 1].argmax()] += np.count_nonzero(is_new_error)
        return bettor.after_classes(counts, limit)
    losses, weights = units(c, metric, rows, design)
    return bettor.after(_scaled(c, losses), weights, limit)


def _scaled(c: Statement, loss: Any) -> Any:
    """A loss as a share of its range."""
    lower, upper = c._metric.loss_range
    return (loss - lower) / (upper - lower)


def _observed(c: Statement, bettor: Bettor) -> float | None:
    if not bettor.n_units:
        return None
    lower, upper = c._metric.loss_range
    return c._metric.from_risk(lower + (upper - lower) * bettor.total_loss / bettor.total_weight)


def _thinned(history: tuple[Point, ...]) -> tuple[Point, ...]:
    """Once the history is full, keep the highest point of each of half as many stretches."""
    if len(history) < _MAX_POINTS:
        return history
    width = history[-1].n_rows // (_MAX_POINTS // 2) + 1
    rising = sorted(history, key=lambda point: point.log_evidence)
    highest = {point.n_rows // width: point for point in rising}
    return tuple(highest[stretch] for stretch in sorted(highest))


# What `update` takes beside the labels: the certificates that need it, and what it holds.
_EXTRAS = {
    "by": ("a subgroup", "each row's subgroup"),
    "groups": ("groups of rows", "each row's group, with every group whole within one batch"),
    "sample_weight": ("a weighted metric", "each row's weight"),
    "decided": ("a model that may abstain", "model.decides(X)"),
    "scores": ("scores", "each row's score for the positive class"),
    "incumbent": ("the difference between two models", "the incumbent's answers"),
    "loss": ("your own loss, whose function is not stored", "the same metrics.Loss or Metric"),
}


def claims_of(watched: Certified | Verdict) -> tuple[list[Statement], list[str]]:
    """The statements to bet against, and the names of a verdict's lines that cannot be watched."""
    if not isinstance(watched, Verdict):
        certificates = members_of(watched)
        refuse([c._metric for c in certificates], MONITOR)
        return [claim for c in certificates for claim in _parts(c)], []
    if not watched:
        raise ValueError(
            f"The verdict is {watched.outcome!r}, so it proves no limits to watch. Monitor a "
            'verdict of "pass", or the certificate of one of its lines.'
        )
    claims, skipped = list[Statement](), []
    for line in watched.lines:
        try:
            refuse([line._metric], MONITOR)
        except ValueError:
            parts = []
        else:
            parts = [*_parts(replace(line.certificate, risk_bound=line._risk_limit))]
        if len(parts) == 1:  # with several, the line's limit is on none of them
            claims += parts
        else:
            skipped.append(line.name)
    if not claims:
        raise ValueError(f"A monitor cannot watch {skipped}. Monitor the rates behind them.")
    return claims, skipped


def _parts(c: Statement) -> Iterator[Statement]:
    """A balanced error over groups or weights is watched class by class."""
    evidence, c = c.evidence, replace(c, two_sided=False, risk_floor=None)
    if not isinstance(evidence, SumOfMeans) or (c.unit, c.sampling == "weighted") == ("row", False):
        yield from c.parts or (c,)
        return
    bounds = evidence.highs(c.delta_spent["bound"] / len(evidence.members)).tolist()
    for label, member, bound in zip(c.settings["classes"], evidence.members, bounds, strict=False):
        yield replace(c, **ClassError(label).stored(), evidence=member, risk_bound=bound)


def _needs(c: Statement) -> set[str]:
    metric, inner = c._metric, innermost(c._metric)
    flags = {
        "by": c.subgroup is not None,
        "groups": c.unit == "group",
        "sample_weight": c.sampling == "weighted",
        "incumbent": "incumbent_scores" in metric.columns,
        "loss": _is_not_stored(inner),
    }
    return ({*metric.columns} - {"loss"}) | {name for name, is_set in flags.items() if is_set}


def _is_not_stored(metric: Metric) -> bool:
    return isinstance(metric, Described) or (isinstance(metric, Loss) and metric._runs_users_code)


def read_batch(claims: Sequence[Statement], given: dict[str, Any], n_flagged: int) -> Answers:
    """The arguments of one call to `update`. The study has a metric for each claim."""
    needed = set().union(*map(_needs, claims))
    for name, (topic, content) in _EXTRAS.items():
        if name in needed and given[name] is None:
            raise ValueError(f"This certificate is about {topic}. Pass {name}= with {content}.")
        # A user's Metric may be passed whether or not its class is at hand.
        if name not in needed and given[name] is not None and "loss" not in {name} | needed:
            raise ValueError(
                f"{name}= is for a certificate about {topic}, and this one is not. Leave it "
                "out, or watch a certificate that is."
            )
    own, record = given.pop("loss"), claims[0].record
    study = Study(
        metrics=[_with_own_code(c._metric, own) for c in claims],
        classes=record.get("classes") or None,
        pos_label=record.get("pos_label"),
        max_weight=record.get("max_weight"),
        n_flagged=n_flagged,
        admits_new_classes=True,
    )
    batch = read(study, gather(given, names={"y": "y_true", "predicted": "y_pred"}))
    if watched := [c.subgroup for c in claims if c.subgroup is not None]:
        batch.sample = _as_recorded(batch.sample, record.get("subgroups"), watched)
    return batch


def _with_own_code(metric: Metric, given: Any) -> Metric:
    stored = innermost(metric)
    if not _is_not_stored(stored):
        return metric
    for own in given if isinstance(given, list | tuple) else [given]:
        if isinstance(own, Metric) and freeze(own.stored()) == freeze(stored.stored()):
            return with_innermost(metric, own)
    lower, upper = stored.loss_range
    raise ValueError(
        f"loss= must hold the certificate's own Loss or Metric, with lower={lower:g}, "
        f"upper={upper:g}, name={stored.key!r}."
    )


def _as_recorded(sample: Sample, recorded: Sequence[str] | None, watched: list[str]) -> Sample:
    """With the subgroups as the certificate spells them. Format 2 recorded only the `watched`."""
    names = Names(dict.fromkeys(recorded or watched))
    dates = {group_key(own): i for i, own in enumerate(names.names) if "-" in own[4:5]}
    found = [names.find(own) for own in sample.subgroups]
    pairs = zip(sample.subgroups, found, strict=True)
    codes = np.array([dates.get(group_key(own), -1) if i is None else i for own, i in pairs])
    present = np.unique(sample.by)
    strays = [sample.subgroups[i] for i in present if codes[i] < 0]
    if strays and (recorded or len(strays) == len(present)):
        warn(
            f"by holds {strays[:5]}, but the certificate knows only {names.names!r:.200}. Those "
            "rows count for no subgroup. If they were recoded, those are no longer watched."
        )
    return replace(sample, by=codes[sample.by], subgroups=tuple(names.names))
