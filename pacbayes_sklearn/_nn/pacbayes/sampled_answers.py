"""A stochastic predictor's error within a class or a subgroup, from its own certification rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..._certificate.core import Certificate
from ..._certify.fitted_state import FittedModel
from ..._data import tables
from ..._data.split import Seeds, Split
from ..._data.validation import encode_labels
from ..._evidence.base import Evidence
from ..._evidence.pac_bayes import Stochastic
from ...metrics._base import Metric
from ...metrics._errors import Error
from ...metrics._sample import Sample
from ..train import runtime
from . import defaults, evaluation

_TRIALS = 200_000


@dataclass(frozen=True)
class Sampler:
    """Makes evidence by Monte Carlo. X holds the certification rows; `groups` covers all rows."""

    model: Any
    X: Any
    groups: Any

    def evidence(self, metric: Metric, rows: Sample) -> Evidence:
        classes, is_error = self.model.classes_, isinstance(metric, Error)
        picked: Any = (
            np.flatnonzero(metric.counted(classes, classes)) if metric.is_error_by_label else []
        )
        if len(picked) != 1 and not is_error:
            raise ValueError(
                "The rows that a stochastic predictor was fitted on can certify only its errors "
                f"within classes and subgroups, not {metric.key!r}. Pass new rows, or fit "
                'SelfCertifiedMLPClassifier with predictor="draw".'
            )
        if len(rows) < self.X.shape[0]:
            self._refuse_if_predicted(rows)
            rows = rows.where(self._usable[rows.position] & metric.counted(rows.y, rows.y))
            return self._sample(rows.position, rows.y)
        if is_error:
            return self.model.certificate_.evidence
        return FittedModel.of(self.model).class_evidence[picked[0]]

    @property
    def _last_stage(self) -> Any:
        evidence = self.model.certificate_.evidence
        return getattr(evidence, "stages", [evidence])[-1]

    @cached_property
    def _usable(self) -> NDArray[np.bool_]:
        """The rows that enter the model's own bound."""
        fit = self.model.certificate_
        split = Split.draw(fit.record["n_rows"], self.groups, 0, Seeds(fit.record["seed"]))
        n_usable = self._last_stage.n_samples
        usable = split.after(split.n_bound_units - n_usable).independent_bound_rows
        return np.isin(FittedModel.of(self.model).seen.bound_rows, usable)

    @cached_property
    def _predicted(self) -> NDArray[Any]:
        return self.model.predict(self.X)

    def _refuse_if_predicted(self, rows: Sample) -> None:
        """A subgroup that follows `predict` depends on its noise, but Monte Carlo draws afresh."""
        outside = np.delete(self._predicted, rows.position)
        if min(len(rows), len(outside)) > 4 and not np.isin(rows.predicted, outside).any():
            raise ValueError(
                "by= follows this stochastic predictor's own predictions, so the rows that it was "
                "fitted on cannot certify those subgroups. Pass new rows, or fit it with "
                'predictor="draw".'
            )

    def _sample(self, rows: NDArray[np.intp], y: NDArray[Any]) -> Stochastic:
        """Fresh Monte Carlo on these rows, of a size that follows from their number alone."""
        model, n = self.model, len(rows)
        fit: Certificate = model.certificate_
        posterior = FittedModel.of(model).predictor.network
        n_errors, n_trials, rates = 0, 0, (0.0, 0.0)
        if n:
            inputs = FittedModel.of(model).preprocessing.transform(tables.take(self.X, rows))
            codes = encode_labels(y, model.classes_)
            wrong = FittedModel.of(model).predictor.mean().labels([inputs], runtime.CPU) != codes
            tensors = runtime.DeviceRows(inputs, codes, runtime.CPU)
            affordable = defaults.affordable_passes(n, posterior.network, tensors.width)
            passes = min(math.ceil(_TRIALS / n), affordable)
            with runtime.plain_torch(grad=False):
                tally = evaluation.estimate(
                    [posterior],
                    evaluation.flips(torch.as_tensor(wrong)),
                    tensors,
                    tensors.index(np.arange(n)),
                    n_classes=len(model.classes_),
                    n_draws=passes if posterior.per_row else defaults.n_whole_draws(n),
                    seed=Seeds(fit.record["seed"])("monte carlo in a subgroup"),
                )
            n_errors, n_trials, rates = int(wrong.sum()), tally.n_trials, tally.rates  # type: ignore[assignment]
        return Stochastic(
            method="kl",
            n_samples=n,
            n_errors=n_errors,
            kl=self._last_stage.kl,
            mc_share=vars(fit.evidence)["mc_share"],
            n_trials=n_trials,
            flips_to_wrong=rates[0],
            flips_to_right=rates[1],
        )
