"""The public `Requirements`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from ..._evidence.caveats import DOUBTS, Caveat, warn_of
from ..._portable import Portable
from ...metrics._base import Metric
from ...metrics._refusals import BATCHES, refuse
from ...metrics._study import Study, is_number
from ..answers import Answers
from ..certify import Issuer, Terms
from ..reading.read import COLUMNS, gather, read
from .limits import planned_rows, read_limits, read_toml, require_coverage
from .sequential import SequentialTest, Settings
from .verdict import Verdict, risk_limit, shares_of_delta

# Methods that take a model import scikit-learn when they are called, as it is slow to load.

_BY_UNUSED = Caveat(
    "warning",
    "No requirement is about the subgroups of by=, so the verdict is about all rows together. To "
    'hold each subgroup to a limit, require a metrics.Worst, such as "worst(error)".',
)


@dataclass(frozen=True, kw_only=True)
class Requirements(Portable):
    """What a model must be proved to do. Write them down before you look at the test rows.

    Parameters
    ----------
    at_least, at_most : dict, default=None
        From a metric to its limit. A metric is a name such as "recall", an object from
        :mod:`~pacbayes_sklearn.metrics`, or text such as "ratio(selection_rate)". A
        "selection_rate" may be held from either side, and others from their worse side.
    delta : float, default=0.05
        The probability that a model which misses a requirement passes. It is not split among them.
    n_candidates : int, default=None
        How many models, or looks at the rows, you would accept a pass from. Fix it before the
        first. None takes the count that you gave the estimator, or 1.
    accept : list of str, default=()
        The doubts that do not stand in the way of an outcome, such as "repeated_cases". Any other
        doubt that the rows raise leaves the verdict undecided.
    pos_label, classes, prevalence, y_range, max_weight, population, mean_bound : default=None
        As for :func:`certify_predictions`.
    purpose, data : str, default=""
        What the model is for, and where the test rows come from, in your words for the report.

    Examples
    --------
    >>> needs = Requirements(at_least={"recall": 0.8}, at_most={"error": 0.1})
    >>> y, predicted = [1] * 100 + [0] * 300, [1] * 92 + [0] * 308
    >>> needs.check_predictions(y, predicted).outcome
    'pass'
    """

    at_least: Mapping[Any, float] | None = None
    at_most: Mapping[Any, float] | None = None
    delta: float = 0.05
    n_candidates: int | None = None
    accept: Sequence[str] = ()
    pos_label: Any = None
    classes: Any = None
    prevalence: Any = None
    y_range: Any = None
    max_weight: float | None = None
    population: Any = None
    mean_bound: str | None = None
    purpose: str = ""
    data: str = ""

    def __post_init__(self) -> None:
        read_limits(self.at_least, self.at_most, self.y_range)
        for name in "at_least", "at_most":  # a later change to the user's dict must not count
            object.__setattr__(self, name, dict(getattr(self, name) or {}))
        for name, value in ("delta", self.delta), ("n_candidates", self.n_candidates or 1):
            if not is_number(value):
                raise ValueError(f"{name} must be one number; got {value!r:.80}.")
        Terms.of(self.delta, self.n_candidates, self.mean_bound and str(self.mean_bound))
        for name in "purpose", "data":
            if not isinstance(text := getattr(self, name), str):
                raise ValueError(f"{name} must be a description in words; got {text!r:.80}.")
        accepted = self.accept if isinstance(self.accept, list | tuple | set) else [self.accept]
        if unknown := [name for name in accepted if name is not None and name not in DOUBTS]:
            raise ValueError(f"accept takes doubts from {list(DOUBTS)}; got {unknown[0]!r:.80}.")
        object.__setattr__(self, "accept", tuple(name for name in DOUBTS if name in accepted))
        study = self._study()
        for name in "classes", "population", "prevalence":  # copies, likewise
            if name != "prevalence" or hasattr(self.prevalence, "items"):
                object.__setattr__(self, name, getattr(study, name))

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> "Requirements":
        """Read a TOML file with the parameters as keys, and `at_least` and `at_most` as tables."""
        try:
            return cls(**read_toml(path, [item.name for item in fields(cls)]))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    @property
    def _limits(self) -> tuple[tuple[Metric, float], ...]:
        return read_limits(self.at_least, self.at_most, self.y_range)

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """The metric of each requirement, as :func:`rows_to_label` takes them."""
        return tuple(metric for metric, _ in self._limits)

    def _study(self) -> Study:
        declared = {name: getattr(self, name) for name in Study.DECLARED}
        return Study(metrics=self.metrics, **declared)

    def check(
        self, model: Any, X: Any, y: Any, *, check_overlap: bool = True, **columns: Any
    ) -> Verdict:
        """Test a fitted model once. To look again as labels come in, use :meth:`start`.

        Parameters
        ----------
        model, X, y, check_overlap
            As for :func:`certify_metrics`.
        **columns
            Its ``by``, ``groups``, ``sample_weight``, ``strata``, ``incumbent``, ``judge`` and
            ``scores``.
        """
        from ..observe import observe

        _refuse_others(columns, *(c for c in COLUMNS if c not in ("decided", "incumbent_scores")))
        verdict = self._decide(observe(self._study(), model, X, y, strict=check_overlap, **columns))
        warn_of(verdict._limitations)
        return verdict

    def check_predictions(self, y: Any, predicted: Any, **columns: Any) -> Verdict:
        """Test any system once, from its answers.

        Parameters
        ----------
        y, predicted
            As for :func:`certify_predictions`.
        **columns
            Its ``by``, ``groups``, ``sample_weight``, ``strata``, ``incumbent``,
            ``incumbent_scores``, ``judge``, ``scores`` and ``decided``.
        """
        _refuse_others(columns, *COLUMNS)
        answers = read(self._study(), gather({"y": y, "predicted": predicted, **columns}))
        verdict = self._decide(answers)
        warn_of(verdict._limitations)
        return verdict

    def _decide(self, answers: Answers) -> Verdict:
        if answers.sample.subgroups and "by" not in answers.study.columns:
            answers.caveats.append(_BY_UNUSED)
        issuer = Issuer(answers, Terms.of(self.delta, self.n_candidates, self.mean_bound))
        require_coverage(issuer.metrics)
        shares, findings = shares_of_delta(issuer.metrics, answers.origin.sampler is not None), []
        for metric, (_, limit), share in zip(issuer.metrics, self._limits, shares, strict=True):
            risk_limit(metric, limit)  # a regressor's range is known only now
            findings.append((issuer.one(metric, share=share), limit, len(answers.sample)))
        return Verdict._of(findings, self)

    def plan(
        self, assumed: Mapping[Any, float], power: float = 0.8, *, prevalence: float | None = None
    ) -> int:
        """How many rows to label, for a check to pass with probability `power`.

        It serves rates such as error, recall, precision and F1, on independent rows. For one
        requirement it is exact. For several, it adds their chances of not passing, which is safe.

        Parameters
        ----------
        assumed : dict
            The true value of each metric. Precision and "npv" also need a "selection_rate", or a
            "recall" and `prevalence`. For a model that abstains, add its "coverage".
        power : float, default=0.8
            The probability of a pass, if the assumed values are true.
        prevalence : float, default=None
            The positive class's share of the test rows, for recall, specificity and F1.

        Returns
        -------
        int
            The power is reached with this many rows, and with any more.

        Examples
        --------
        >>> Requirements(at_most={"error": 0.1}).plan({"error": 0.05})
        203
        """
        if circumstances := self._study().circumstances:
            raise ValueError(
                f"A plan is for plain rates on a random sample, and not for {circumstances[0]}. "
                "Check a small pilot sample: the verdict says about how many more rows it needs."
            )
        delta = self.delta / (self.n_candidates or 1)
        return planned_rows(self._limits, assumed, prevalence, power, delta)

    def start(self, model: Any = None) -> SequentialTest:
        """Begin a test that takes labelled batches, and may be read after each.

        It serves metrics that are a mean over rows. Stop when ``outcome_`` is "pass" or "fail".

        Parameters
        ----------
        model : fitted estimator or callable, default=None
            The model whose predictions will come. The verdict then holds its fingerprint, and
            takes its classes and count of candidates. It is not run, and its rows are not checked.

        Examples
        --------
        >>> test = Requirements(at_most={"error": 0.1}).start()
        >>> test.update([0, 1] * 10, [0, 1] * 10).outcome_
        'undecided'
        >>> test.update([1, 0] * 20, [1, 0] * 20).outcome_
        'pass'
        """
        study, n_candidates, record = self._study(), 1, dict[str, Any]()
        refuse(study.metrics, BATCHES, *study.circumstances)
        if model is not None:
            from ..observe import before_any_rows

            study, n_candidates, record = before_any_rows(model, study)
        kept: Any = {item.name: getattr(self, item.name, None) for item in fields(Settings)}
        kept |= {"classes": study.classes, "n_candidates": self.n_candidates or n_candidates}
        return SequentialTest(self._limits, Settings(**kept | {"model_record": record}))


def _refuse_others(columns: Mapping[str, Any], *known: str) -> None:
    if others := [name for name in columns if name not in known]:
        raise TypeError(
            f"A check takes no {others[0]}=, only {', '.join(known)}. Terms such as delta and "
            "pos_label are fixed beforehand: give them to Requirements."
        )
