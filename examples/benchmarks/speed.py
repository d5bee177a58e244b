"""Speed beside a reference in the same run: searches, prediction, growth with rows, a GPU."""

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
import torch
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from examples.benchmarks.cases import load
from examples.real_data import load_images, subsets
from pacbayes_sklearn import CertificateSearch, ERMTestBoundClassifier, SelfCertifiedMLPClassifier

OURS = {
    "self-certified": SelfCertifiedMLPClassifier,
    "stochastic": partial(SelfCertifiedMLPClassifier, predictor="stochastic"),
    "fast": partial(ERMTestBoundClassifier, effort="fast"),
}


def fastest(call: Callable[[], Any], repeats: int, clock: Any = time.process_time) -> float:
    return min(timeit.repeat(call, timer=clock, number=1, repeat=repeats))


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


def predict(method: str, table: str, n_rows: int, device: str) -> list[float]:
    """Our predict, preprocessing included, ÷ a bare MLPClassifier's: on one row, and on many."""
    X, y = subsets(*load(table), seed=0)[:2]
    model = OURS[method](random_state=0, device=device).fit(X, y)
    peer = MLPClassifier((100, 100), max_iter=5, random_state=0).fit(X, y)
    return [
        fastest(partial(model.predict, rows), repeats)
        / fastest(partial(peer.predict, rows), repeats)
        for rows, repeats in [(X[:1], 300), (X[np.arange(n_rows) % len(X)], 3)]
    ]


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


def gpu(device: str) -> float:
    """MNIST's fit on all CPU cores ÷ on the GPU."""
    X, y = load_images("mnist")[:2]
    X = X.reshape(len(X), -1)
    model = SelfCertifiedMLPClassifier((600, 600, 600), predictor="stochastic", random_state=0)
    before = torch.get_num_threads()
    torch.set_num_threads(multiprocessing.cpu_count())
    on_cpu = fastest(lambda: model.set_params(device="cpu").fit(X, y), 1, time.perf_counter)
    on_gpu = fastest(lambda: model.set_params(device=device).fit(X, y), 2, time.perf_counter)
    torch.set_num_threads(before)
    return on_cpu / on_gpu


def ratios(device: str, threads: int, quick: bool) -> list[dict[str, Any]]:
    table, n_rows = ("breast_cancer", 100) if quick else ("spambase", 100_000)
    results = {"search over 8 prior scales ÷ one fit": search(table, device)}
    for method in ["fast"] if quick else OURS:
        one, many = predict(method, table, n_rows // 5, device)
        results[f"predict on one row ÷ MLPClassifier: {method}"] = one
        results[f"predict on {n_rows // 5:,} rows ÷ MLPClassifier: {method}"] = many
    for method in [] if quick else ["self-certified", "fast"]:
        longer, memory = growth(method, 10 * n_rows, device, threads)
        results[f"time at 10× the rows: {method}"] = longer
        results[f"peak memory ÷ (3 × data + 500 MB): {method}"] = memory
    if device != "cpu" and not quick:
        results["time on MNIST: CPU ÷ GPU"] = gpu(device)
    return [{"ratio": name, "measured": value} for name, value in results.items()]
