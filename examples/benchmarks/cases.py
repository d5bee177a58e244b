"""What the benchmarks share: the tables, their samples, and the peers' preprocessing."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from examples.real_data import load_table

DELTA = 0.035
TABLES = (
    "spambase",
    "mammography",
    "bioresponse",
    "har",
    "adult",
    "telco_churn",
    "breast_cancer",
    "digits",
)
SIZES = (100, 500, "full")
load = cache(load_table)


def shuffle(y: np.ndarray, size: Any, seed: int) -> tuple[np.ndarray, int]:
    """An order for the rows, and how many come first to be fitted on: at most 80%.

    A small sample that misses a rare class altogether is redrawn.
    """
    order, most = np.random.default_rng(seed).permutation(len(y)), int(0.8 * len(y))
    n_rows = most if size == "full" else min(size, most)
    return (order, n_rows) if len(set(y[order[:n_rows]])) > 1 else shuffle(y, size, seed + 1000)


def take(X: Any, rows: np.ndarray) -> Any:
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]


def scaler(X: Any) -> Any:
    if not isinstance(X, pd.DataFrame):
        return StandardScaler()
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
