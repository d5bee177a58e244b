"""The PAC-Bayes certifiers: a prior around a network, a posterior, and the evidence about it.

`PACBayesCertifier` trains one posterior. `RecursiveCertifier` trains several in stages, each of
which is the prior of the next.
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..._certificate.core import issue
from ..._certify import context
from ..._data.split import Indices, Split
from ..._data.validation import class_weights
from ..._evidence.base import Evidence
from ..._evidence.holdout import HoldOut
from ..._evidence.pac_bayes import Draw, Stochastic
from ..._evidence.recursive import Recursive, Stage
from ..._fit.holdout import error_evidence
from ..._fit.protocol import Finding, FitResult, Trained
from ...metrics._errors import Error
from ..blend.sampling import past_the_members
from ..predictors import FixedNetwork, NetworkPredictor, SampledNetwork, precision
from ..train import runtime
from ..train.adapter import Scorer
from ..train.fine_tuning import after_frozen_layers
from ..train.learner import LearnedNetwork, history_attributes
from ..train.loop import History, Phase, train_posterior
from ..train.objectives import CrossEntropy, Objective, ObjectiveFunction, SmoothError, best_beta
from ..train.runtime import DeviceRows, generator
from ..train.schedule import Auto, Schedule, TrainingSettings, UpdateRule
from . import defaults, evaluation
from .keyed_noise import row_hashes
from .stochastic import StochasticNetwork

_HISTORY_ROWS = 2048


def tensors_of(trained: Trained) -> DeviceRows:
    """All rows of the table, preprocessed, on the network's device."""
    return DeviceRows(trained.inputs, trained.table.codes, trained.learned.device)


