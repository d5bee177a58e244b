"""What a certificate costs in accuracy: the default network beside one that trains on every row."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from examples import runs
from examples.benchmarks.cases import load, shuffle, take
from pacbayes_sklearn import ERMTestBoundClassifier

SIZES = (300, 1200)
SCORED_ROWS = 4000


def one_case(table: str, size: Any, seed: int, device: str) -> dict[str, float]:
    """Both models' errors on rows that neither was given. `fit` must set one row aside."""
    every, labels = load(table)
    order, n_rows = shuffle(labels, size, seed)
    given, others = order[:n_rows], order[n_rows:][:SCORED_ROWS]
    errors = {}
    for name, held_out in ("default", "auto"), ("every row", 1 / n_rows):
        model = ERMTestBoundClassifier(holdout_fraction=held_out, random_state=seed, device=device)
        model.fit(take(every, given), labels[given])
        errors[name] = 1 - model.score(take(every, others), labels[others])
    return errors


def report(results: pd.DataFrame) -> str:
    """Errors are averaged over seeds, and their ratios over tables, geometrically."""
    errors = results.groupby(["table", "size"], sort=False)[["default", "every row"]].mean()
    errors["ratio"] = errors["every row"] / errors["default"]
    overall = np.exp(np.log(errors["ratio"]).groupby("size", sort=False).mean())
    return "\n\n".join(runs.markdown(part.reset_index()) for part in (errors, overall))
