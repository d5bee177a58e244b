"""How many labels a judge, or stopping when proved, saves at a delta of 0.05.

    python -m examples.benchmarks.labels

The figures are in docs/benchmarks.md. It calls the bounds behind ``judge=`` and
``Requirements.start`` directly, so that the second table can be exact.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator

import numpy as np
from ppi_py import ppi_mean_ci
from scipy import optimize, stats

from pacbayes_sklearn.bounds import _planning
from pacbayes_sklearn.bounds._rates import judged_bound

DELTA, LIMIT = 0.05, 0.1


def plain_labels_for(margin: float, error: float) -> float:
    """The labels with which the binomial bound lies `margin` above an observed `error`."""
    return optimize.brentq(
        lambda n: stats.beta.isf(DELTA, error * n + 1, (1 - error) * n) - error - margin, 1, 1e7
    )


def judge_row(error: float, n_labels: int, n_rows: int, missed: float, n_runs: int) -> list[str]:
    """The judge misses a share of the errors, and invents as many."""
    rng = np.random.default_rng(0)
    bounds, estimates = np.zeros((n_runs, 2)), np.zeros(n_runs)
    for run in range(n_runs):
        wrong = rng.random(n_rows) < error
        accused = rng.random(n_rows) < np.where(wrong, 1 - missed, missed * error / (1 - error))
        known, stratum = wrong[:n_labels], accused[:n_labels]
        counts = np.array([known[stratum].sum(), known[~stratum].sum()])
        sizes = np.array([stratum.sum(), (~stratum).sum()])
        estimates[run] = np.array([accused.mean(), 1 - accused.mean()]) @ (counts / sizes)
        # Two-sided at twice delta, since version 0.2.3 drops alternative= when it tunes its weight.
        ppi = ppi_mean_ci(1.0 * known, 1.0 * stratum, 1.0 * accused[n_labels:], alpha=2 * DELTA)
        ours = judged_bound(accused.sum(), n_rows, counts, sizes, math.log(DELTA))
        bounds[run] = ours, ppi[1].item()
    margins = bounds.mean(axis=0) - estimates.mean()  # the estimate is unbiased, and cancels noise
    return [
        f"{plain_labels_for(margin, error) / n_labels:.2f} ({failures:.1%})"
        for margin, failures in zip(margins, (bounds < error).mean(axis=0), strict=True)
    ]


def chances_of_passing(error: float, batch: int) -> Iterator[float]:
    """The exact chance that the sequential test first passes at each batch."""
    step = stats.binom.pmf(np.arange(batch + 1), batch, error)
    running, errors, n = np.ones(1), 0, 0  # running[0] is the chance of `errors` so far
    while n < 20_000 and running.sum() > 1e-9:
        running, n, passed = np.convolve(running, step), n + batch, 0.0
        while _planning.is_proved(
            _planning.log_growth(LIMIT - np.array([1, 0]), [errors, n - errors], LIMIT),
            math.log(DELTA),
        ):
            running, errors, passed = running[1:], errors + 1, passed + running[0]
        yield passed


def fixed_plan(error: float) -> int:
    """The fewest labels with which the binomial bound passes nine times in ten."""
    n = np.arange(1, 5000)
    return int(n[stats.binom.cdf(stats.binom.ppf(DELTA, n, LIMIT) - 1, n, error) >= 0.9][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=500)
    n_runs = parser.parse_args().runs
    print("Plain labels that one is worth (and how often the bound is false)\n")
    print("| error | labels | the judge misses | judge= | ppi-python |\n" + "|---" * 5 + "|")
    for error, n_labels, n_rows in (0.1, 200, 5000), (0.3, 200, 5000), (0.1, 500, 50_000):
        for judge, missed in ("a tenth", 0.1), ("useless", 1 - error):
            cells = " | ".join(judge_row(error, n_labels, n_rows, missed, n_runs))
            print(f"| {error} | {n_labels} of {n_rows:,} | {judge} | {cells} |", flush=True)
    print(f"\nMean labels to prove an error below {LIMIT}\n")
    print("| true error | fixed plan | one at a time | batches of 20 |\n" + "|---" * 4 + "|")
    for error in 0.02, 0.04, 0.05, 0.07:
        means = [
            sum(i * batch * chance for i, chance in enumerate(chances_of_passing(error, batch), 1))
            for batch in (1, 20)
        ]
        cells = " | ".join(f"{mean:.0f} ({mean / fixed_plan(error):.2f})" for mean in means)
        print(f"| {error} | {fixed_plan(error)} | {cells} |")
    print(f"\nFalse passes at the limit, in 20,000 looks: {sum(chances_of_passing(LIMIT, 1)):.1%}")


if __name__ == "__main__":
    main()
