"""The "auto" rules for priors, posteriors and Monte Carlo.

None of them reads a certification row, and none can affect a certificate's validity.
``docs/defaults.md`` says what each is for.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import nn

from ...bounds import kl_inverse_upper
from ..train.objectives import Schedule
from ..train.runtime import rows_per_batch, trainable

LOGIT_NOISE = 0.02  # the noise that a learnt prior's spread should add to its logits
WIDE = 0.3  # more noise than this causes errors, which training the posterior can correct
RANDOM_SCALE = 1.5  # a random prior's spread, divided by the typical size of its weights
RANDOM_KL_PER_ROW = 0.05  # a guess at a random prior's KL, which only tunes Catoni's β

MC_SHARE = 0.02  # the share of delta that Monte Carlo gets
MC_SLACK = 0.008  # the share of a certificate that sampling error is planned to add
PILOT_DRAWS = 300
STAGE_PASSES = 50


def n_stages(n_units: int) -> int:
    return max(1 + (n_units >= 200), 1 + round(math.log2(n_units / 2000)))


def posterior_schedule(
    network: nn.Module, n_rows: int, scale: float, solver: str, is_long: bool
) -> Schedule:
    """The rate is proportional to the prior's `scale`.

    For "sgd" it is proportional to its square, because the gradient of the KL grows with 1/σ².
    """
    if is_long:
        steps, batch, rate = min(100 + n_rows / 5, max(1500, n_rows / 50)), 250, 0.1
    else:
        steps, batch, rate = 8, min(max(n_rows // 8, 256), 1024), 0.001
    rate = rate * scale if solver == "adam" else min(0.01, 0.05 * n_rows * scale**2)
    return Schedule.of_steps(solver, rate, steps, rows_per_batch(network, batch), n_rows)


def weight_size(network: nn.Module) -> float:
    """The root mean square of the trainable weights."""
    weights = torch.cat([w.detach().reshape(-1) for w in trainable(network)])
    return float(weights.double().square().mean().sqrt()) or 0.05


def error_estimate(n_errors: int, n_rows: int) -> float:
    """The error of a half-trained network on a few rows, shrunk towards a typical error."""
    return min((n_errors + 0.4) / (n_rows + 3), 0.5)


def level_spacing(prior: str, objective: object, is_wide: bool = False) -> float:
    """The spacing of the levels of Occam's hammer: about the expected log density ratio."""
    if prior == "random":
        return 2.0
    return 0.02 if objective == "bound" and not is_wide else 0.3


def pilot_passes(n: int) -> int:
    return math.ceil(5_000 / n)


def n_passes(flips: Sequence[float], n_errors: int, kl: float, n: int, mc_delta: float) -> int:
    """Passes over `n` rows that make Monte Carlo about `MC_SLACK` of the certificate."""
    certificate = kl_inverse_upper(min((n_errors / n) + flips[0], 1), (kl + 3) / n)
    nats, slack = math.log(2 / mc_delta), MC_SLACK * certificate
    spread = sum(math.sqrt(2 * nats * rate) for rate in flips)
    return math.ceil(((spread / slack) ** 2 + 2 * nats / slack) / n)


def affordable_passes(n: int, network: nn.Module, width: int) -> int:
    """The most passes that "auto" takes: about ten seconds' work for a core, or one pass."""
    n_weights = sum(weight.numel() for weight in network.parameters())
    return math.ceil(min(2e6, 6e10 / (n_weights + 50 * width)) / n)


def n_whole_draws(n: int) -> int:
    return min(max(20 * n, 500), 20_000)
