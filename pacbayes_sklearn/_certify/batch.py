"""From a batch of labelled predictions to the losses that some certificates are about."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._certificate.statement import Statement
from .._data.spellings import Names, group_key
from .._evidence.frozen import freeze
from .._guards.batches import batch_digest
from ..exceptions import CertificateWarning
from ..metrics._base import Described, Metric
from ..metrics._costs import Loss
from ..metrics._derived import innermost, with_innermost
from ..metrics._sample import Sample
from .observations import Observations

# What `update` takes beside the labels: the certificates that need it, and what it holds.
_EXTRAS = {
    "by": ("a subgroup", "each row's subgroup"),
    "groups": ("groups of rows", "each row's group, with every group whole within one batch"),
    "decided": ("a model that may abstain", "model.decides(X)"),
    "scores": ("scores", "each row's score for the positive class"),
    "incumbent": ("the difference between two models", "the incumbent's answers"),
    "loss": ("your own loss, whose function is not stored", "the same metrics.Loss or Metric"),
}


def _needs(c: Statement) -> set[str]:
    metric = c._metric
    flags = {
        "by": c.subgroup is not None,
        "groups": c.unit == "group",
        "incumbent": "incumbent_scores" in metric.columns,
        "loss": isinstance(innermost(metric), Loss | Described),
    }
    return {*metric.columns, *(name for name, is_needed in flags.items() if is_needed)}


class Batch:
    """The checked arguments of one call to `update`. A label that is no class is refused."""

    def __init__(
        self, statements: Sequence[Statement], y: Any, predicted: Any, **extras: Any
    ) -> None:
        needed = set().union(*map(_needs, statements))
        for name, (topic, content) in _EXTRAS.items():
            if name in needed and extras[name] is None:
                raise ValueError(f"This certificate is about {topic}. Pass {name}= with {content}.")
            # A user's Metric may be passed whether or not its class is at hand.
            if name not in needed and extras[name] is not None and "loss" not in {name} | needed:
                raise ValueError(
                    f"{name}= is for a certificate about {topic}, and this one is not. Leave it "
                    "out, or watch a certificate that is."
                )
        loss = extras.pop("loss")
        self._own = loss if isinstance(loss, list | tuple) else [loss]
        metrics = [self._with_own_loss(c._metric) for c in statements]
        record = statements[0].record
        self._observations = Observations(
            metrics,
            y,
            predicted,
            classes=record.get("classes", ()),
            pos_label=record.get("pos_label"),
            refuses_unknown=True,
            names={"y": "y_true", "predicted": "y_pred"},
            **extras,
        )
        self.sample = self._observations.sample
        watched = [c.subgroup for c in statements if c.subgroup is not None]
        if watched:
            self.sample = _as_recorded(self.sample, record.get("subgroups"), watched)

    def digest(self) -> str | None:
        """What tells this batch from any other, if anything does."""
        columns = [self.sample.y, self.sample.predicted, self.sample.scores]
        return batch_digest([column for column in columns if np.ndim(column) == 1])

    def rows_for(self, c: Statement) -> tuple[Metric, Sample]:
        """The metric of `c`, and the rows in its subgroup."""
        metric, sample = self._with_own_loss(c._metric), self.sample
        inner = innermost(metric)
        if sample.classes and (isinstance(inner, Loss) or (inner._is_users_own and not c.label)):
            columns = self._observations.columns  # it expects the user's own labels, not their text
            names = columns.keys() & {"y", "predicted", "incumbent"}
            given: dict[str, Any] = {name: columns[name].values for name in names}
            sample = replace(sample, **given)
        return metric, sample.within(c.subgroup)

    def _with_own_loss(self, metric: Metric) -> Metric:
        stored = innermost(metric)
        if not isinstance(stored, Loss | Described):
            return metric
        for own in self._own:
            if isinstance(own, Metric) and freeze(own.stored()) == freeze(stored.stored()):
                return with_innermost(metric, own)
        lower, upper = stored.loss_range
        raise ValueError(
            f"loss= must hold the certificate's own Loss or Metric, with lower={lower:g}, "
            f"upper={upper:g}, name={stored.key!r}."
        )


def _as_recorded(sample: Sample, recorded: Sequence[str] | None, watched: list[str]) -> Sample:
    """With the subgroups as the certificate spells them. Format 2 recorded only the `watched`."""
    names = list(dict.fromkeys(recorded or watched))
    known, dates = (
        Names(names),
        {group_key(name): name for name in names if name[:4].isdigit() and "-" in name},
    )
    found = [known.match(own) or dates.get(group_key(own)) for own in sample.subgroups]
    present = np.unique(sample.by)
    strays = [sample.subgroups[i] for i in present if found[i] is None]
    for stray in strays:
        if (near := known.lookalike(stray)) is not None:
            raise ValueError(
                f"by holds {stray!r:.80} (is it {near!r}?). Spell it as it was certified."
            )
    if strays and (recorded or len(strays) == len(present)):
        warnings.warn(
            f"by holds {strays[:5]}, but the certificate knows only {names!r:.200}. Those rows "
            "count for no subgroup. If they were recoded, the subgroups are no longer watched.",
            CertificateWarning,
            stacklevel=4,
        )
    codes = np.array([-1 if name is None else names.index(name) for name in found])
    return replace(sample, by=codes[sample.by], subgroups=tuple(names))
