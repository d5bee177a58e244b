"""A certificate in words."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from .._evidence.base import Evidence
from ..metrics._base import Metric
from ..metrics._derived import innermost
from .statement import Statement

Facts = list[tuple[str, str]]

WIDTH = 72  # of a summary
_WIDEST_NAME = 20  # a longer one gets a line of its own
_PREDICTORS = {
    "draw": "one network, drawn once from the posterior",
    "stochastic": "a separate draw from the posterior for each row",
    "deterministic": "the fitted model, as it stands",
}
_PAC_BAYES_BOUNDS = {
    "kl": "the PAC-Bayes-kl bound",
    "catoni": "Catoni's PAC-Bayes bound",
    "classic": "McAllester's classic PAC-Bayes bound",
    "quad": "the PAC-Bayes-quadratic bound",
    "lambda": "the PAC-Bayes-lambda bound",
    "recursive": "the recursive PAC-Bayes bound",
}
_NEGLIGIBLE_KL = 0.05  # nats


def ceiling(value: float, rounding: str = ROUND_CEILING) -> Decimal:
    """Round up to four decimals, or to two significant digits if that is finer."""
    exact = Decimal(f"{float(value) + 0.0:.15g}")
    if not exact.is_finite():
        return exact
    last_digit = max(min(-4, exact.adjusted() - 1), exact.adjusted() - 4)
    return exact.quantize(Decimal(1).scaleb(last_digit), rounding)


def percent(bound: float) -> str:
    """A bound as a percentage, rounded up."""
    return f"{ceiling(bound).scaleb(2):f}%"


def limit(c: Statement) -> str:
    """The bound with its direction, rounded to the safe side: "at least 90.00%"."""
    metric = c._metric
    words, rounding = (
        ("at least", ROUND_FLOOR) if metric.higher_is_better else ("at most", ROUND_CEILING)
    )
    shown = ceiling(c.bound, rounding)
    return f"{words} {shown.scaleb(2):f}%" if metric.is_rate else f"{words} {shown:,f}"


def amount(metric: Metric, value: float | None) -> str:
    """An observed value of the metric."""
    return "nothing" if value is None else f"{value:.2%}" if metric.is_rate else f"{value:,.5g}"


def claim(c: Statement) -> str:
    return f"{c._metric.describe()} is {limit(c)}"


def subject(c: Statement) -> str:
    """What `c` bounds, told apart from the other members of its table."""
    return c._metric.describe() + ("" if c.subgroup is None else f" in {c.subgroup!r}")


def clipped_at(c: Statement) -> float | None:
    """The loss at which a regressor's misses are clipped, if they are."""
    metric = innermost(c._metric)
    return metric.loss_range[1] if getattr(metric, "capped", False) else None


def remarks(c: Statement) -> Facts:
    """What the metric has to add, on itself and on its evidence."""
    within = "" if c.subgroup is None else f" in {c.subgroup!r}"
    details = c._metric._details(c.evidence, c.delta_spent)
    return [*c._metric.remarks(c.risk_bound), *((name + within, text) for name, text in details)]


def baseline(c: Statement) -> str:
    """The yardstick for a certificate that has one."""
    metric, risk = c._metric, c.baseline_error or 0.0
    if metric.is_rate:
        return f"always guessing the largest class errs {risk:.2%}"
    return f"the best constant answer has a {metric.describe()} of {amount(metric, risk)}"


def why_void(c: Statement) -> str:
    if c.leaked_steps:
        return f"{', '.join(map(repr, c.leaked_steps))} saw the certification rows"
    return "an assumption is known to be broken (see the caveats)"


def guarantee(c: Statement, what: str) -> str:
    """A sentence that promises `what`, at the confidence and on the terms of `c`."""
    confidence = ((1 - Decimal(repr(c.delta))) * 100).normalize()
    promise = (
        f"ith probability at least {confidence:f}%, {what}, provided that past and future "
        f"{c.unit}s are drawn independently from the same source."
    )
    if c._is_void:
        return f"NOT GUARANTEED, because {why_void(c)}. All that is left is this: w{promise}"
    return f"W{promise}"


def cases(c: Statement) -> str:
    return "a row picked at random from a new group" if c.unit == "group" else "new rows"


