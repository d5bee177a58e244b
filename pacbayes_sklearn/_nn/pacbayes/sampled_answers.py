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
from ..._evidence.base import Evidence
from ..._evidence.pac_bayes import Stochastic
from ...metrics._base import Metric
from ...metrics._errors import Error
from ...metrics._sample import Coded, Sample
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
        classes, is_error = (
            Coded(rows.classes, np.arange(len(rows.classes))),
            isinstance(metric, Error),
        )
        picked = np.flatnonzero(metric.counted(classes, classes))
        if len(picked) != 1 and not is_error:
            raise ValueError(
                f"A stochastic predictor's own certification rows certify its {metric.key!r} only "
                'for two classes. Pass new rows, or fit it with predictor="draw".'
            )
        if len(rows) < self.X.shape[0]:
            self._refuse_if_predicted(rows)
        elif is_error:
            return self.model.certificate_.evidence
        elif picked[0] < len(self.model.classes_):
            return FittedModel.of(self.model).class_evidence[picked[0]]
        counted = np.zeros(self.X.shape[0], dtype=bool)
        counted[rows.position] = metric.counted(rows.y, rows.y)
        rows = rows.where(self._one_of_each_unit(counted)[rows.position])
        return self._sample(rows.position, rows.y.codes)

    @property
    def _last_stage(self) -> Any:
        evidence = self.model.certificate_.evidence
        return getattr(evidence, "stages", [evidence])[-1]

    def _one_of_each_unit(self, counted: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A row that is `counted` from each row or group that enters the model's own bound."""
        record, bound_rows = (
            self.model.certificate_.record,
            FittedModel.of(self.model).seen.bound_rows,
        )
        seeds = Seeds(record["seed"])
        split = Split.draw(record["n_rows"], self.groups, 0, seeds)
        usable = split.after(split.n_bound_units - self._last_stage.n_samples).bound_rows
        candidates = np.intersect1d(bound_rows[counted], usable)
        return np.isin(bound_rows, split.one_of_each(candidates, seeds))

    @cached_property
    def _predicted(self) -> NDArray[Any]:
        return self.model.predict(self.X)

    def _refuse_if_predicted(self, rows: Sample) -> None:
        """A subgroup that follows `predict` depends on its noise, but Monte Carlo draws afresh."""
        outside = np.delete(self._predicted, rows.position)
        if (
            min(len(rows), len(outside)) > 4
            and not np.isin(rows.predicted.decoded(), outside).any()
        ):
            raise ValueError(
                "by= follows this stochastic predictor's own predictions, so the rows that it was "
                "fitted on cannot certify those subgroups. Pass new rows, or fit it with "
                'predictor="draw".'
            )

    def _sample(self, rows: NDArray[np.intp], codes: NDArray[Any]) -> Stochastic:
        """Fresh Monte Carlo on these rows, of a size that follows from their number alone."""
        model, n = self.model, len(rows)
        fit: Certificate = model.certificate_
        posterior = FittedModel.of(model).predictor.network
        n_errors, n_trials, rates = 0, 0, (0.0, 0.0)
        if n:
            inputs = FittedModel.of(model).preprocessing.transform(tables.take(self.X, rows))
            codes = codes.astype(np.int64)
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
