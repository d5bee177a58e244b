"""A certificate in words."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from .._evidence.base import Evidence
from ..metrics._base import Facts, Metric
from ..metrics._derived import innermost
from .statement import Statement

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


def shown(metric: Metric, value: float, rounding: str) -> str:
    number = ceiling(value, rounding)
    return f"{number.scaleb(2):f}%" if metric.is_rate else f"{number:,f}"


def direction(metric: Metric) -> str:
    return "at least" if metric.higher_is_better else "at most"


def limit(c: Statement) -> str:
    """The bound with its direction, rounded to the safe side: "at least 90.00%"."""
    metric, (low, high) = c._metric, c.interval
    least, most = shown(metric, low, ROUND_FLOOR), shown(metric, high, ROUND_CEILING)
    if c.two_sided:
        return f"between {least} and {most}"
    return f"at least {least}" if metric.higher_is_better else f"at most {most}"


def amount(metric: Metric, value: float | None) -> str:
    """An observed value of the metric."""
    return "nothing" if value is None else f"{value:.2%}" if metric.is_rate else f"{value:,.5g}"


def described(c: Statement) -> str:
    return "weighted " * (c.sampling == "weighted") + c._metric.describe()


def claim(c: Statement) -> str:
    return f"{described(c)} is {limit(c)}"


def subject(c: Statement) -> str:
    """What `c` bounds, told apart from the other members of its table."""
    return described(c) + ("" if c.subgroup is None else f" in {c.subgroup!r}")


def clipped_at(c: Statement) -> float | None:
    """The loss at which a regressor's misses are clipped, if they are."""
    metric = innermost(c._metric)
    return metric.loss_range[1] if getattr(metric, "capped", False) else None


def remarks(c: Statement) -> Facts:
    """What the metric has to add, on itself and on its evidence."""
    within = "" if c.subgroup is None else f" in {c.subgroup!r}"
    rows = [*c._metric.remarks(c.risk_bound), *c._metric._details(c.evidence, c.delta_spent)]
    if c.two_sided and c.is_overstated:
        rows.append(("One-sided", "some answers got the worst loss, so the other end is trivial"))
    common = c._metric.remarks(-math.inf)  # those that are alike in every subgroup
    common = [row for row in common if row in c._metric.remarks(math.inf)]
    return [(name + within * ((name, text) not in common), text) for name, text in rows]


def baseline(c: Statement) -> str:
    """The yardstick for a certificate that has one."""
    metric, risk = c._metric, c.baseline_error or 0.0
    if metric.is_rate:
        return f"always guessing the largest class errs {risk:.2%}"
    value = amount(metric, metric.from_risk(risk))
    return f"the best constant answer has a {metric.describe()} of {value}"


def why_void(certificates: Iterable[Statement]) -> str | None:
    """Why nothing is guaranteed, if that is so of any of them."""
    if (void := next((c for c in certificates if c._is_void), None)) and void.leaked_steps:
        return f"{', '.join(map(repr, void.leaked_steps))} saw the certification rows"
    return "an assumption is known to be broken (see the caveats)" if void else None


def confidence(delta: float) -> str:
    return f"{((1 - Decimal(repr(delta))) * 100).normalize():f}%"


def guarantee(c: Statement, what: str) -> str:
    """A sentence that promises `what`, at the confidence and on the terms of `c`."""
    proviso = f"past and future {c.unit}s are drawn independently from the same source"
    if c.sampling == "stratified":
        proviso = "each stratum was sampled at random, and keeps its declared share"
    promise = f"ith probability at least {confidence(c.delta)}, {what}, provided that {proviso}."
    if c._is_void:
        return f"NOT GUARANTEED, because {why_void([c])}. All that is left is this: w{promise}"
    return f"W{promise}"


def cases(c: Statement) -> str:
    if c.unit == "group":  # stored evidence may weight a group by its share of rows that count
        is_weighted = c.sampling == "by_share" or getattr(c.evidence, "weights", None)
        if is_weighted:
            return "a row picked at random from a new group"
        return "new groups, each counted once"
    return "new rows of the whole population" if c.sampling == "stratified" else "new rows"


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
    value = amount(c._metric, c.observed)
    size = getattr(c.evidence, "stages", [c])[-1].n_samples
    members = getattr(c.evidence, "members", [c.evidence])
    if n_judged := sum(getattr(own, "n_judged", 0) for own in members):
        return f"about {value}, estimated from {size:,} true labels and a judge's {n_judged:,}"
    if c.sampling == "stratified":
        estimate = "no estimate" if c.observed is None else f"about {value}, estimated"
        return f"{estimate} from {size:,} rows in strata"
    return f"{value} on {size:,} {c.unit}s"


def facts(c: Statement) -> Facts:
    is_error = c.target in ("error", "class_error", "balanced_error") and not c.two_sided
    noun = "error" if is_error else "value"
    certified = f"at most {ceiling(c.risk_bound):f}" if is_error else limit(c)
    rows = [(f"Certified {noun}", certified), (f"Observed {noun}", observed(c))]
    if c.baseline_error is not None:
        verdict = "beats" if c.risk_bound < c.baseline_error else "does not beat"
        rows.append(("Baseline", f"{baseline(c)}; the certificate {verdict} that"))
    rows += remarks(c)
    rows += [(f"Class {p.label}", f"{limit(p)}; observed {observed(p)}") for p in c.parts]
    if getattr(c.evidence, "pooled", None):
        rows.append(("Classes", "their bounds hold together, at a delta of their own"))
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
        rows.append(("Repeated rows", f"{c.n_repeated:,} are exact copies of other rows"))
    return rows


def as_text(
    headline: str, rows: Facts, caveats: Sequence[str], assumptions: Sequence[str] = ()
) -> str:
    """A headline and a table of facts, followed by any caveats and assumptions."""
    width = max((len(name) for name, _ in rows if len(name) <= _WIDEST_NAME), default=2) + 2

    def fill(text: str, first: str = "", rest: str = "") -> str:
        wrapper = textwrap.TextWrapper(WIDTH, first, rest, break_long_words=False)
        wrapper.break_on_hyphens = False
        return wrapper.fill(text)

    lines, indent = [fill(headline), ""], " " * width
    for name, value in rows:
        own_line = len(name) + 2 > width
        lines += [fill(name)] * own_line
        lines.append(fill(value, indent if own_line else name.ljust(width), indent))
    for title, items in ("Caveats", caveats), ("Assumptions", assumptions):
        lines += ["", f"{title}:"] if items else []
        lines += [fill(item, "- ", "  ") for item in items]
    return "\n".join(lines)


def full_claim(c: Statement) -> str:
    return f"{subject(c)} is {limit(c)}"


def is_trivial(c: Statement) -> bool:
    """Whether the bound is the worst that the metric can be, and so true of any model."""
    return c.risk_bound >= c._metric.loss_range[1]
