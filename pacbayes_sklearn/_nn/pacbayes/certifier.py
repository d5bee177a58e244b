"""The self-certified fit, for any network: a prior around it, a posterior, and the evidence."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..._certificate.core import issue
from ..._certify import context
from ..._evidence.base import Evidence
from ..._evidence.holdout import HoldOut
from ..._evidence.pac_bayes import Draw, Stochastic
from ..._fit.holdout import error_evidence
from ..._fit.protocol import Finding, FitResult, Trained
from ...metrics._errors import Error
from ..blend.sampling import past_the_members
from ..predictors import FixedNetwork, NetworkPredictor, SampledNetwork, precision
from ..train import runtime
from ..train.adapter import Scorer
from ..train.fine_tuning import after_frozen_layers
from ..train.learner import history_attributes
from ..train.objectives import Objective, best_beta
from . import defaults, evaluation
from .posterior import PosteriorCertifier, shared_noise_caveat, tensors_of
from .stochastic import StochasticNetwork


@dataclass(frozen=True, kw_only=True)
class PACBayesCertifier(PosteriorCertifier):
    prior: str
    objective: Any  # a name, or a function
    method: str
    predictor: str
    min_probability: float
    n_candidates: int

    @property
    def stays_near_the_prior(self) -> bool:
        """Whether the prior is already a good network, and nothing asks the posterior to leave."""
        settings = self.prior_scale, self.settings.rate, self.settings.epochs
        return self.prior != "random" and self.objective == "bound" and set(settings) == {"auto"}

    def certify(self, trained: Trained) -> FitResult:
        with runtime.plain_torch(grad=True), runtime.threads_for(trained.learned.network):
            scale, rows = self._scale(trained), tensors_of(trained)
            prior = self.prior_around(trained.learned, scale)
            is_wide = self._is_wide(trained, prior)
            terms = self._terms(trained, is_wide)
            posterior, history = self._posterior(trained, terms, prior, rows, is_wide)
            sampled = SampledNetwork(posterior, trained.seeds("noise"))
            if self.predictor == "draw":
                predictor, evidence, answers = self._draw(trained, terms, posterior)
            else:
                predictor, answers = sampled, None
                evidence = self._estimate(trained, terms, posterior, rows)
        assumption = context.DRAW if self.predictor == "draw" else context.STOCHASTIC
        return FitResult(
            predictor=predictor,
            posterior=sampled,
            answers=answers,
            findings=[Finding(evidence[0])],
            class_evidence=evidence[1:],
            assumptions=(*self.assumptions, assumption),
            caveats=() if self.predictor == "draw" else shared_noise_caveat(trained, rows),
            attributes={
                **history_attributes(history),
                "prior_scale_": scale,
                "prior_history_": trained.learned.history,
            },
        )

    def _scale(self, trained: Trained) -> float:
        """σ0, from the prior's network and rows alone."""
        if self.prior_scale != "auto":
            return float(self.prior_scale)
        learned = trained.learned
        size = defaults.weight_size(learned.network)
        if learned.probe is None:
            return size * (defaults.RANDOM_SCALE if self.prior == "random" else 0.02)
        trial = 0.01 * size
        prior = self.prior_around(learned, trial)
        noise = evaluation.sensitivity(prior, learned.probe, trained.seeds("scale"))
        return min(max(trial * defaults.LOGIT_NOISE / noise, 1e-8), size) if noise > 0 else trial

    def _is_wide(self, trained: Trained, prior: StochasticNetwork) -> bool:
        """Whether the user's σ0 adds so much noise that the posterior needs long training."""
        probe = trained.learned.probe
        if self.objective != "bound" or self.prior_scale == "auto" or probe is None:
            return False
        return evaluation.sensitivity(prior, probe, trained.seeds("scale")) > defaults.WIDE_NOISE

    def _terms(self, trained: Trained, is_wide: bool) -> dict[str, Any]:
        """The parts of the evidence that are fixed before any bound row is read."""
        n = trained.split.n_bound_units
        terms: dict[str, Any] = {"method": self.method, "n_samples": n}
        if self.method == "binomial":
            terms["level_spacing"] = defaults.level_spacing(self.prior, self.objective, is_wide)
        if self.method == "catoni":
            nats = math.log(self.n_candidates / self.delta)
            if self.prior == "random":
                nats += defaults.RANDOM_KL_PER_ROW * n
            terms["beta"] = best_beta(trained.learned.error_estimate, nats / n)
        return terms

    def _posterior(
        self,
        trained: Trained,
        terms: dict[str, Any],
        prior: StochasticNetwork,
        rows: runtime.DeviceRows,
        is_wide: bool,
    ) -> tuple[StochasticNetwork, Any]:
        name, every = self.objective, np.arange(len(rows))
        if name == "bound":
            name = "kl" if self.method == "binomial" else self.method
        beta = terms.get("beta", 1.0)
        rises = self.objective == "bound" and self.kl_weight < 1
        objective = Objective(name, terms["n_samples"], self.delta, self.kl_weight, beta, rises)
        posterior, history = self.train_posterior(
            "posterior",
            trained,
            prior,
            rows,
            every,
            objective,
            from_scratch=self.prior == "random" or is_wide,
            floor=None if self.objective == "bound" else self.min_probability,
        )
        if self.objective == "bound" and self.prior != "random":
            share = self._share_to_keep(trained, terms, prior, posterior, rows)
            if share < 1:
                posterior = prior.moved(posterior, share)
                self.record_pull_back(history, trained, posterior, rows, objective, share)
        return posterior, history

    def _share_to_keep(
        self,
        trained: Trained,
        terms: dict[str, Any],
        prior: StochasticNetwork,
        moved: StochasticNetwork,
        rows: runtime.DeviceRows,
    ) -> float:
        """How much of the posterior's move promises the tightest certificate: all, or little.

        Training can raise the KL without correcting any error. Choosing among posteriors is free,
        because neither the certified draw nor the certificate's Monte Carlo is looked at.
        """
        kl = float(moved.kl().detach())
        negligible_kl = (
            (terms["level_spacing"] / 2.5) ** 2 / 2 if "level_spacing" in terms else 0.003
        )
        if kl <= negligible_kl:
            return 1.0

        def forecast(share: float) -> float:
            posterior = moved if share == 1 else prior.moved(moved, share)
            kl = float(posterior.kl().detach())
            spread = math.sqrt(2 * kl) if self.method == "binomial" else 0.0
            errors = self._expected_errors(trained, posterior, rows)
            guess = {"predictor": "draw", "kl": kl, "log_density_ratio": kl + spread}
            kind = HoldOut if self.method == "binomial" else Draw
            evidence = kind(**{**terms, **guess, "n_errors": errors})
            return issue(evidence, delta=self.delta, n_candidates=self.n_candidates).risk_bound

        return min((1.0, math.sqrt(negligible_kl / kl)), key=forecast)

    def _expected_errors(
        self, trained: Trained, posterior: StochasticNetwork, rows: runtime.DeviceRows
    ) -> int:
        """A draw's errors on the bound rows, on average."""
        wrong = _mistakes(trained, FixedNetwork.mean_of(posterior))
        if self.prior_scale == "auto" and self.prior == "learned":  # its noise hardly matters
            return int(wrong.sum())
        passes = math.ceil(defaults.PILOT_TRIALS / len(wrong))
        n_draws = passes if posterior.per_row else defaults.PILOT_DRAWS
        bound = _random_part(posterior, rows, rows.index(trained.split.independent_bound_rows))
        to_wrong, to_right = _flips(trained, *bound, wrong, "forecast", n_draws).rates
        return round(np.clip(wrong.mean() + to_wrong - to_right, 0, 1) * len(wrong))

    def _draw(
        self, trained: Trained, terms: dict[str, Any], posterior: StochasticNetwork
    ) -> tuple[NetworkPredictor, list[Evidence], NDArray[np.int64] | None]:
        """One network, the evidence on its error and each class's, and its answers if at hand."""
        source = runtime.generator(trained.seeds("draw"), trained.learned.device)
        weights, log_ratio = posterior.draw_once(source)
        predictor = FixedNetwork(posterior.fixed(weights, precision(posterior.network)))
        draw = {"predictor": "draw", "kl": float(posterior.kl().detach())}
        draw["log_density_ratio"] = log_ratio
        if self.method != "binomial":
            counts = _counts(trained, terms, _mistakes(trained, predictor))
            return predictor, [Draw(**own, **draw) for own in counts], None  # type: ignore[arg-type]
        answers = _labels(trained, predictor, trained.split.bound_rows)
        draw["level_spacing"] = terms["level_spacing"]
        return predictor, error_evidence(trained, answers, draw=draw), answers

    def _estimate(
        self,
        trained: Trained,
        terms: dict[str, Any],
        posterior: StochasticNetwork,
        rows: runtime.DeviceRows,
    ) -> list[Evidence]:
        """Monte Carlo evidence on the overall error, and then on each class's."""
        wrong = _mistakes(trained, FixedNetwork.mean_of(posterior))
        kl, n = float(posterior.kl().detach()), len(wrong)
        index = rows.index(trained.split.independent_bound_rows)
        posterior, rows, index = _random_part(posterior, rows, index)

        sample, n_draws = partial(_flips, trained, posterior, rows, index, wrong), self.n_mc_draws
        if n_draws == "auto" and posterior.per_row:
            # A pilot run fixes the size. Its trials are thrown away.
            pilot = sample("pilot", math.ceil(defaults.PILOT_TRIALS / n))
            n_draws = min(
                defaults.n_passes(pilot.rates, int(wrong.sum()), kl, n, self.delta * self.mc_share),
                defaults.affordable_passes(n, posterior.network, rows.width),
            )
        elif n_draws == "auto":
            n_draws = defaults.n_whole_draws(n)
        tally = sample("monte carlo", int(n_draws), self.settings.verbose)
        return [
            Stochastic(
                **counts,
                kl=kl,
                mc_share=self.mc_share,
                n_trials=n_trials,
                flips_to_wrong=rates[0],
                flips_to_right=rates[1],
            )
            for counts, n_trials, rates in zip(
                _counts(trained, terms, wrong),
                [tally.n_trials, *tally.class_trials],
                [tally.rates, *tally.class_rates],
                strict=True,
            )
        ]


