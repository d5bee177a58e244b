"""The warnings that go with a certificate."""

import math
from typing import Any

from .._certificate.core import Certificate
from .._certificate.sentences import amount, baseline, claim
from .._certificate.table import members_of
from .._evidence.caveats import warn, warn_of
from ..bounds import required_sample_size
from ..exceptions import VacuousCertificateWarning

_RARE = 0.4  # a baseline error below this means that one class dominates
_ERROR_SCORES = "accuracy", "error", "loss", "certificate_scorer"
_CLASS_WEIGHTS = "class_weight", "class_weights", "auto_class_weights", "scale_pos_weight"


def aims_at_another_metric(estimator: Any) -> bool:
    """Whether it has class weights, or tunes by another score than the accuracy."""
    params = estimator.get_params(deep=False) if hasattr(estimator, "get_params") else {}
    refit = params.get("refit")  # among several scores, it names the one that decides
    scoring = refit if isinstance(refit, str) else params.get("scoring")
    is_error = getattr(scoring, "__name__", scoring) in (None, *_ERROR_SCORES)
    return not is_error or any(params.get(name) is not None for name in _CLASS_WEIGHTS)


def warn_about(certified: Any) -> None:
    """Warn of the caveats of a certificate, a table or per-class certificates, and of a weak one.

    Where a cost is certified, the model is judged by that, and not by its error rate.
    """
    members = members_of(getattr(certified, "balanced", certified))
    warn_of(members[0].limitations)
    c = next((c for c in members if c.target in ("cost", "gain")), members[0])
    if c.baseline_error is not None and c.risk_bound >= c.baseline_error and not c._is_void:
        warn(
            f"The certified {claim(c)}, which is valid, but does not beat a constant answer: "
            f"{baseline(c)}. {_cause(c, c.baseline_error)}",
            VacuousCertificateWarning,
        )


def _cause(c: Certificate, guess: float) -> str:
    """Why a certificate is no better than the loss of the best `guess`, and the cure."""
    observed = c.empirical_risk
    if c.target == "balanced_error" and (observed is None or observed < 0.9 * guess):
        sizes = getattr(c.evidence, "sizes", None) or [part.n_samples for part in c.parts]
        size, label = min(zip(sizes, [*c.record["classes"], "other"], strict=False))
        return (
            f"Class {label!r} has only {size:,} certification {c.unit}s, so its margin is wide. "
            "Collect more of that class."
        )
    if observed is None or observed >= guess:
        return _about_the_model(c, guess)
    largest = max(("sample size", "KL", "Monte Carlo"), key=c._breakdown().__getitem__)
    seen = f"The observed {amount(c._metric, c.observed)} does beat it, but "
    if largest == "KL":
        return f'{seen}the posterior lies far from its prior. Use prior="learned", or more rows.'
    if largest == "Monte Carlo":
        return f"{seen}it was estimated from too few draws. Raise n_mc_draws."
    needed = math.ceil(c.n_samples * ((c.risk_bound - observed) / (guess - observed)) ** 2) + 1
    if c.target in ("error", "accuracy") and guess - observed > 1e-4:  # even with no KL
        delta = c.delta / c.n_candidates
        needed = max(needed, required_sample_size(guess, delta=delta, empirical_risk=observed))
    fewer = ", or fewer candidates" if c.n_candidates > 1 else ""
    margin = (
        f"{seen}the margin on {c.n_samples:,} certification {c.unit}s is wider than that lead. It "
        f"would take about {needed:,} or more{fewer}."
    )
    if guess - observed < 0.1 * abs(guess):
        return f"{margin} So small a lead may be luck. {_about_the_model(c, guess)}"
    return margin


def _about_the_model(c: Certificate, guess: float) -> str:
    if c.target in ("cost", "gain"):
        return "To do better, train with class weights in the ratio of what each mistake costs."
    parameters = c.record.get("parameters", {})
    is_from_scratch = parameters.get("prior") == "random" or c.method == "recursive"
    if is_from_scratch and not parameters.get("class_weight"):
        is_own = parameters.get("objective", "bound") == "bound"
        cures = "a kl_weight below 1" if is_own else 'objective="bound", a smaller kl_weight'
        return (
            "The posterior has learnt too little to get away from its random prior. Try "
            f"{cures}, or another prior_scale."
        )
    if guess < _RARE or c.target == "balanced_error":
        return (
            "If the rarer class is what matters, weight it in training and certify its recall or "
            "a metrics.Cost, or use CertifiedThresholdClassifier. Otherwise, find better features."
        )
    return "The model needs better features, or more training."