def shared_noise_caveat(trained: Trained, rows: DeviceRows) -> tuple[str, ...]:
    bound = trained.split.independent_bound_rows
    parts = rows.index(bound).split(max(1, 2**20 // rows.width))
    hashes = np.concatenate([row_hashes(rows.batch(part)[0]) for part in parts])
    return context.shared_noise_caveat(hashes, trained.table.codes[bound])


class PosteriorRule(UpdateRule):
    def groups(self, module: StochasticNetwork, schedule: Schedule) -> list[dict[str, Any]]:
        # Adam's step size does not depend on the size of the gradient. Since rho is about ln σ,
        # dividing its rate by σ makes σ move as fast as the mean does.
        scale = float(module.scale().detach().mean())
        rate = min(schedule.rate / scale, 0.1) if schedule.solver == "adam" else schedule.rate
        return [{"params": [module.shift]}, {"params": [module.rho], "lr": rate}]


@dataclass(frozen=True, kw_only=True)
class PosteriorCertifier:
    """What both certifiers share."""

    settings: TrainingSettings
    delta: float
    prior_scale: float | Auto
    weight_distribution: str
    kl_weight: float
    mc_share: float
    n_mc_draws: int | Auto

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (context.CALLBACKS,) if self.settings.callbacks else ()

    def prior_around(self, learned: LearnedNetwork, scale: float) -> StochasticNetwork:
        prior = StochasticNetwork(learned.network, scale, self.weight_distribution)
        row = torch.ones((1, *learned.row_shape), dtype=torch.float32, device=learned.device)
        prior.find_shortcut(row)
        return prior

    def train_posterior(
        self,
        name: str,
        trained: Trained,
        prior: StochasticNetwork,
        rows: DeviceRows,
        index: Indices,
        objective: Objective,
        *,
        from_scratch: bool,
        floor: float | None,
    ) -> tuple[StochasticNetwork, History]:
        """Train on the rows at `index`.

        The loss is a smoothed error or, given a `floor` on probabilities, the bounded
        cross-entropy of the published objectives.
        """
        table, settings = trained.table, replace(self.settings, name=name)
        weights = class_weights(settings.class_weight, table.classes, table.codes[index])
        scale = float(prior.scale().detach().mean())
        schedule = defaults.posterior_schedule(
            len(index), scale, settings.solver, from_scratch=from_scratch
        )
        phase = Phase(
            settings,
            rows,
            rows.index(index),
            settings.applied_to(schedule, len(index)),
            SmoothError(weights) if floor is None else CrossEntropy(weights, floor=floor),
            trained.seeds(name),
            PosteriorRule(),
        )
        posterior, history = train_posterior(prior, phase, objective, per_row=from_scratch)
        kl = float(posterior.kl().detach())  # the epoch's own figure is from before its last step
        history[-1].update(kl=kl, trained_kl=kl, share_kept=1.0)
        return posterior, history

    @torch.no_grad()
    def record_pull_back(
        self,
        history: History,
        trained: Trained,
        kept: StochasticNetwork,
        rows: DeviceRows,
        objective: Objective,
        share: float,
    ) -> None:
        """Make the last epoch describe `kept`, which lies `share` of the way from the prior."""
        table, source = trained.table, generator(trained.seeds("history"), rows.device)
        loss = SmoothError(class_weights(self.settings.class_weight, table.classes, table.codes))
        sample = torch.randperm(len(rows), generator=source, device=rows.device)[:_HISTORY_ROWS]
        batches = map(rows.batch, sample.tensor_split(math.ceil(len(sample) / 256)))
        loss.to(rows.device)
        risk = torch.stack([loss(kept(x, source, False), y) for x, y in batches]).mean()
        kl = kept.kl()
        objective.refresh(risk, kl)
        figures = {"train_loss": objective(risk, kl), "surrogate_risk": risk, "kl": kl}
        history[-1].update(
            {name: float(value) for name, value in figures.items()}, share_kept=share
        )


@dataclass(frozen=True, kw_only=True)
class PACBayesCertifier(PosteriorCertifier):
    prior: str
    objective: str | ObjectiveFunction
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
        """The prior's scale σ0. It depends on the prior's network and the training rows alone."""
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
        """The parts of the evidence that are fixed before any certification row is read."""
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
    ) -> tuple[StochasticNetwork, History]:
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
        """How far from the prior towards `moved` the posterior should lie: all the way, or hardly.

        Training can raise the KL without correcting any error, so this forecasts the certificate
        of both. The choice needs no correction for multiple comparisons: the bound holds for all
        posteriors at once, and the certified draw and its Monte Carlo trials are made afterwards.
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
        """The expected number of errors that a drawn network makes on the certification rows."""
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
        """Draw one network.

        Returns it, the evidence on its overall error and then on each class's, and its answers
        on the certification rows if those had to be computed.
        """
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
            # A pilot run sets the number of passes. Its trials do not enter the evidence.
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
    """Where the predictor errs, on one row of each certification group (or on each such row)."""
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


@dataclass(frozen=True, kw_only=True)
class RecursiveCertifier(PosteriorCertifier):
    n_stages: int | Auto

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

        # A class's certificate is the kl bound of the last stage alone, on the last block. It is
        # not measured against the mean network, so every sampled error counts as a flip to wrong.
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
        """Where each block starts among the shuffled rows or groups, and where the last ends."""
        n, start = split.n_bound_units, split.n_training_units
        count = defaults.n_stages(n) if self.n_stages == "auto" else int(self.n_stages)
        if n < 2 ** (count - 1):
            raise ValueError(
                f"n_stages={count} needs at least {2 ** (count - 1):,} certification "
                f"{split.unit}s; there are {n:,}. Use fewer stages."
            )
        return [start, *(start + (n >> shift) for shift in reversed(range(count)))]

    def _n_draws(self, posterior: StochasticNetwork, n: int, width: int) -> int:
        if self.n_mc_draws != "auto":
            return int(self.n_mc_draws)
        if not posterior.per_row:
            return defaults.n_whole_draws(n)
        return min(defaults.STAGE_PASSES, defaults.affordable_passes(n, posterior.network, width))