def _random_part(
    posterior: StochasticNetwork, rows: runtime.DeviceRows, index: torch.Tensor
) -> tuple[StochasticNetwork, runtime.DeviceRows, torch.Tensor]:
    """The same posterior and rows, after the first layers have run, if those are not random."""
    if not (isinstance(posterior.network, Scorer) and posterior.network.n_frozen_layers):
        return past_the_members(posterior, rows, index)
    dtype = precision(posterior.network)  # as in `predict`
    with runtime.full_precision_for(dtype):
        found = after_frozen_layers(copy.deepcopy(posterior.network).to(dtype), rows, index)
    if found is None:
        return posterior, rows, index
    head = copy.deepcopy(posterior, {id(posterior.network): found[0]})
    return head, found[1], torch.arange(len(index), device=rows.device)


def _flips(
    trained: Trained,
    posterior: StochasticNetwork,
    rows: runtime.DeviceRows,
    index: torch.Tensor,
    mean_is_wrong: NDArray[np.bool_],
    purpose: str,
    n_draws: int,
    verbose: int = 0,
) -> evaluation.Tally:
    """How often draws differ from the mean network at `index`. Each `purpose` has its own seed."""
    return evaluation.estimate(
        [posterior],
        evaluation.flips(torch.as_tensor(mean_is_wrong, device=rows.device)),
        rows,
        index,
        n_classes=len(trained.table.classes),
        n_draws=n_draws,
        seed=trained.seeds(purpose),
        verbose=verbose,
    )


