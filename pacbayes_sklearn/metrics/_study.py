"""What the user declared about a problem and its sample, before any row is read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from .._evidence.frozen import freeze
from ._base import Metric
from ._derived import AtPrevalence, OverSubgroups, ignores_prevalence, innermost
from ._errors import NPV, Precision
from ._names import as_metrics
from ._refusals import PREVALENCE, STRATA, WEIGHTS, refuse
from ._regression import checked_range
from ._spellings import Names, meaning


def is_conventional(classes: Sequence[Any]) -> bool:
    """Whether 1, or True, is evidently the positive class."""
    return len(classes) == 2 and set(map(meaning, classes)) in ({"0", "1"}, {"-1", "1"})


def positive_class(pos_label: Any, classes: Sequence[Any]) -> Any:
    position = Names(classes).find(1 if pos_label is None else pos_label)
    if position is None or (pos_label is None and not is_conventional(classes)):
        raise ValueError(
            f"pos_label must name the positive class, one of {list(classes)!r:.200}; got "
            f"{pos_label!r}."
        )
    return classes[position]


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True, kw_only=True)
class Study:
    """The arguments of `certify_predictions` that are no columns. Every door builds one."""

    DECLARED: ClassVar = "classes", "pos_label", "prevalence", "y_range", "max_weight", "population"

    metrics: Any  # as objects or text; kept as a tuple of objects
    classes: Any = None  # None leaves them to the rows; a regressor has an empty list
    pos_label: Any = None
    prevalence: Any = None
    y_range: Any = None
    loss_range: Any = None  # of a column of losses
    max_weight: Any = None
    population: Any = None
    spellings: str | None = None  # what Yes and yes in one column are: the "same", or "distinct"

    # What a model adds.
    is_range_from_fit: bool = False
    clips_misses: bool = True  # unless y and the predictions are known to stay within `y_range`
    fitted_metric: Metric | None = None  # what its own fit certified
    abstains: bool = False

    # What earlier batches add.
    classes_so_far: tuple[Any, ...] = ()
    n_flagged: int = 0  # their rows, if the model has flagged every one; otherwise -1
    admits_new_classes: bool = False  # a monitor counts them as errors

    def __post_init__(self) -> None:
        vars(self)["metrics"] = as_metrics(self.metrics)
        if self.classes is not None:
            vars(self)["classes"] = _checked_classes(self.classes)
        if self.y_range is not None:
            vars(self)["y_range"] = checked_range(self.y_range)
        if self.population is not None:
            vars(self)["population"] = _checked_population(self.population)
        if hasattr(self.prevalence, "items"):
            each = {_as_text(key): _checked_prevalence(p) for key, p in self.prevalence.items()}
            vars(self)["prevalence"] = each or _checked_prevalence(each)
        elif self.prevalence is not None:
            vars(self)["prevalence"] = _checked_prevalence(self.prevalence)
        if self.max_weight is not None and not (is_number(self.max_weight) and self.max_weight > 0):
            raise ValueError(
                "max_weight must be one finite number above 0, the largest weight that a row can "
                f"ever have; got {self.max_weight!r:.80}."
            )
        refuse(self.metrics, *self.circumstances)

    @property
    def columns(self) -> set[str]:
        """The columns of `Sample` that its metrics read."""
        needed = {column for metric in self.metrics for column in metric.columns}
        return needed | {"y"} if self.prevalence else needed

    @property
    def is_about_quantities(self) -> bool:
        return any(metric._about == "quantities" for metric in self.metrics)

    @property
    def is_about_classes(self) -> bool:
        return bool(self.prevalence) or any(m._about == "classes" for m in self.metrics)

    @property
    def named_labels(self) -> list[Any]:
        """The labels that `pos_label` and the metrics name."""
        inner = [innermost(metric) for metric in self.metrics]
        named = [self.pos_label, *(getattr(metric, "label", None) for metric in inner)]
        named += [label for own in inner for pair in getattr(own, "costs", ()) for label in pair]
        return [label for label in named if label is not None]

    @property
    def circumstances(self) -> list[str]:
        """What was declared, as the list of refusals names it."""
        is_moved = self.prevalence and not all(map(ignores_prevalence, self.metrics))
        declared = {PREVALENCE: is_moved, WEIGHTS: self.max_weight, STRATA: self.population}
        return [name for name, value in declared.items() if value]

    # The rest is for a study whose classes are known.

    @property
    def has_positive(self) -> bool:
        return self.pos_label is not None or is_conventional(self.classes)

    @cached_property
    def positive(self) -> Any:
        return positive_class(self.pos_label, self.classes)

    def spelt(self, label: Any) -> Any:
        """The class that a metric names, as `classes` spell it. None names the positive one."""
        if label is None:
            return self.positive
        if (position := Names(self.classes).find(label)) is None:
            raise ValueError(
                f"A metric names the class {label!r}, but there are only {self.classes!r:.200}. "
                "Correct its name, or list all the classes in classes=."
            )
        return self.classes[position]

    def completed(self, metric: Metric) -> Metric:
        """`metric`, with what the user left open filled in, at the declared prevalence."""
        metric = metric._for(self)
        label = getattr(innermost(metric), "label", None)
        if "scores" in metric.columns and label is not None and label != self.positive:
            raise ValueError(f"Scores are for pos_label: {metric.key!r} needs pos_label={label!r}.")
        if self.prevalence is None:
            return metric
        if len(self.classes) != 2:
            raise ValueError(
                f"prevalence= is for two classes, and there are {len(self.classes)}. Certify one "
                "class against the rest, with y == label and predicted == label."
            )
        refuse([metric], PREVALENCE)  # for a model that abstains, "error" has only now changed
        return metric if ignores_prevalence(metric) else self._at_prevalence(metric)

    def _at_prevalence(self, metric: Metric) -> Metric:
        if isinstance(metric, OverSubgroups):
            return replace(metric, of=self._at_prevalence(metric.of))
        if isinstance(metric, Precision | NPV) and metric.label != self.positive:
            raise ValueError(
                f"prevalence= is the share of pos_label, {self.positive!r}. For the "
                f"{metric.describe()}, pass pos_label={metric.label!r} and that class's share."
            )
        classes = self.positive, next(own for own in self.classes if own != self.positive)
        if not isinstance(self.prevalence, Mapping):
            return AtPrevalence(metric, self.prevalence[0], self.prevalence[1], classes)
        each = tuple((name, *ends) for name, ends in self.prevalence.items())
        return AtPrevalence(metric, None, None, classes, by_subgroup=each)


def _as_text(subgroup: Any) -> str:
    return ", ".join(map(str, subgroup)) if isinstance(subgroup, tuple) else str(subgroup)


def _checked_classes(classes: Any) -> list[Any]:
    if isinstance(classes, str) or not hasattr(classes, "__len__"):
        raise ValueError(f"classes must list the labels; got {classes!r:.80}.")
    listed = [*map(freeze, classes.tolist() if hasattr(classes, "ndim") else classes)]
    if len(set(listed)) < len(listed) or any(own is None or own != own for own in listed):
        raise ValueError(f"classes must list each label once, and no None; got {listed!r:.200}.")
    return listed


def _checked_prevalence(prevalence: Any) -> tuple[float, float]:
    ends = np.ravel(prevalence).tolist()
    if not (len(ends) in (1, 2) and all(map(is_number, ends)) and 0 < ends[0] <= ends[-1] < 1):
        raise ValueError(
            "prevalence is the positive class's share in use: a number strictly between 0 and 1, "
            "such as 0.02, a range (low, high), or a dict with one of those for each subgroup; got "
            f"{prevalence!r:.80}."
        )
    return float(ends[0]), float(ends[-1])


def _checked_population(population: Any) -> dict[Any, float]:
    """Each stratum's size or share, as it was given."""
    sizes = dict(population.items()) if hasattr(population, "items") else {}
    if not (sizes and all(is_number(size) and size > 0 for size in sizes.values())):
        raise ValueError(
            "population must map each stratum to its size or share, above 0, such as "
            f"{{'high': 1200, 'low': 8800}}; got {population!r:.80}."
        )
    if sum(sizes.values()) < 0.99:
        raise ValueError(
            f"The shares in population add up to {sum(sizes.values()):.3g}, so a stratum seems to "
            "be missing. List every stratum, or give their sizes."
        )
    return {freeze(name): float(size) for name, size in sizes.items()}
