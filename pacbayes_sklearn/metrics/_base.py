"""What every metric is. Most are the mean of a loss over some of the rows."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar

import numpy as np

from .._evidence.base import Evidence, Spent
from .._evidence.caveats import Caveat
from .._evidence.frozen import freeze
from .._portable import Portable
from .._version import PACKAGE
from ._designs import Rows
from ._sample import Array, Coded, Mask, Mean, Sample

Facts = list[tuple[str, str]]

_MOST_NAMED = 8  # classes or subgroups in a sentence


def found_later() -> Any:
    """A field of a metric that the user need not give, and that is stored only if it is set."""
    return field(default=None, kw_only=True, metadata={"is_optional": True})


def listed(names: Iterable[Any]) -> str:
    """Names in a sentence: "'a', 'b' and 'c'"."""
    texts = [repr(str(name)) for name in names]
    if len(texts) > _MOST_NAMED:
        texts[_MOST_NAMED - 1 :] = [f"{len(texts) - _MOST_NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


@dataclass(frozen=True)
class Metric(Portable):
    """Something to certify: the mean of `losses` over the `counted` rows.

    Subclass it for a metric of your own. A certificate carries the metric's wording and range,
    so it can be read and verified where your class is not installed.

    Attributes
    ----------
    target : str
        Its name in a table of certificates. By default, the class's name in lower case.
    wording : str
        Its name in a sentence, after "this model's true".
    meaning : str
        A sentence that explains it in a report.
    columns : tuple of str
        What `losses` and `counted` are given, by default ``("y", "predicted")``. The others are
        "scores", for the positive class, and "decided".
    higher_is_better : bool
        If True, the metric is 1 minus the mean loss, and is certified from below.
    loss_range : (float, float)
        Limits that no row's loss can ever pass, by default 0 and 1.
    is_rate : bool
        Whether to show it as a percentage.

    Examples
    --------
    >>> from pacbayes_sklearn import certify_predictions
    >>> class NearlyRight(Metric):
    ...     wording = "share of answers that are at most one off"
    ...     higher_is_better = True
    ...
    ...     def losses(self, y, predicted):
    ...         return abs(y - predicted) > 1
    >>> table = certify_predictions([1, 2, 3] * 20, [2, 2, 2] * 20, [NearlyRight()])
    >>> round(table["nearly_right"].bound, 3)
    0.951
    """

    known: ClassVar["dict[str, type[Metric]]"] = {}
    target: ClassVar[str]
    wording: ClassVar[str]  # this and `meaning` may use the fields, as in {label!r}
    meaning: ClassVar[str] = "It is an average of a measure that the issuer defined."
    columns: ClassVar[Any] = ("y", "predicted")
    higher_is_better: ClassVar[Any] = False
    is_rate: ClassVar[Any] = True
    # Whether it is the error rate on rows that are picked by their label alone. A stochastic
    # predictor's own certification rows certify nothing else.
    is_error_by_label: ClassVar[bool] = False
    picks_rows_by_prediction: ClassVar[bool] = False

    # What its rows hold: "classes", "quantities", or either if None.
    _about: ClassVar[Any] = "classes"
    _picks_rows_by_label: ClassVar[bool] = False
    # Whether an answer that is no class could escape its loss, as it is not the positive one.
    _tells_wrong_answers_apart: ClassVar[Any] = False
    _is_bounded_part_by_part: ClassVar[bool] = False  # it hands each subgroup to the design
    _is_users_own: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        own = vars(cls)
        if not cls.__module__.startswith(f"{PACKAGE}."):
            cls._admit_as_users_own()
        if "target" in own:
            Metric.known[cls.target] = cls

    @classmethod
    def _admit_as_users_own(cls) -> None:
        """Fill in what a user's subclass left out, on the safe side."""
        own = vars(cls)
        if Metric in cls.__bases__:
            names_a_class = "scores" in cls.columns or "label" in own.get("__annotations__", ())
            cls._about = "classes" if names_a_class else None
        if "target" not in own:
            cls.target = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
        if not getattr(Metric.known.get(cls.target), "_is_users_own", True):
            raise TypeError(f"{cls.target!r} is a built-in metric. Give yours another target.")
        if not hasattr(cls, "wording"):
            cls.wording = cls.target.replace("_", " ")
        if "counted" in own:
            cls.picks_rows_by_prediction = own.get("picks_rows_by_prediction", True)
            cls._picks_rows_by_label = True
        cls._is_users_own, cls.is_error_by_label = True, False

    # What it measures.

    def losses(self, *columns: Any, **_: Any) -> Array:
        """Each row's loss, which must not depend on the other rows. By default, 1 if wrong."""
        y, predicted = columns
        return np.asarray(y != predicted)

    def counted(self, *columns: Any, **_: Any) -> Mask:
        """Which rows count. By default, all."""
        return np.ones(len(columns[0]), dtype=bool)

    @property
    def counts_every_row(self) -> bool:
        return type(self).counted is Metric.counted

    @property
    def loss_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def from_risk(self, risk: float) -> float:
        """The metric's value when the mean loss is `risk`."""
        return 1 - risk if self.higher_is_better else risk

    # How it reads.

    def describe(self) -> str:
        return self.wording.format(**vars(self))

    def explain(self) -> str:
        return self.meaning.format(**vars(self))

    def remarks(self, risk_bound: float) -> Facts:
        """Further lines for a certificate's summary."""
        return []

    def _details(self, evidence: Evidence, spent: Spent) -> Facts:
        """Lines on what the evidence holds beside the bound."""
        return []

    def _without_rows(self, evidence: Evidence) -> list[str]:
        """Words for each class or subgroup that it covers, but that had no rows that count."""
        return []

    @property
    def key(self) -> Any:
        """What a table of certificates calls it."""
        return getattr(self, "name", self.target)

    # From a user's request to the metric that is certified.

    def _for(self, study: Any) -> "Metric":
        """With its labels spelt as the classes of a `Study` are, and its open settings filled."""
        if "label" not in (item.name for item in fields(self)):
            return self
        changes: dict[str, Any] = {"label": study.spelt(vars(self)["label"])}
        return replace(self, **changes)

    def _settled(self, sample: Sample) -> "Metric":
        """With any setting that is read from all the rows, before they are split in subgroups."""
        return self

    def _needs_labels(self, sample: Sample) -> Mask:
        """The rows whose true label can change the result."""
        if "y" not in self.columns:
            return np.zeros(len(sample), dtype=bool)
        return self._may_count(sample)

    def _caveats(self, sample: Sample) -> list[Caveat]:
        return []

    def _baseline(self, sample: Sample, weights: Array | None) -> float | None:
        """The mean loss of the best constant answer, if that is a yardstick for this metric."""
        return None

    # From rows to a mean, and to evidence on it.

    def _arguments(self, sample: Sample) -> list[Any]:
        """Its `columns`. A user's code gets plain arrays, with the labels as they were given."""
        columns = [getattr(sample, name) for name in self.columns]
        if not self._runs_users_code:
            return columns
        if not hasattr(self, "label"):
            columns = [getattr(own, "as_given", None) or own for own in columns]
        return [own.decoded() if isinstance(own, Coded) else own for own in columns]

    @property
    def _runs_users_code(self) -> bool:
        return self._is_users_own

    def _given_the_worst(self, sample: Sample) -> Mask | None:
        """The rows that get the worst loss, for want of a usable answer."""
        if "predicted" not in self.columns:
            return None
        return sample.no_class if self._tells_wrong_answers_apart else sample.unanswered

    def _counted(self, sample: Sample) -> Mask:
        if self.counts_every_row or not len(sample):
            return np.ones(len(sample), dtype=bool)
        counted = np.asarray(self.counted(*self._arguments(sample)), dtype=bool)
        worst = self._given_the_worst(sample) if self.picks_rows_by_prediction else None
        return counted if worst is None else counted | worst

    def _may_count(self, sample: Sample) -> Mask:
        """The rows that it averages over, as far as that is known without their true labels."""
        return np.ones(len(sample), bool) if self._picks_rows_by_label else self._counted(sample)

    def _losses(self, sample: Sample) -> Array:
        """`losses`, checked. They are booleans if they can only ever be 0 or 1."""
        if not len(sample):
            is_binary = self.loss_range == (0, 1) and self.is_rate
            return np.zeros(0, dtype=bool if is_binary else float)
        losses = np.asarray(self.losses(*self._arguments(sample)))
        lower, upper = self.loss_range
        if losses.dtype != bool or (lower, upper) != (0, 1):
            losses = losses.astype(np.float64)
        if losses.shape != (len(sample),):
            raise ValueError(
                f"{self.key!r} gave shape {losses.shape}. It must take arrays and return one loss "
                "for each row; see numpy.vectorize."
            )
        if (worst := self._given_the_worst(sample)) is not None:
            losses = np.where(worst, losses.dtype.type(upper), losses)
        if len(outside := losses[~((losses >= lower) & (losses <= upper))]):
            raise ValueError(
                f"{self.key!r} is {outside[0]:g} for a row, outside its declared range from lower="
                f"{lower:g} to upper={upper:g}. Declare limits that hold for any row, "
                "not only these, or clip the loss to them."
            )
        return losses

    def _mean(self, sample: Sample) -> Mean:
        rows = sample if self.counts_every_row else sample.where(self._counted(sample))
        return Mean(rows, self._losses(rows), self.loss_range, not rows.is_part)

    def _accusations(self, sample: Sample) -> Mean | None:
        """Its losses by the judge's labels. Only a rate can use them, on rows known to count."""
        if self._picks_rows_by_label:
            return None
        rows = sample.where(self._counted(sample))
        accused = self._losses(replace(rows, y=rows.judge))
        return Mean(rows, accused, self.loss_range, False) if accused.dtype == bool else None

    def _evidence(self, sample: Sample, design: Rows) -> Evidence:
        return design.bound_mean(self._mean(sample))

    def _least_risk(self, evidence: Evidence, delta: float) -> float:
        """The other end of a two-sided interval."""
        return evidence.floor(delta)

    def _check(self, evidence: Evidence) -> None:
        """Raise `ValueError` if `evidence` cannot be about this metric."""
        if not evidence.bounds_a_mean:
            raise ValueError(f"method {evidence.method!r} does not bound the {self.target!r}.")
        evidence.check(self)

    # How a certificate stores it.

    def stored(self) -> dict[str, Any]:
        """The fields by which a certificate names this metric. Its label becomes text."""
        settings = {
            item.name: getattr(self, item.name)
            for item in fields(self)
            if getattr(self, item.name) is not None or "is_optional" not in item.metadata
        }
        label = str(settings.pop("label")) if "label" in settings else None
        if self._is_users_own and type(self).from_risk is Metric.from_risk:
            settings["definition"] = Described.definition_of(self)
        return {"target": self.target, "label": label, "settings": settings}

    @staticmethod
    def restore(target: str, label: str | None, settings: Mapping[str, Any]) -> "Metric":
        """The inverse of `stored`, except that labels stay text."""
        arguments = {**settings, **({} if label is None else {"label": label})}
        kind, definition = Metric.known.get(target), arguments.pop("definition", None)
        with suppress(TypeError):
            metric = kind._from_settings(**arguments) if kind else None
            stored = {"target": target, "label": label, "settings": settings}
            if metric and freeze(metric.stored()) == freeze(stored):
                return metric
        if definition and (kind is None or kind._is_users_own):
            return Described(target, label, settings)
        if kind is None:
            raise ValueError(f"unknown target {target!r}.")
        raise ValueError(
            f"target {target!r} does not go with label {label!r} and settings {settings}."
        )

    @classmethod
    def _from_settings(cls, **settings: Any) -> "Metric":
        return cls(**settings)

    @classmethod
    def _from_text(cls, *arguments: Any, **keywords: Any) -> "Metric":
        """From what stood between the brackets of a metric that was written as text."""
        return cls(*arguments, **keywords)


