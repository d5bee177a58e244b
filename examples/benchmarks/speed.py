"""Speed beside a reference in the same run: searches, prediction, and growth with the rows."""

from __future__ import annotations

import multiprocessing
import resource
import sys
import time
import timeit
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from examples import runs
from examples.benchmarks.cases import load, scaler, shuffle, take
from examples.real_data import subsets
from pacbayes_sklearn import (
    CertificateSearch,
    CertifiedClassifier,
    ERMTestBoundClassifier,
    SelfCertifiedMLPClassifier,
)

OURS = {
    "self-certified": SelfCertifiedMLPClassifier,
    "stochastic": partial(SelfCertifiedMLPClassifier, predictor="stochastic"),
    "fast": partial(ERMTestBoundClassifier, effort="fast"),
}
PARTS = "one row", "bulk", "wrapping", "search", "thorough", "growth"
WITH_CATEGORIES = "adult", "telco_churn"
LARGE = "spambase", "mammography", "har", "telco_churn"  # enough for "thorough" to differ


def fastest(call: Callable[[], Any], repeats: int) -> float:
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=repeats))


def synthetic(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 50))
    return X, X[:, 0] * X[:, 1] + X[:, 2:10].sum(axis=1) / 2 + rng.normal(0, 0.3, n_rows) > 0


def search(table: str, device: str) -> float:
    """A search over eight prior scales ÷ one fit."""
    X, y = subsets(*load(table), seed=0)[:2]
    model = SelfCertifiedMLPClassifier(random_state=0, device=device)
    searcher = CertificateSearch(model, {"prior_scale": list(np.geomspace(1e-4, 0.03, 8))})
    return fastest(lambda: searcher.fit(X, y), 2) / fastest(lambda: model.fit(X, y), 2)


def one_row(method: str, table: str, device: str) -> float:
    """Our predict, preprocessing included, ÷ a bare MLPClassifier's, summed over 100 rows."""
    X, y, new, _ = subsets(*load(table), seed=0)
    model = OURS[method](random_state=0, device=device).fit(X, y)
    peer = MLPClassifier((100, 100), max_iter=5, random_state=0).fit(X, y)
    ours, theirs = np.sum(
        [[fastest(partial(m.predict, row[None]), 5) for m in (model, peer)] for row in new[:100]], 0
    )
    return ours / theirs


def in_bulk(table: str, n_rows: int, device: str) -> dict[str, float]:
    """The default's time ÷ that of extra trees from the same rows. Both include preprocessing."""
    X, y, new, _ = subsets(*load(table), seed=0)
    model = ERMTestBoundClassifier(random_state=0, device=device).fit(X, y)
    training = np.setdiff1d(np.arange(len(y)), model.certification_indices_)
    peer = make_pipeline(scaler(X), ExtraTreesClassifier(random_state=0))
    peer.fit(take(X, training), y[training])
    rows = take(new, np.arange(n_rows) % len(new))
    return {
        name: fastest(partial(getattr(model, name), rows), 2)
        / fastest(partial(getattr(peer, name), rows), 2)
        for name in ("predict", "predict_proba")
    }


def wrapping(n_rows: int) -> float:
    """`CertifiedClassifier`'s fit ÷ that of the quick estimator inside it, as medians of nine."""
    X, y = make_classification(n_rows, 30, random_state=0)
    models = CertifiedClassifier(LogisticRegression(), random_state=0), LogisticRegression()
    seconds = [[fastest(partial(model.fit, X, y), 1) for model in models] for _ in range(9)]
    return float(np.divide(*np.median(seconds, axis=0)))


def thorough(table: str, device: str) -> dict[str, float]:
    """``effort="thorough"`` ÷ the default: the time to fit, and the error on other rows."""
    every, labels = load(table)
    order, n_rows = shuffle(labels, "full", seed=0)
    X, y, results = take(every, order[:n_rows]), labels[order[:n_rows]], []
    for effort in ("thorough", "auto"):
        model = ERMTestBoundClassifier(effort=effort, random_state=0, device=device)
        seconds = fastest(partial(model.fit, X, y), 1)
        unseen = np.r_[order[model.certification_indices_], order[n_rows:]]
        results.append([seconds, 1 - model.score(take(every, unseen), labels[unseen])])
    return dict(zip(("time", "error"), np.divide(*results), strict=True))


def _fit_alone(method: str, n_rows: int, device: str, threads: int) -> tuple[float, float]:
    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    threadpool_limits(threads)
    X, y = synthetic(n_rows)
    model = OURS[method](random_state=0, device=device).fit(X[:100], y[:100])  # loads torch's parts
    seconds = fastest(lambda: model.fit(X, y), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def growth(method: str, n_rows: int, device: str, threads: int) -> tuple[float, float]:
    """Time at `n_rows` ÷ time at a tenth; the whole process's peak ÷ (3 × data + 500 MB)."""
    context = multiprocessing.get_context("forkserver")  # a child must not inherit our peak
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        (small, _), (large, peak) = (
            pool.submit(_fit_alone, method, n, device, threads).result()
            for n in (n_rows // 10, n_rows)
        )
    return large / small, peak / (3 * n_rows * 50 * 8 / 1e6 + 500)


def cases(tables: list[str], device: str, threads: int, quick: bool) -> list[dict[str, Any]]:
    table = "breast_cancer" if quick else "spambase"
    parts = [
        *(("one row", table, method) for method in (["fast"] if quick else OURS)),
        *(("bulk", name, None) for name in tables),
        ("search", table, None),
        ("wrapping", None, None),
        *(("thorough", name, None) for name in tables if name in LARGE),
        *(("growth", None, method) for method in ([] if quick else ["self-certified", "fast"])),
    ]
    shared = {"device": device, "threads": threads, "n_rows": 100 if quick else 20_000}
    return [
        {"part": part, "table": name, "method": method, **shared} for part, name, method in parts
    ]


def one_case(
    part: str, table: str, method: str, device: str, threads: int, n_rows: int
) -> list[dict[str, Any]]:
    if part == "one row":
        results = {f"predict on one row ÷ MLPClassifier: {method}": one_row(method, table, device)}
    elif part == "bulk":
        ratios = in_bulk(table, n_rows, device).items()
        results = {f"{name} on {n_rows:,} rows ÷ extra trees: {table}": r for name, r in ratios}
    elif part == "search":
        results = {"search over 8 prior scales ÷ one fit": search(table, device)}
    elif part == "wrapping":
        name = f"wrapping LogisticRegression on {5 * n_rows:,} × 30 ÷ the plain fit"
        results = {name: wrapping(5 * n_rows)}
    elif part == "thorough":
        ratios = thorough(table, device).items()
        results = {f"{name}, thorough ÷ default: {table}": r for name, r in ratios}
    else:
        longer, memory = growth(method, 50 * n_rows, device, threads)
        results = {f"time at 10× the rows: {method}": longer}
        results[f"peak memory ÷ (3 × data + 500 MB): {method}"] = memory
    return [{"ratio": name, "measured": value} for name, value in results.items()]


def report(results: pd.DataFrame) -> str:
    """Every ratio, and the geometric mean of `predict`'s on the tables that hold only numbers."""
    is_numeric = (results["part"] == "bulk") & ~results["table"].isin(WITH_CATEGORIES)
    ratios = results["measured"][is_numeric & results["ratio"].str.startswith("predict on")]
    mean = f"\n\npredict ÷ extra trees, on numeric tables: {stats.gmean(ratios):.2f}"
    return runs.markdown(results[["ratio", "measured"]]) + (mean if len(ratios) else "")
