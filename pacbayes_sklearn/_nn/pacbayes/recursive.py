"""The recursive fit: each stage's posterior is the next stage's prior."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._certify import context
from ..._data.split import Split
from ..._evidence.pac_bayes import Stochastic
from ..._evidence.recursive import Recursive, Stage
from ..._fit.protocol import Finding, FitResult, Trained
from ..predictors import SampledNetwork
from ..train import runtime
from ..train.learner import history_attributes
from ..train.objectives import Objective
from . import defaults, evaluation
from .posterior import PosteriorCertifier, shared_noise_caveat, tensors_of
from .stochastic import StochasticNetwork


@dataclass(frozen=True, kw_only=True)
class RecursiveCertifier(PosteriorCertifier):
    n_stages: Any

    def certify(self, trained: Trained) -> FitResult:
        with runtime.plain_torch(grad=True), runtime.threads_for(trained.learned.network):
            return self._certify(trained)

    def _certify(self, trained: Trained) -> FitResult:
        edges, rows, table = self._edges(trained.split), tensors_of(trained), trained.table
        scale = self.prior_scale
        if scale == "auto":
            scale = defaults.RANDOM_SCALE * defaults.weight_size(trained.learned.network)
        prior = self.prior_around(trained.learned, float(scale))
        stages: list[Stage] = []
        for t in range(1, len(edges)):
            # This posterior is the next prior, so it must not see the blocks after its own.
            seen = trained.split.after(edges[t]).training_rows
            bound = trained.split.after(edges[t - 1]).independent_bound_rows
            objective = Objective("kl", len(bound), self.delta, self.kl_weight)
            posterior, history = self.train_posterior(
                f"stage {t}", trained, prior, rows, seen, objective, from_scratch=True, floor=None
            )
            tally = evaluation.estimate(
                [posterior, prior] if stages else [posterior],
                evaluation.excess if stages else evaluation.errors,
                rows,
                rows.index(bound),
                n_classes=len(table.classes),
                n_draws=self._n_draws(posterior, len(bound), rows.width),
                seed=trained.seeds(f"monte carlo {t}"),
                verbose=self.settings.verbose,
            )
            kl = float(posterior.kl().detach())
            stages.append(
                Stage(n_samples=len(bound), kl=kl, n_trials=tally.n_trials, rates=tally.rates)
            )
            prior = posterior.as_prior()

        # A class's certificate is the kl bound of the last stage alone, on the last block.
        # With no errors to start from, every sampled error counts as a flip to wrong.
        errors = tally.class_rates[:, 1 if len(stages) > 1 else 0]
        sizes = np.bincount(table.codes[bound], minlength=len(table.classes))
        shared = {"method": "kl", "kl": kl, "mc_share": self.mc_share}
        evidence = Recursive(
            n_samples=stages[0].n_samples, stages=tuple(stages), mc_share=self.mc_share
        )
        return FitResult(
            predictor=SampledNetwork(posterior, trained.seeds("noise")),
            findings=[Finding(evidence)],
            class_evidence=[
                Stochastic(
                    n_samples=n,
                    n_errors=0,
                    n_trials=n_trials,
                    flips_to_wrong=rate,
                    flips_to_right=0.0,
                    **shared,  # type: ignore[arg-type]
                )
                for n, n_trials, rate in zip(sizes, tally.class_trials, errors, strict=True)
            ],
            assumptions=(*self.assumptions, context.STOCHASTIC),
            caveats=shared_noise_caveat(trained, rows),
            attributes=history_attributes(history),
        )

    def _edges(self, split: Split) -> list[int]:
        """Where each block starts in the order of units, and where the last one ends."""
        n, start = split.n_bound_units, split.n_training_units
        count = defaults.n_stages(n) if self.n_stages == "auto" else int(self.n_stages)
        if n < 2 ** (count - 1):
            raise ValueError(
                f"n_stages={count} needs at least {2 ** (count - 1):,} bound {split.unit}s; "
                f"there are {n:,}. Use fewer stages."
            )
        return [start, *(start + (n >> shift) for shift in reversed(range(count)))]

    def _n_draws(self, posterior: StochasticNetwork, n: int, width: int) -> int:
        if self.n_mc_draws != "auto":
            return int(self.n_mc_draws)
        if not posterior.per_row:
            return defaults.n_whole_draws(n)
        return min(defaults.STAGE_PASSES, defaults.affordable_passes(n, posterior.network, width))
