"""A bound together with what it is about, and the check that the two follow from the evidence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

# Importing a proof makes its methods known. The metrics import the others.
from .._evidence import chosen, pac_bayes, rates  # noqa: F401
from .._evidence.base import Evidence, Ledger
from .._evidence.caveats import VOID, Caveat
from .._evidence.frozen import FrozenMap, freeze_fields
from .._portable import Portable, unpacked
from ..exceptions import CertificateVerificationError
from ..metrics._base import Metric
from ..metrics._derived import innermost

_TOLERANCE = 1e-10  # other versions of scipy may differ in the last digits
_SAMPLINGS = "random", "weighted", "stratified", "by_share"


@dataclass(frozen=True, kw_only=True, repr=False)
class Statement(Portable):
    """The data and arithmetic of a `Certificate`, without its wording and its JSON."""

    risk_bound: float
    risk_floor: float | None = None  # the bound from the other side, if it is two-sided
    empirical_risk: float | None
    evidence: Evidence

    # What is bounded.
    target: str = "error"
    label: str | None = None
    settings: Mapping[str, Any] = field(default=FrozenMap())
    subgroup: str | None = None
    unit: str = "row"
    sampling: str = "random"  # "weighted", "stratified", or in stored files "by_share"

    # How sure it is.
    delta: float
    n_candidates: int = 1
    two_sided: bool = False
    joint: bool = True  # whether it shares delta with the others in its table
    statement_share: float = 1.0
    n_classes_sharing: int = 1
    delta_spent: Mapping[str, float] = field(default=FrozenMap())

    # Context.
    baseline_error: float | None = None
    n_repeated: int | None = None
    is_overstated: bool = False  # some losses may be too high, so only the upper bound follows
    leaked_steps: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    limitations: tuple[Caveat, ...] = ()
    record: Mapping[str, Any] = field(default=FrozenMap())

    def __post_init__(self) -> None:
        freeze_fields(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from .._compat.certificates import upgraded_fields

        Statement.__init__(self, **upgraded_fields(unpacked(state)))

    @property
    def method(self) -> str:
        return self.evidence.method

    @property
    def predictor(self) -> str:
        return self.evidence.predictor

    @property
    def n_samples(self) -> int:
        return self.evidence.n_samples

    @property
    def n_errors(self) -> float | None:
        return getattr(self.evidence, "n_errors", None)

    @property
    def kl(self) -> float | None:
        return getattr(self.evidence, "kl", None)

    @property
    def parts(self) -> tuple[Self, ...]:
        return getattr(self.evidence, "parts", ())

    @property
    def stages(self) -> tuple[pac_bayes.Stage, ...]:
        return getattr(self.evidence, "stages", ())

    @property
    def caveats(self) -> tuple[str, ...]:
        return tuple(caveat.text for caveat in self.limitations)

    @property
    def _is_void(self) -> bool:
        return bool(self.leaked_steps) or any(c.kind == VOID for c in self.limitations)

    @property
    def _metric(self) -> Metric:
        return Metric.restore(self.target, self.label, self.settings)

    @property
    def _ledger(self) -> Ledger:
        return Ledger(self.delta, self.n_candidates, self.statement_share, self.n_classes_sharing)

    @property
    def bound(self) -> float:
        """The bound in the metric's own direction: a recall is at least this, a cost at most."""
        return self._metric.from_risk(self.risk_bound)

    @property
    def interval(self) -> tuple[float, float]:
        """The metric's lower and upper limit. Unless it is two-sided, one of them is trivial."""
        metric = self._metric
        floor = metric.loss_range[0] if self.risk_floor is None else self.risk_floor
        best = metric.from_risk(floor)
        return (self.bound, best) if metric.higher_is_better else (best, self.bound)

    @property
    def observed(self) -> float | None:
        """The metric's value on the certification rows; None if none of them counts."""
        risk = self.empirical_risk
        return None if risk is None else self._metric.from_risk(risk)

    def _floor(self, delta: float) -> float:
        """The mean loss is at least this, but for a chance `delta`."""
        is_void = any(caveat.kind == VOID for caveat in self.limitations)
        if self.is_overstated or is_void or not self.n_samples:
            return -math.inf
        if self.two_sided:
            return self._metric._least_risk(self.evidence, delta)
        return self.evidence.floor(delta)

    def _reissued(self, **changes: Any) -> Self:
        """The same evidence on other terms, such as another `delta`. Every bound is made here."""
        draft = replace(self, **changes)
        uses = draft.evidence.uses_of_delta()
        if draft.two_sided:
            uses = {use: share / 2 for use, share in uses.items()} | {"other_side": 0.5}
        spent = draft._ledger.spend(uses)
        evidence, (best, worst) = draft.evidence.completed(spent), draft._metric.loss_range
        draft = replace(draft, evidence=evidence)
        is_bounded = evidence.n_samples and not any(c.kind == VOID for c in draft.limitations)
        bound, floor = evidence.bound(spent) if is_bounded else worst, None
        if draft.two_sided:
            floor = float(min(max(draft._floor(spent["other_side"]), best), bound))
        return replace(
            draft,
            risk_bound=bound,
            risk_floor=floor,
            empirical_risk=evidence.observed() if evidence.n_samples else None,
            delta=float(draft.delta),
            n_candidates=int(draft.n_candidates),
            delta_spent=spent,
        )

    def verify(self) -> bool:
        """Recompute the certificate from its evidence, and return True if it matches.

        This checks the arithmetic, and that the target, label, predictor and evidence fit
        together. It cannot check that the evidence is true, or that the assumptions hold.

        Raises
        ------
        CertificateVerificationError
            If a figure differs, or the evidence is incomplete or impossible.
        """
        for part in self.parts:
            part.verify()
        try:
            expected = self._reissued()
            self._check_fields_agree()
        except (TypeError, ValueError, ArithmeticError) as error:
            raise CertificateVerificationError(f"The evidence is unusable: {error}") from error
        stated, computed = self._figures(), expected._figures()
        lower, upper = self._metric.loss_range
        slack = 0 if (lower, upper) in ((0, 1), (0, math.inf)) else _TOLERANCE * (upper - lower)
        for name in (*computed, *stated):
            if not _close(stated.get(name), computed.get(name), slack * ("risk" in name)):
                raise CertificateVerificationError(
                    f"The certificate gives {name} as {stated.get(name)!r}, but its evidence "
                    f"gives {computed.get(name)!r}. Get a fresh copy from the fitted estimator."
                )
        return True

    def _check_fields_agree(self) -> None:
        metric, record = self._metric, self.record
        metric._check(self.evidence)
        if self.unit not in ("row", "group"):
            raise ValueError(f"unknown unit {self.unit!r}.")
        found = {isinstance(own, rates.Stratified) for own in _leaves(self.evidence)}
        if self.sampling not in _SAMPLINGS or found != {self.sampling == "stratified"}:
            raise ValueError(f"its evidence is not from a {self.sampling!r} sample.")
        classes = record.get("classes", ())
        if self.label is not None and classes and self.label not in classes:
            raise ValueError(f"label {self.label!r} is none of the recorded classes.")
        priced = {label for outcome in getattr(innermost(metric), "costs", ()) for label in outcome}
        if classes and not priced <= set(classes):
            raise ValueError("a cost names a label that is none of the recorded classes.")
        if self.target == "class_error":
            guess = float(self.label != record.get("largest_class"))
            if classes and (self.n_classes_sharing, self.baseline_error) != (len(classes), guess):
                raise ValueError(f"it was not issued for class {self.label!r} among these classes.")
        elif self.n_classes_sharing != 1:
            raise ValueError(f"one class's evidence does not bound the {self.target!r}.")
        whole = metric.counts_every_row and self.subgroup is None and not self.parts
        sizes = record.get("n_bound_units", self.n_samples), record.get("n_labelled")
        if whole and self.sampling != "weighted" and self.n_samples not in sizes:
            raise ValueError(f"the {self.target!r} must count every certification {self.unit}.")
        if self.parts:
            shared = ("delta", "n_candidates", "statement_share", "predictor", "unit", "subgroup")
            labels = tuple(part.label for part in self.parts)
            if labels != (classes or labels) or not all(
                (part.target, part.n_classes_sharing) == ("class_error", len(labels))
                and all(getattr(part, name) == getattr(self, name) for name in shared)
                for part in self.parts
            ):
                raise ValueError("the classes' certificates have another delta or other rows.")

    def _figures(self) -> dict[str, Any]:
        """The derived numbers by name, each after those that it rests on."""
        return {
            **self.evidence.figures(),
            **{f"the delta spent on {use}": value for use, value in self.delta_spent.items()},
            "empirical_risk": self.empirical_risk,
            "risk_bound": self.risk_bound,
            "risk_floor": self.risk_floor,
        }

    def _breakdown(self) -> dict[str, float]:
        """Split the bound into four parts that sum to it, adding one cause of slack at a time."""
        observed, no_kl, exact = self.empirical_risk or 0.0, self.risk_bound, self.risk_bound
        if (pooled := getattr(self.evidence, "pooled", None)) is None and self.parts:
            parts = [part._breakdown() for part in self.parts]
            return {name: sum(part[name] for part in parts) / len(parts) for name in parts[0]}
        if self.n_samples:
            no_kl, exact = (pooled or self.evidence).ideal_bounds(self.delta_spent)
            no_kl = min(no_kl, exact)
        return {
            "observed error": observed,
            "sample size": no_kl - observed,
            "KL": exact - no_kl,
            "Monte Carlo": self.risk_bound - exact,
        }


def _leaves(evidence: Evidence) -> list[Evidence]:
    members = getattr(evidence, "members", ())
    return [leaf for member in members for leaf in _leaves(member)] or [evidence]


def _close(stated: Any, computed: float | None, slack: float) -> bool:
    if computed is None or not isinstance(stated, int | float):
        return stated is None and computed is None
    return math.isclose(stated, computed, rel_tol=_TOLERANCE, abs_tol=slack)
