"""Exact bounds beside the usual approximations, by simulation at a delta of 0.05.

    python -m examples.benchmarks.exact [gaps] [classes] [auc] [bootstrap]

A margin is the distance from the observed value to a one-sided bound, and a ratio is one of mean
margins on the same samples. The figures are in docs/benchmarks.md. It calls the bounds behind
the metrics directly.
"""

from __future__ import annotations

import argparse
import math
from bisect import bisect
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from fairlearn.metrics import MetricFrame, selection_rate
from scipy import stats

from pacbayes_sklearn._evidence.ranking import Ranking
from pacbayes_sklearn.bounds import _auc, binomial_bound, two_rate_bound
from pacbayes_sklearn.bounds._rates import largest_gap_bound, weighted_mean_bound

DELTA = 0.05
LOG_DELTA, Z = math.log(DELTA), stats.norm.isf(DELTA)
Row = dict[str, str]


def compare(trials: Any, truth: float) -> Row:
    """Each trial is the observed value, our upper bound, and the other method's."""
    seen, ours, other = np.transpose(trials)
    return {
        "margin ÷ theirs": f"{np.mean(ours - seen) / np.mean(other - seen):.2f}",
        "ours fails": f"{np.mean(ours < truth):.1%}",
        "theirs fails": f"{np.mean(other < truth):.1%}",
        "samples": str(len(seen)),
    }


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


def classes(scale: float) -> Iterator[Row]:
    """The balanced error of ten classes beside the mean of their own bounds."""
    for name, n in ("100", np.full(10, 100)), ("20 to 500", np.geomspace(20, 500, 10).astype(int)):
        trials = [
            (
                np.mean(k / n),
                weighted_mean_bound(k, n, np.full(10, 0.1), LOG_DELTA),
                binomial_bound(k, n_samples=n, delta=DELTA / 10).mean(),
            )
            for k in np.random.default_rng(0).binomial(n, 0.05, (math.ceil(200 * scale), 10))
        ]
        yield {"case": f"ten classes of {name} rows, error 0.05", **compare(trials, 0.05)}


def delong(positives: Any, negatives: Any) -> float:
    """DeLong's upper limit on the share of misordered pairs."""
    ranks, m, n = stats.rankdata(np.r_[positives, negatives]), len(positives), len(negatives)
    below = (ranks[:m] - stats.rankdata(positives)) / n
    above = (ranks[m:] - stats.rankdata(negatives)) / m
    return above.mean() + Z * math.sqrt(below.var(ddof=1) / m + above.var(ddof=1) / n)


def auc(scale: float) -> Iterator[Row]:
    """The AUC beside DeLong's interval. Each class's scores are normal."""
    sizes = (100, 100), (100, 400), (1000, 1000), (500, 2000)
    for truth, (m, n) in [*((a, size) for a in (0.8, 0.9) for size in sizes), (0.97, (40, 400))]:
        rng, trials = np.random.default_rng(0), []
        for _ in range(math.ceil(400 * scale)):
            scores = rng.normal(math.sqrt(2) * stats.norm.ppf(truth), size=m), rng.normal(size=n)
            own = Ranking.of(_auc.summarise(*scores), method="gaffke_blocks", n_samples=m + n)
            trials.append((own.observed(), own.bound_at(LOG_DELTA), delong(*scores)))
        yield {"case": f"AUC {truth} on {m} and {n} rows", **compare(trials, 1 - truth)}


def bootstrap(scale: float) -> Iterator[Row]:
    """The gap between two subgroups' selection rates beside fairlearn's bootstrap."""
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
    suites = {suite.__name__: suite for suite in (gaps, classes, auc, bootstrap)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(suites), help="by default, all")
    parser.add_argument("--quick", action="store_true", help="a tiny run, as a smoke test")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(suites):
        parser.error(f"unknown suites {sorted(unknown)}; choose among {list(suites)}")
    for name in args.suites:
        rows = list(suites[name](0.002 if args.quick else 1))
        print(f"\n{suites[name].__doc__}\n")
        for line in rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows):
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
