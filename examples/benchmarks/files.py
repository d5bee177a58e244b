"""Time and memory of certifying many predictions, beside pandas and scikit-learn.

    python -m examples.benchmarks.files

Times are CPU seconds on one thread, the least of two runs. The files are written to a temporary
folder, and the largest takes about 450 MB. The figures are in docs/benchmarks.md.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from sklearn.metrics import accuracy_score

from pacbayes_sklearn import certify_predictions

CLASSES = np.array(["billing", "delivery", "fraud", "other", "refund"], dtype=object)
SHAPES = {
    "two columns": ["label", "prediction"],
    "with an ID, a date and a score": ["id", "day", "label", "prediction", "score"],
}
CONTAINERS = {
    "pandas Series": pd.Series,
    "lists": pd.Series.tolist,
    "object arrays": lambda column: column.to_numpy(dtype=object),
    "fixed-width arrays": lambda column: np.array(column.tolist()),
}
PEER = (
    "import sys, pandas, sklearn.metrics; cases = pandas.read_csv(sys.argv[1]); "
    "print(sklearn.metrics.accuracy_score(cases.label, cases.prediction))"
)
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def cases(first: int, n_rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(first)
    true = rng.integers(5, size=n_rows)
    days = pd.date_range("2025-01-01", periods=365).strftime("%Y-%m-%d")
    columns = {
        "id": [f"case{i}" for i in range(first, first + n_rows)],
        "day": days[rng.integers(365, size=n_rows)],
        "label": CLASSES[true],
        "prediction": CLASSES[(true + (rng.random(n_rows) < 0.1)) % 5],
        "score": rng.random(n_rows).round(4),
    }
    return pd.DataFrame(columns)


def write(path: Path, columns: list[str], n_rows: int) -> None:
    step = min(n_rows, 100_000)
    plain = csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        file.write(f"{','.join(columns)}\n".encode())
        for first in range(0, n_rows, step):
            csv.write_csv(pa.table(cases(first, step)[columns]), file, plain)


def process(*arguments: str | Path) -> tuple[float, float]:
    """The CPU seconds and the peak gigabytes of a whole Python process."""
    command, environment = [sys.executable, *arguments], os.environ | ONE_THREAD
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="memory takes ten times more")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()

    def compare(case: str, times: list[tuple[float, float]]) -> None:
        ours, theirs = np.min(times, axis=0)
        print(f"| {case} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} |", flush=True)

    print("| case | ours | peer | ratio |\n| --- | --- | --- | --- |")
    with TemporaryDirectory() as folder:
        path = Path(folder, "cases.csv")
        ours, theirs = ("-m", "pacbayes_sklearn", "certify", path), ("-c", PEER, path)
        for shape, columns in SHAPES.items():
            write(path, columns, args.rows)
            times = [(process(*ours)[0], process(*theirs)[0]) for _ in range(args.repeats)]
            compare(f"`certify`, {args.rows:,} rows, {shape}", times)
            write(path, columns, 10 * args.rows)
            seconds, peak = process(*ours)
            print(f"| the same, {10 * args.rows:,} rows | {seconds:.1f} s, {peak:.2f} GB | | |")

    def seconds_of(function, *columns) -> float:
        return timeit.timeit(lambda: function(*columns), timer=time.process_time, number=1)

    frame = cases(0, args.rows)
    for kind, convert in CONTAINERS.items():
        y, predicted = convert(frame.label), convert(frame.prediction)
        times = [
            (
                seconds_of(certify_predictions, y, predicted),
                seconds_of(accuracy_score, y, predicted),
            )
            for _ in range(args.repeats)
        ]
        compare(f"`certify_predictions`, {args.rows:,} text labels in {kind}", times)


if __name__ == "__main__":
    main()
