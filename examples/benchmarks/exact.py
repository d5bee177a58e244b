"""Exact bounds beside the usual approximations, by simulation at a delta of 0.05.

    python -m examples.benchmarks.exact [gaps] [designs] [classes] [auc] [bootstrap]

A margin is the distance from the observed value to a one-sided bound, and a ratio is one of mean
margins on the same samples. The figures are in docs/benchmarks.md.
"""

from __future__ import annotations

import argparse
import math
import warnings
from bisect import bisect
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import stats

from pacbayes_sklearn import CertificateWarning, certify_predictions
from pacbayes_sklearn.bounds import two_rate_bound
from pacbayes_sklearn.bounds._rates import largest_gap_bound

DELTA = 0.05
LOG_DELTA, Z = math.log(DELTA), stats.norm.isf(DELTA)
Row = dict[str, str]


def compare(trials: Any, truth: float) -> Row:
    """Each trial is the observed value, our upper bound, and the other method's."""
    seen, ours, other = np.transpose(trials)
    return {
        "our margin": f"{np.mean(ours - seen):.4f}",
        "margin ÷ theirs": f"{np.mean(ours - seen) / np.mean(other - seen):.2f}",
        "ours fails": f"{np.mean(ours < truth):.1%}",
        "theirs fails": f"{np.mean(other < truth):.1%}",
        "samples": str(len(seen)),
    }


def certified(y: Any, predicted: Any, metric: str, **options: Any) -> tuple[float, float]:
    """The observed value and our bound, both as losses, so that a recall is 1 minus the recall."""
    certificate = certify_predictions(y, predicted, [metric], delta=DELTA, **options)[metric]
    assert certificate.empirical_risk is not None
    return certificate.empirical_risk, certificate.risk_bound


def chance_of_failing(bound: Any, truth: float, p: Any, n: Any) -> Row:
    """Ours without sampling error, for a bound on two rates that rises with the first count."""
    low, high = stats.binom.interval(1 - 1e-4, n[1], p[1])
    seconds = np.arange(int(low), int(high) + 1)
    n_failing = [
        bisect(range(n[0] + 1), False, key=lambda first: bound((first, second)) >= truth)
        for second in seconds
    ]
    tails = stats.binom.cdf(np.subtract(n_failing, 1), n[0], p[0])
    return {"ours fails, exactly": f"{stats.binom.pmf(seconds, n[1], p[1]) @ tails:.1%}"}


def gaps(scale: float) -> Iterator[Row]:
    """A gap, or a mean, of two rates beside the normal interval."""

    @cache
    def trial(k: tuple[int, int], n: tuple[int, int], w: tuple[float, float]) -> list[float]:
        p = np.divide(k, n)
        normal = p @ w + Z * math.sqrt(np.square(w) @ (p * (1 - p) / n))
        return [p @ w, two_rate_bound(k, n_samples=n, weights=w, delta=DELTA), normal]

    for name, w in ("gap", (1, -1)), ("mean", (0.5, 0.5)):
        for p, n in ((0.1, 0.1), (100, 400)), ((0.3, 0.2), (100, 100)), ((0.2, 0.1), (500, 800)):
            counts = np.random.default_rng(0).binomial(n, p, (math.ceil(1000 * scale), 2))
            trials = [trial(tuple(k), n, w) for k in counts]
            row = {"case": f"{name} of {p} on {n} rows", **compare(trials, np.dot(p, w))}
            if scale == 1:
                bound = partial(two_rate_bound, n_samples=n, weights=w, delta=DELTA)
                row |= chance_of_failing(bound, np.dot(p, w), p, n)
            yield row


def normal_limit(losses: Any, weights: Any, strata: Any) -> float:
    """The usual upper limit on a weighted mean, from the variance within each stratum."""
    mean = np.average(losses, weights=weights)
    terms = weights * (losses - mean) / weights.sum()
    variance = sum(terms[strata == s].var(ddof=1) * np.sum(strata == s) for s in np.unique(strata))
    return mean + Z * math.sqrt(variance)


def designs(scale: float) -> Iterator[Row]:
    """Weighted and stratified samples beside the normal interval."""
    rng, n_samples, trials = np.random.default_rng(0), math.ceil(1000 * scale), []
    exposures, chances, rates = np.array([[0.25, 0.5, 1], [0.3, 0.2, 0.5], [0.2, 0.2, 0.1]])
    for _ in range(n_samples):
        kind, y = rng.choice(3, 2000, p=chances), rng.integers(2, size=2000)
        wrong, weights = rng.random(2000) < rates[kind], exposures[kind]
        ours = certified(y, y ^ wrong, "error", sample_weight=weights, max_weight=1)
        trials.append((*ours, normal_limit(wrong, weights, 0 * kind)))
    truth = np.average(rates, weights=exposures * chances)
    yield {"case": "error, 2,000 rows with exposures", **compare(trials, truth)}

    # Each band of scores has its share of the population and of positives. The first is flagged.
    three, two = ([0.1, 0.2, 0.7], [0.8, 0.15, 0.03]), ([0.1, 0.9], [0.8, 0.05])
    for metric, bands in ("error", three), ("recall", three), ("error", two):
        (shares, positive), trials = np.array(bands), []
        band = np.repeat(np.arange(len(shares)), 300)
        design = {"strata": band, "population": dict(enumerate(shares))}
        for _ in range(n_samples):
            y, flagged = 1 * (rng.random(len(band)) < positive[band]), 1 * (band == 0)
            weights = shares[band] * (y if metric == "recall" else 1)
            ours = certified(y, flagged, metric, **design)
            trials.append((*ours, normal_limit(y != flagged, weights, band)))
        missed, false_alarms = shares[1:] @ positive[1:], shares[0] * (1 - positive[0])
        truth = missed / (shares @ positive) if metric == "recall" else missed + false_alarms
        row = {"case": f"{metric}, {len(shares)} strata of 300 rows", **compare(trials, truth)}
        if len(shares) == 2 and scale == 1:  # it is so near delta that sampling error could mislead
            bound = partial(two_rate_bound, n_samples=(300, 300), weights=shares, delta=DELTA)
            exact = chance_of_failing(bound, truth, (1 - positive[0], positive[1]), (300, 300))
            row["ours fails"] += f" ({exact['ours fails, exactly']} exactly)"
        yield row


