"""How often a clean sample raises each doubt.

    python -m examples.benchmarks.doubts

A doubt blocks a pass, so it should hardly ever be raised on a random sample. An interrupted run
resumes. The method and the figures are in docs/benchmarks.md.
"""

from __future__ import annotations

import contextlib
import io
import json
import tempfile
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from examples import runs
from examples.benchmarks.cases import load, take
from examples.real_data import local_file
from pacbayes_sklearn import (
    CertifiedClassifier,
    CertifiedRegressor,
    certify_metrics,
    certify_predictions,
)
from pacbayes_sklearn._cli.main import main as command_line
from pacbayes_sklearn._evidence.caveats import DOUBTS as EVERY_DOUBT

DOUBTS = [name for name in EVERY_DOUBT if name != "unknown_challenger"]  # no rows can raise it
TABLES = ("spambase", "mammography", "bioresponse", "har", "adult", "telco_churn")
RANGES = {"concrete": (0, 100), "abalone": (0, 40)}  # of the two regression tables' targets
SIZES = (100, 300, 1000, 3000)
TREE = {"max_depth": 4, "max_features": "sqrt"}


@cache
def table(name: str) -> tuple[Any, np.ndarray]:
    if name not in RANGES:
        return load(name)
    frame = pd.read_csv(local_file(name), header=0 if name == "concrete" else None)
    return frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy(float)


def doubts_in(certificate: str) -> set[str]:
    return {caveat["name"] for caveat in json.loads(certificate)["caveats"]} & set(DOUBTS)


def certified_from_a_file(cases: pd.DataFrame) -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        source, result = Path(folder, "cases.csv"), Path(folder, "certificate.json")
        cases.to_csv(source, index_label="date")
        with contextlib.redirect_stderr(io.StringIO()):
            command_line(["certify", str(source), "--label", "truth", "-o", str(result)])
        return result.read_text()


def one_sample(name: str, seed: int) -> dict[str, bool]:
    """Which doubts a fit raises, or any way of certifying its model on as many other rows."""
    (X, y), rng = table(name), np.random.default_rng(seed)
    size = min(SIZES[seed % len(SIZES)], len(y) // 2)
    old, new = np.split(rng.permutation(len(y))[: 2 * size], 2)
    if min(len(set(y[old])), len(set(y[new]))) < 2:
        return one_sample(name, seed + 1000 * len(SIZES))

    def dated(rows: Any) -> pd.DataFrame:
        """With a random date as the index, so that drift is looked for."""
        days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=size), "D")
        return pd.DataFrame(rows).rename(columns=str).set_index(days)

    X_old, X_new, y_new = take(X, old), take(X, new), y[new]
    if isinstance(X, pd.DataFrame):
        X_old, X_new = dated(X_old), dated(X_new)
    if name in RANGES:
        model: Any = CertifiedRegressor(DecisionTreeRegressor(**TREE), y_range=RANGES[name])
    else:
        model = CertifiedClassifier(DecisionTreeClassifier(**TREE), classes=np.unique(y).tolist())
    model.set_params(random_state=seed).fit(X_old, y[old])
    certificates = [model.certificate_, model.certify(X_new, y_new, check_overlap=False)]
    found: set[str] = set()
    if name not in RANGES:
        predicted = model.predict(X_new)
        judge = np.where(rng.random(size) < 0.1, rng.permutation(y_new), y_new)
        some = np.where(rng.permutation(size) < 0.4 * size, y_new, None)
        days = np.minimum(rng.integers(1, 730, size), 365)  # half are exposed for a whole year
        certificates += [
            certify_metrics(lambda X: model.predict(X), X_new, y_new)["error"],
            certify_predictions(some, predicted, judge=judge)["error"],
            certify_predictions(y_new, predicted, sample_weight=days, max_weight=365)["error"],
        ]
        cases = dated(pd.DataFrame(X_new).iloc[:, :15]).assign(truth=y_new, prediction=predicted)
        found = doubts_in(certified_from_a_file(cases))
    found = found.union(*(doubts_in(certificate.to_json()) for certificate in certificates))
    return {doubt: doubt in found for doubt in DOUBTS}


def main() -> None:
    parser = runs.options(__doc__)
    parser.add_argument("--samples", type=int, default=40, help="of each table")
    args = runs.begin(parser)
    warnings.simplefilter("ignore")  # the doubts are read from the certificates
    names = ["breast_cancer"] if args.quick else [*TABLES, *RANGES]
    seeds = range(1 if args.quick else args.samples)
    cases = [{"name": name, "seed": seed} for seed in seeds for name in names]
    results = runs.resume(args.out / "doubts.json", cases, one_sample)
    counts = results.groupby("name", sort=False)[DOUBTS].sum()
    print(f"In how many of {len(seeds)} samples each doubt was raised:\n")
    print(runs.markdown(counts.reset_index(names="table")))


if __name__ == "__main__":
    main()