def sentence(c: Statement) -> str:
    """The whole guarantee in one sentence."""
    within = "" if c.subgroup is None else f" in subgroup {c.subgroup!r}"
    return guarantee(c, f"this model's true {claim(c)} on {cases(c)}{within}")


def methods(certificates: Iterable[Statement]) -> tuple[str, str]:
    """The row that names each method behind these certificates, and their parts, once."""
    parts = (p for c in certificates for p in (c, *c.parts, *getattr(c.evidence, "members", ())))
    return "Method", ", ".join(dict.fromkeys(map(_method, parts)))


def _method(c: Statement | Evidence) -> str:
    if c.predictor != "deterministic" and c.method in _PAC_BAYES_BOUNDS:
        return _PAC_BAYES_BOUNDS[c.method]
    name = c.method + " (its proof is a 2026 preprint)" * c.method.startswith("gaffke")
    return f"PAC-Bayes by Occam's hammer, on the {name} bound" if c.predictor == "draw" else name


def observed(c: Statement) -> str:
    size = getattr(c.evidence, "stages", [c])[-1].n_samples
    return f"{amount(c._metric, c.observed)} on {size:,} {c.unit}s"


def facts(c: Statement) -> Facts:
    noun = "error" if c.target in ("error", "class_error", "balanced_error") else "value"
    certified = f"at most {ceiling(c.risk_bound):f}" if noun == "error" else limit(c)
    rows = [(f"Certified {noun}", certified), (f"Observed {noun}", observed(c))]
    if c.baseline_error is not None:
        verdict = "beats" if c.risk_bound < c.baseline_error else "does not beat"
        rows.append(("Baseline", f"{baseline(c)}; the certificate {verdict} that"))
    rows += remarks(c)
    rows += [(f"Class {p.label}", f"{limit(p)}; observed {observed(p)}") for p in c.parts]
    if "trained_model" in c.record:
        rows.append(("Model", str(c.record["trained_model"])))
    rows += [("Predictor", f"{c.predictor}: {_PREDICTORS[c.predictor]}"), methods([c])]
    rows += [
        (f"Stage {t}", f"at most {percent(s.risk_bound)}; KL {s.kl:.4g}; {s.n_samples:,} {c.unit}s")
        for t, s in enumerate(getattr(c.evidence, "stages", ()), 1)
    ]
    if c.kl is not None:
        stayed = "; the posterior stayed on its prior, so it learnt next to nothing beyond it"
        rows.append(("KL", f"{c.kl:.4g} nats{stayed * (c.kl < _NEGLIGIBLE_KL)}"))
    if n_trials := getattr(c.evidence, "n_trials", None):
        rows.append(("Monte Carlo", f"{n_trials:,} trials"))
    spent = ", ".join(f"{use.replace('_', ' ')} {v:.3g}" for use, v in c.delta_spent.items())
    rows += [("Candidates", f"{c.n_candidates:,}"), ("Delta", f"{c.delta:g} ({spent})")]
    if c.n_repeated:
        rows.append(
            ("Repeated rows", f"{c.n_repeated:,} bound rows are exact copies of other rows")
        )
    return rows


def _lists(c: Statement) -> list[tuple[str, tuple[str, ...]]]:
    return [pair for pair in (("Caveats", c.caveats), ("Assumptions", c.assumptions)) if pair[1]]


def as_text(headline: str, rows: Facts, c: Statement) -> str:
    """A headline and a table of facts, followed by the caveats and assumptions of `c`."""
    width = max((len(name) for name, _ in rows if len(name) <= _WIDEST_NAME), default=2) + 2

    def fill(text: str, first: str = "", rest: str = "") -> str:
        return textwrap.fill(
            text,
            WIDTH,
            initial_indent=first,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )

    lines, indent = [fill(headline), ""], " " * width
    for name, value in rows:
        own_line = len(name) + 2 > width
        lines += [fill(name)] * own_line
        lines.append(fill(value, indent if own_line else name.ljust(width), indent))
    for title, items in _lists(c):
        lines += ["", f"{title}:"]
        lines += [fill(item, "- ", "  ") for item in items]
    return "\n".join(lines)
