"""Saves the reproductions from training one network twice."""

from __future__ import annotations

from typing import Any

from pacbayes_sklearn._data.split import Seeds
from pacbayes_sklearn._fit.callers import Callers
from pacbayes_sklearn._fit.fit import Fit, read_table


def fit_on_one_prior(X: Any, y: Any, *models: Any) -> None:
    """Fit models whose settings give them the same prior network, training it only once.

    Each ends up as its own ``fit`` would leave it. This uses the private steps that
    ``CertificateSearch`` does, because a search keeps only its winner.
    """
    table = read_table(models[0], X, y, None)
    fits = [Fit.plan(model, table, Seeds.of(model.random_state), Callers()) for model in models]
    trained = fits[0].train()
    for fit in fits:
        fit.finish(trained)