class Described(Metric):
    """A user's metric as a certificate describes it, where its class is not at hand."""

    _is_users_own = True

    def __init__(self, target: str, label: str | None, settings: Mapping[str, Any]) -> None:
        stored = {"target": target, "label": label, "settings": settings}
        vars(self).update(target=target, _stored=stored, _definition=settings["definition"])
        for name in "is_rate", "higher_is_better":
            vars(self)[name] = self._definition[name]

    _stored: dict[str, Any]
    _definition: Mapping[str, Any]

    @staticmethod
    def definition_of(metric: Metric) -> dict[str, Any]:
        lower, upper = map(float, metric.loss_range)
        if not -math.inf < lower < upper < math.inf:
            raise ValueError(f"The loss_range of {metric.key!r} must be finite, lower end first.")
        return {
            "key": metric.key,
            "wording": metric.describe(),
            "meaning": metric.explain(),
            "higher_is_better": bool(metric.higher_is_better),
            "is_rate": bool(metric.is_rate),
            "loss_range": (lower, upper),
            "counts_every_row": metric.counts_every_row,
        }

    key = property(lambda self: self._definition["key"])
    loss_range = property(lambda self: self._definition["loss_range"])
    counts_every_row = property(lambda self: self._definition["counts_every_row"])

    def describe(self) -> str:
        return self._definition["wording"]

    def explain(self) -> str:
        return self._definition["meaning"]

    def stored(self) -> dict[str, Any]:
        return self._stored


class Composite(Metric):
    """A metric that is no single mean over rows. Most are a monotone function of several."""

    proof: ClassVar[Any]  # a kind of `Evidence`, or several
    counts_every_row = False
    _picks_rows_by_label = True

    def _check(self, evidence: Any) -> None:
        if not isinstance(evidence, self.proof) or not self._agrees_with(evidence):
            raise ValueError(f"this {evidence.method!r} evidence is not about the {self.key!r}.")
        evidence.check(self)

    def _agrees_with(self, evidence: Any) -> bool:
        return True


def failures_and_rows(mean: Mean) -> tuple[int, int]:
    """The counts behind a rate, which the shortcuts for plain rows take."""
    return int(np.count_nonzero(mean.losses)), len(mean.losses)
