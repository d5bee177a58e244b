"""One case of the benchmark: every method on the same rows."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from examples.benchmarks import published
from examples.benchmarks.measure import measured
from examples.real_data import load_table, subsets
from pacbayes_sklearn import ERMTestBoundClassifier, SelfCertifiedMLPClassifier

DELTA = 0.035
LAYERS = SelfCertifiedMLPClassifier().hidden_layer_sizes
OURS = {
    "self-certified": SelfCertifiedMLPClassifier,
    "stochastic": lambda **settings: SelfCertifiedMLPClassifier(predictor="stochastic", **settings),
    "ERM": ERMTestBoundClassifier,
}
load = cache(load_table)


def scaler(X: Any) -> Any:
    if not isinstance(X, pd.DataFrame):
        return StandardScaler()
    return make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )


def by_hand(classifier: Any, holdout: float, data: tuple[Any, ...]) -> dict[str, float]:
    X, y, X_test, y_test = data
    cut = len(y) - round(holdout * len(y))
    with measured() as cost:
        model = make_pipeline(scaler(X), classifier).fit(X[:cut], y[:cut])
        k, n = int(np.sum(model.predict(X[cut:]) != y[cut:])), len(y) - cut
        certificate = float(stats.beta.isf(DELTA, k + 1, n - k)) if k < n else 1.0
    return {"certificate": certificate, "test error": 1 - model.score(X_test, y_test), **cost}


def ours(model: Any, data: tuple[Any, ...]) -> dict[str, Any]:
    X, y, X_test, y_test = data
    with measured() as cost:
        certificate = model.fit(X, y).certificate_
    return {
        "certificate": certificate.risk_bound,
        "test error": 1 - model.score(X_test, y_test),
        "KL": certificate.kl,
        "Monte Carlo share": certificate._breakdown()["Monte Carlo"] / certificate.risk_bound,
        **cost,
    }


def one_case(table: str, size: Any, seed: int, device: str, threads: int, quick: bool) -> list[Any]:
    X, y = load(table)
    data = subsets(X, y, seed, None if size == "full" else size)
    while len(np.unique(data[1])) < 2:  # a small sample can miss a rare class altogether
        seed += 1000
        data = subsets(X, y, seed, size)
    results = {
        name: ours(make(delta=DELTA, random_state=seed, device=device), data)
        for name, make in OURS.items()
    }
    with measured() as cost:
        peer = published.run(scaler(X), data, seed, device, quick)
    results["published"] = {**cost, **peer}
    for holdout in (0.3, 0.5):
        mlp = MLPClassifier(LAYERS, random_state=seed, max_iter=5 if quick else 200)
        trees = HistGradientBoostingClassifier(random_state=seed, max_iter=5 if quick else 100)
        results[f"by hand {holdout}"] = by_hand(mlp, holdout, data)
        results[f"boosting {holdout}"] = by_hand(trees, holdout, data)
    return [{"method": name, **result} for name, result in results.items()]
