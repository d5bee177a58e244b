"""Whether cost follows a table's size: many levels, an ID column, many classes, sparse rows.

    python -m examples.benchmarks.sizes

Each figure is a ratio to a plainer case in the same run. Times are CPU times. The model is
a single network, which is what the default falls back on for the largest of these tables.
"""

from __future__ import annotations

import pickle
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from examples import runs
from examples.benchmarks.measure import measured
from pacbayes_sklearn import ERMTestBoundClassifier

Ratio = tuple[str, float, float]


def fit(X: Any, y: Any, **settings: Any) -> ERMTestBoundClassifier:
    return ERMTestBoundClassifier(random_state=0, device="cpu", **settings).fit(X, y)


def seconds(call: Callable[[], Any], number: int = 1, repeat: int = 1) -> float:
    return min(timeit.repeat(call, timer=time.process_time, number=number, repeat=repeat)) / number


def cost(X: Any, y: Any, **settings: Any) -> tuple[float, float]:
    """A fit's seconds, and its peak rise in MB (at least 1, the resolution of the measure)."""
    with measured() as result:
        spent = seconds(lambda: fit(X, y, **settings))
    return spent, max(result["peak MB"], 1)


def many_levels(n_rows: int, **settings: Any) -> Iterator[Ratio]:
    codes = np.random.default_rng(0).integers(60, size=(n_rows, 30))
    y = (codes[:, 0] < 30) ^ (codes[:, 1] < 6)
    many, few = (
        cost(pd.DataFrame(codes * levels // 60).astype("category"), y, **settings)[1]
        for levels in (60, 2)
    )
    yield f"peak MB of fit, {n_rows:,} rows × 30 categories: 60 levels ÷ 2 levels", many, few


def id_column(n_rows: int, **settings: Any) -> Iterator[Ratio]:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 5))).add_prefix("x")

    def one_row(n_values: int) -> tuple[float, int]:
        table = X.assign(id=[f"C{i % n_values}" for i in range(n_rows)])
        model, row = fit(table, X.x0 > 0, **settings), table[-1:]
        return 1000 * seconds(lambda: model.predict(row), 20, 5), len(pickle.dumps(model))

    (slow, large), (quick, small) = one_row(n_rows), one_row(10)
    yield f"ms to predict one row: {n_rows:,} IDs ÷ 10 IDs", slow, quick
    yield f"MB of the pickle: {n_rows:,} IDs ÷ 10 IDs", large / 1e6, small / 1e6


def many_classes(n_classes: int, **settings: Any) -> Iterator[Ratio]:
    def size(count: int) -> float:
        y = np.arange(10 * count) % count
        model = fit(np.random.default_rng(0).normal(size=(len(y), 5)), y, **settings)
        return len(model.certify_per_class().balanced.to_json()) / 1e6

    name = f"MB of per-class JSON: {n_classes:,} classes ÷ {n_classes // 10}"
    yield name, size(n_classes), size(n_classes // 10)


def wide_and_sparse(n_rows: int, width: int, **settings: Any) -> Iterator[Ratio]:
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n_rows)
    wide, narrow = (
        cost(sparse.random(n_rows, columns, 50 / columns, "csr", rng=rng), y, **settings)
        for columns in (width, width // 100)
    )
    table = f"{50 * n_rows:,} sparse entries: {width:,} columns ÷ {width // 100:,}"
    yield f"seconds to fit {table}", wide[0], narrow[0]
    yield f"peak MB of fit, {table}", wide[1], narrow[1]


def recognising_rows(n_rows: int, **settings: Any) -> Iterator[Ratio]:
    X = np.random.default_rng(0).normal(size=(2 * n_rows, 20))
    y = X[:, 0] > 0
    model, new, labels = fit(X[:n_rows], y[:n_rows], **settings), X[n_rows:], y[n_rows:]
    checked, plain = (
        seconds(lambda: model.certify(new, labels)),
        seconds(lambda: model.score(new, labels)),
    )
    yield (
        f"seconds for {n_rows:,} new rows, after a fit on as many: certify ÷ score",
        checked,
        plain,
    )


def main() -> None:
    quick = runs.begin(runs.options(__doc__)).quick
    warnings.simplefilter("ignore")  # most of these tables are noise
    settings = (
        {"max_iter": 1, "hidden_layer_sizes": (4,)} if quick else {"hidden_layer_sizes": (100, 100)}
    )
    fit(np.eye(20), np.arange(20) % 2, **settings)  # loads every library
    ratios = [
        *many_levels(500 if quick else 50_000, **settings),
        *id_column(500 if quick else 200_000, **settings),
        *many_classes(20 if quick else 1000, **settings),
        *wide_and_sparse(*((100, 5000) if quick else (2000, 100_000)), **settings),
        *recognising_rows(500 if quick else 1_000_000, **settings),
    ]
    table = pd.DataFrame(ratios, columns=["Case ÷ reference", "Case", "Reference"])
    print(runs.markdown(table.assign(Ratio=table["Case"] / table["Reference"])))


if __name__ == "__main__":
    main()
