"""The claims that a monitor watches, and a batch of rows as evidence against each."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._certificate import one_or_many
from .._certificate.one_or_many import Certified
from .._certificate.statement import Statement
from .._data.groups import group_key
from .._evidence.frozen import freeze
from .._evidence.several_means import SumOfMeans
from ..exceptions import CertificateWarning
from ..metrics._base import Described, Metric
from ..metrics._costs import Loss
from ..metrics._derived import innermost, with_innermost
from ..metrics._errors import ClassError
from ..metrics._refusals import MONITOR, refuse
from ..metrics._sample import Sample
from ..metrics._spellings import Names
from ..metrics._study import Study
from .answers import Answers
from .reading.read import gather, read
from .requirements.verdict import Verdict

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
        certificates = one_or_many.members(watched)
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
            skipped.append(line.name)
        else:
            claims += _parts(replace(line.certificate, risk_bound=line._risk_limit))
    refuse([] if claims else [line._metric for line in watched.lines], MONITOR)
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


def read_batch(claims: Sequence[Statement], given: dict[str, Any]) -> Answers:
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
    codes = np.array(
        [
            dates.get(group_key(own), -1) if position is None else position
            for own, position in zip(sample.subgroups, found, strict=True)
        ]
    )
    present = np.unique(sample.by)
    strays = [sample.subgroups[i] for i in present if codes[i] < 0]
    if strays and (recorded or len(strays) == len(present)):
        warnings.warn(
            f"by holds {strays[:5]}, but the certificate knows only {names.names!r:.200}. Those "
            "rows count for no subgroup. If they were recoded, those are no longer watched.",
            CertificateWarning,
            stacklevel=4,
        )
    return replace(sample, by=codes[sample.by], subgroups=tuple(names.names))