def _labels(
    trained: Trained, predictor: NetworkPredictor, rows: NDArray[np.intp]
) -> NDArray[np.int64]:
    parts = np.array_split(rows, 1 + len(rows) // 8192)
    return predictor.labels((trained.inputs[part] for part in parts), trained.learned.device)


def _mistakes(trained: Trained, predictor: NetworkPredictor) -> NDArray[np.bool_]:
    """Where the predictor errs, on one row for each bound unit."""
    rows = trained.split.independent_bound_rows
    return Error().losses(trained.table.codes[rows], _labels(trained, predictor, rows))


def _counts(trained: Trained, terms: dict[str, Any], wrong: NDArray[np.bool_]) -> list[Any]:
    """The method, rows and errors overall, and then for each class.

    Classes use the kl bound: Catoni's β suits only one count and error rate, and the other
    bounds are looser.
    """
    codes, n_classes = (
        trained.table.codes[trained.split.independent_bound_rows],
        len(trained.table.classes),
    )
    sizes, errors = (np.bincount(c, minlength=n_classes) for c in (codes, codes[wrong]))
    classes = zip(sizes, errors, strict=True)
    return [
        {**terms, "n_errors": int(wrong.sum())},
        *({"method": "kl", "n_samples": n, "n_errors": k} for n, k in classes),
    ]
