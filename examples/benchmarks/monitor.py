"""How often CertificateMonitor alarms falsely, and how soon it catches a rise, by simulation.

    python -m examples.benchmarks.monitor

Each week brings 300 rows. In a quiet week the true error equals the certified bound of about
0.1, which is the worst case for false alarms. The figures are in docs/monitoring.md.
"""

from __future__ import annotations

import argparse
import copy
from itertools import count

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from pacbayes_sklearn import Certificate, CertificateMonitor, certify_classifier

ROWS_A_WEEK, WEEKS_A_YEAR = 300, 52
RISES = (1.25, 1.5, 2.0)


def certificate_near_a_tenth() -> Certificate:
    """That of a model which errs on 178 of 2,000 rows."""
    model = DecisionTreeClassifier().fit([[-1], [0]], [0, 1])
    x = np.arange(-1000, 1000)
    return certify_classifier(model, x[:, None], (x >= 178).astype(int))


def live_a_week(monitor: CertificateMonitor, error: float, rng: np.random.Generator) -> bool:
    y = rng.integers(2, size=ROWS_A_WEEK)
    return monitor.update(y, y ^ (rng.random(ROWS_A_WEEK) < error)).alarm_


def weeks_to_alarm(monitor: CertificateMonitor, error: float, rng: np.random.Generator) -> int:
    monitor = copy.copy(monitor)
    return next(week for week in count(1) if live_a_week(monitor, error, rng))


def simulate(
    n_runs: int, years: list[int], rises: tuple[float, ...] = RISES, alpha: float = 0.01
) -> tuple[dict[int, int], dict[tuple[int, float], list[int]]]:
    """The false alarms by each of `years`, and the other runs' delays if the error rises then."""
    certificate, rng = certificate_near_a_tenth(), np.random.default_rng(0)
    bound = certificate.risk_bound
    false_alarms = dict.fromkeys(years, 0)
    delays: dict[tuple[int, float], list[int]] = {(y, rise): [] for y in years for rise in rises}
    for _ in range(n_runs):
        monitor = CertificateMonitor(certificate, alpha=alpha)
        for year in sorted(years):
            while monitor.n_rows_ < year * WEEKS_A_YEAR * ROWS_A_WEEK:
                live_a_week(monitor, bound, rng)
            false_alarms[year] += monitor.alarm_
            for rise in () if monitor.alarm_ else rises:
                delays[year, rise].append(weeks_to_alarm(monitor, rise * bound, rng))
    return false_alarms, delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--years", type=int, nargs="+", default=[0, 1, 10])
    args = parser.parse_args()
    false_alarms, delays = simulate(args.runs, args.years)
    print(f"{certificate_near_a_tenth()}\nWeeks to the alarm: median (90th percentile)\n")
    print("| quiet years | false alarms |", " | ".join(f"rise to {r:g}×" for r in RISES), "|")
    print("|---" * (2 + len(RISES)) + "|")
    for year in args.years:
        weeks = [np.quantile(delays[year, rise], [0.5, 0.9], method="higher") for rise in RISES]
        cells = " | ".join(f"{median} ({late})" for median, late in weeks)
        print(f"| {year} | {false_alarms[year]} of {args.runs} | {cells} |")


if __name__ == "__main__":
    main()
