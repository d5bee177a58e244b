"""Thresholds beside MAPIE's, and the margins on bounded means beside Chernoff's.

    python -m examples.benchmarks.metrics

The method is in docs/benchmarks.md.
"""

from __future__ import annotations

import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from examples import runs
from examples.real_data import load_raw, load_table
from pacbayes_sklearn import (
    CertifiedRegressor,
    CertifiedThresholdClassifier,
    bounds,
    certify_difference,
    certify_metrics,
)
from pacbayes_sklearn.metrics import Cost

DELTA, RECALL = 0.05, 0.9
REGRESSIONS = ["concrete", "diabetes"]


def thirds(table: str, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows for training, calibration and test, scaled by the training rows."""
    X, y = load_table(table)
    X = np.nan_to_num(pd.get_dummies(pd.DataFrame(X)).to_numpy(float))
    parts = np.array_split(np.random.default_rng(seed).permutation(len(y)), 3)
    X = StandardScaler().fit(X[parts[0]]).transform(X)
    return [(X[part], np.asarray(y)[part]) for part in parts]


def thresholds(table: str, seed: int) -> list[dict[str, Any]]:
    training, calibration, (X, y) = thirds(table, seed)
    model = HistGradientBoostingClassifier(random_state=seed).fit(*training)
    ours = CertifiedThresholdClassifier(FrozenEstimator(model), target=RECALL, delta=DELTA)
    predictions = {"CertifiedThresholdClassifier": ours.fit(*calibration).predict(X)}
    for name, method in ("default", "bonferroni_holm"), ("fixed sequence", "fixed_sequence"):
        peer = BinaryClassificationController(
            model.predict_proba, "recall", RECALL, 1 - DELTA, fwer_method=method
        ).calibrate(*calibration)
        found = peer.best_predict_param is not None
        predictions[f"MAPIE, {name}"] = peer.predict(X) if found else np.ones_like(y)
    return [
        {
            "method": name,
            "specificity": np.mean(predicted[y == 0] == 0),
            "recall": np.mean(predicted[y == 1] == 1),
            "share of runs that flag every row": float(predicted.all()),
        }
        for name, predicted in predictions.items()
    ]


def over_chernoff(c: Any) -> float:
    """A certificate's margin, over that of Chernoff's bound on the same losses."""
    losses = {name: getattr(c.evidence, name) for name in ("values", "counts", "lower", "upper")}
    older = bounds.chernoff_mean_bound(**losses, delta=c.delta)
    return (c.risk_bound - c.empirical_risk) / (older - c.empirical_risk)


def margins(table: str, seed: int) -> list[dict[str, Any]]:
    if table in REGRESSIONS:
        X, y = load_diabetes(return_X_y=True) if table == "diabetes" else load_raw(table)
        estimator = HistGradientBoostingRegressor()
        found = {
            loss.replace("_", " "): CertifiedRegressor(estimator, loss=loss, random_state=seed)
            .fit(X, y)
            .certificate_
            for loss in ("absolute_error", "squared_error")
        }
    else:
        training, unseen, _ = thirds(table, seed)
        new = HistGradientBoostingClassifier(random_state=seed).fit(*training)
        cost = Cost({(1, 0): 5, (0, 1): 1})
        found = {
            "cost": certify_metrics(new, *unseen, [cost])["cost"],
            "difference": certify_difference(new, LogisticRegression().fit(*training), *unseen),
        }
    return [{"metric": name, "÷ Chernoff": over_chernoff(c)} for name, c in found.items()]


def main() -> None:
    args = runs.begin(runs.options(__doc__))
    warnings.simplefilter("ignore")  # a peer that finds no threshold is a result here
    tables, regressions = ["mammography", "spambase", "telco_churn"], REGRESSIONS
    seeds = range(100, 120)
    if args.quick:
        tables, regressions, seeds = ["breast_cancer"], [], seeds[:1]
    for run, names, key, n_seeds in (
        (thresholds, tables, "method", 20),
        (margins, tables + regressions, "metric", 5),
    ):
        cases = ({"table": t, "seed": s} for t, s in product(names, seeds[:n_seeds]))
        results = runs.resume(args.out / f"{run.__name__}.json", cases, run).drop(columns="seed")
        print(
            f"\n{runs.markdown(results.groupby(['table', key], sort=False).mean().reset_index())}"
        )


if __name__ == "__main__":
    main()