def macro_f1(confusions: Any) -> Any:
    """Of confusion matrices, which are the last two axes."""
    right = np.einsum("...ii->...i", confusions)
    return np.mean(2 * right / (confusions.sum(axis=-1) + confusions.sum(axis=-2)), axis=-1)


def classes(scale: float) -> Iterator[Row]:
    """Ten classes: the balanced error beside the normal interval, macro F1 beside the bootstrap."""
    rng, n_samples = np.random.default_rng(0), math.ceil(400 * scale)
    for name, n in ("100", np.full(10, 100)), ("20 to 500", np.geomspace(20, 500, 10).astype(int)):
        y, trials = np.repeat(np.arange(10), n), []
        for wrong in rng.random((n_samples, len(y))) < 0.1:
            ours = certified(y, (y + wrong) % 10, "balanced_error")
            trials.append((*ours, normal_limit(wrong, 1 / n[y], y)))
        yield {"case": f"balanced error of 0.1, classes of {name} rows", **compare(trials, 0.1)}

    chances, trials = np.where(np.eye(10), 0.9, 0.1 / 9).ravel() / 10, []
    for counts in rng.multinomial(1000, chances, n_samples):
        ours = certified(*np.divmod(np.repeat(np.arange(100), counts), 10), "f1_macro")
        resampled = rng.multinomial(1000, counts / 1000, 1000).reshape(-1, 10, 10)
        trials.append((*ours, 1 - np.quantile(macro_f1(resampled), DELTA)))
    yield {"case": "macro F1 of 0.9, classes of about 100 rows", **compare(trials, 0.1)}


def delong(positives: Any, negatives: Any) -> float:
    """DeLong's upper limit on the share of misordered pairs."""
    ranks, m, n = stats.rankdata(np.r_[positives, negatives]), len(positives), len(negatives)
    below = (ranks[:m] - stats.rankdata(positives)) / n
    above = (ranks[m:] - stats.rankdata(negatives)) / m
    return above.mean() + Z * math.sqrt(below.var(ddof=1) / m + above.var(ddof=1) / n)


def auc(scale: float) -> Iterator[Row]:
    """The AUC beside DeLong's interval. Each class's scores are normal."""
    cases = (0.8, 100, 100), (0.9, 100, 400), (0.8, 1000, 1000), (0.9, 50, 5000), (0.97, 40, 400)
    for truth, m, n in cases:
        rng, trials = np.random.default_rng(0), []
        for _ in range(math.ceil(400 * scale)):
            scores = rng.normal(math.sqrt(2) * stats.norm.ppf(truth), size=m), rng.normal(size=n)
            ours = certified(np.repeat([1, 0], [m, n]), None, "roc_auc", scores=np.hstack(scores))
            trials.append((*ours, delong(*scores)))
        yield {"case": f"AUC {truth} on {m} and {n} rows", **compare(trials, 1 - truth)}


def bootstrap(scale: float) -> Iterator[Row]:
    """The gap between two subgroups' selection rates beside fairlearn's bootstrap."""
    from fairlearn.metrics import MetricFrame, selection_rate  # the other suites do without it

    p, n, rng, trials = (0.1, 0.02), (100, 400), np.random.default_rng(0), []
    subgroup = np.repeat([0, 1], n)
    for seed in range(math.ceil(120 * scale)):
        selected = 1 * (rng.random(sum(n)) < np.repeat(p, n))
        frame = MetricFrame(
            metrics=selection_rate,
            y_true=selected,
            y_pred=selected,
            sensitive_features=subgroup,
            n_boot=100,
            ci_quantiles=[1 - DELTA],
            random_state=seed,
        )
        ours = largest_gap_bound(np.bincount(subgroup, selected), n, LOG_DELTA)
        trials.append((frame.difference(), ours, frame.difference_ci()[0]))
    row = {"case": f"largest gap of {p} on {n} rows", **compare(trials, p[0] - p[1])}
    if scale == 1:
        bound = partial(largest_gap_bound, sizes=n, log_delta=LOG_DELTA)
        row |= chance_of_failing(bound, p[0] - p[1], p, n)
    yield row


def main() -> None:
    suites = {suite.__name__: suite for suite in (gaps, designs, classes, auc, bootstrap)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(suites), help="by default, all")
    parser.add_argument("--quick", action="store_true", help="a tiny run, as a smoke test")
    args = parser.parse_args()
    warnings.simplefilter("ignore", CertificateWarning)  # such as that a model shows little skill
    if unknown := set(args.suites) - set(suites):
        parser.error(f"unknown suites {sorted(unknown)}; choose among {list(suites)}")
    for name in args.suites:
        rows = list(suites[name](0.002 if args.quick else 1))
        print(f"\n{suites[name].__doc__}\n")
        for line in rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows):
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
