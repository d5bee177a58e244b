"""The tabular protocol of Pérez-Ortiz et al. (2021), in plain torch, as a peer to time.

Half of the rows train the prior. Its 1% validation rows are left out of training, and the
last epoch is kept. A sample of the 150,000 whole-network draws is run and scaled up.
"""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import gmean
from torch import Tensor
from torch.nn import functional as F

from examples import runs
from examples.benchmarks.cases import load, scaler, shuffle, take
from pacbayes_sklearn import ERMTestBoundClassifier, SelfCertifiedMLPClassifier, bounds

SIGMA, DELTA, MC_DELTA, DRAWS, BATCH, MIN_PROBABILITY = 0.005, 0.025, 0.01, 150_000, 250, 1e-4


def forward(x: Tensor, flat: Tensor, sizes: list[int], masks: Tensor | None = None) -> Tensor:
    """Dropout reads `masks` from a random offset, which is much faster than fresh numbers."""
    parts = iter(flat.split([n for i, o in pairwise(sizes) for n in (i * o, o)]))
    for depth, (fan_in, fan_out) in enumerate(pairwise(sizes)):
        x = x.relu() if depth else x
        if depth and masks is not None:
            x = x * masks.narrow(0, random.randrange(len(masks) // 2), x.numel()).view_as(x)
        x = F.linear(x, next(parts).view(fan_out, fan_in), next(parts))
    return x


def descend(
    weights: list[Tensor], loss: Callable[[Tensor], Tensor], rows: Tensor, epochs: int
) -> None:
    optimizer = torch.optim.SGD(weights, lr=1e-3, momentum=0.95, fused=True)
    for _ in range(epochs):
        for batch in rows[torch.randperm(len(rows))].split(BATCH):
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()


def run(X: Any, y: np.ndarray, seed: int, device: str, quick: bool) -> dict[str, float]:
    """The rows arrive shuffled, so their first half is a random one."""
    epochs, timed = (2, 3) if quick else (100, 100)
    torch.manual_seed(seed)
    random.seed(seed)
    start = time.perf_counter()
    half, n = len(y) // 2, len(y) - len(y) // 2
    encoder = scaler(X).fit(X[:half])

    x = torch.tensor(encoder.transform(X), dtype=torch.float32, device=device)
    labels = torch.tensor(y, dtype=torch.int64, device=device)
    sizes = [x.shape[1], 100, 100, 100, int(y.max()) + 1]
    pieces = []
    for fan_in, fan_out in pairwise(sizes):
        standard = torch.nn.init.trunc_normal_(torch.empty(fan_out * fan_in))  # cut at ±2
        pieces += [standard / math.sqrt(fan_in), torch.zeros(fan_out)]
    prior = torch.cat(pieces).to(device).requires_grad_()
    masks = F.dropout(torch.ones(2**18, device=device), 0.01)
    rows = torch.arange(len(y), device=device)
    descend(
        [prior],
        lambda i: F.cross_entropy(forward(x[i], prior, sizes, masks), labels[i]),
        rows[: half - half // 100],
        5 * epochs,
    )

    mean = prior.detach().clone().requires_grad_()
    rho = torch.full_like(mean, math.log(math.expm1(SIGMA)), requires_grad=True)

    def draw() -> Tensor:
        return mean + F.softplus(rho) * torch.randn_like(mean)

    def kl(dtype: torch.dtype) -> Tensor:
        ratio, shift = F.softplus(rho.to(dtype)) / SIGMA, (mean - prior.detach()) / SIGMA
        return ((ratio**2 + shift**2 - 1) / 2 - ratio.log()).sum()

    def quad(i: Tensor) -> Tensor:
        ceiling = -math.log(MIN_PROBABILITY)
        losses = F.cross_entropy(forward(x[i], draw(), sizes), labels[i], reduction="none")
        b = (kl(torch.float32) + math.log(2 * math.sqrt(n) / DELTA)) / (2 * n)
        return ((losses.clamp(max=ceiling).mean() / ceiling + b).sqrt() + b.sqrt()) ** 2

    descend([mean, rho], quad, rows, epochs)

    @torch.no_grad()
    def error(x: Tensor, labels: Tensor, draws: int) -> float:
        rates = [
            (forward(x, draw(), sizes).argmax(1) != labels).double().mean() for _ in range(draws)
        ]
        return float(sum(rates) / draws)

    trained = time.perf_counter()
    risk = error(x[half:], labels[half:], timed)
    seconds = trained - start + (time.perf_counter() - trained) * DRAWS / timed
    risk = bounds.monte_carlo_bound(risk, n_trials=DRAWS, delta=MC_DELTA)
    divergence = max(float(kl(torch.float64).detach()), 0.0)
    return {
        "certificate": bounds.pac_bayes_kl_bound(risk, kl=divergence, n_samples=n, delta=DELTA),
        "seconds": seconds,
    }


def one_case(table: str, size: Any, seed: int, device: str, quick: bool) -> list[dict[str, Any]]:
    """The protocol beside our single network, at the same total delta."""
    every, labels = load(table)
    order, n_rows = shuffle(labels, size, seed)
    X, y = take(every, order[:n_rows]), labels[order[:n_rows]]
    results = [{"method": "published", **run(X, y, seed, device, quick)}]
    settings = {"effort": "fast", "delta": DELTA + MC_DELTA, "random_state": seed, "device": device}
    for name, model in {
        "self-certified": SelfCertifiedMLPClassifier(**settings),
        "stochastic": SelfCertifiedMLPClassifier(predictor="stochastic", **settings),
        "ERM": ERMTestBoundClassifier(**settings),
    }.items():
        start = time.perf_counter()
        certificate = model.fit(X, y).risk_certificate_
        seconds = time.perf_counter() - start
        results.append({"method": name, "certificate": certificate, "seconds": seconds})
    return results


def report(results: pd.DataFrame) -> str:
    means = results.pivot_table(["certificate", "seconds"], ["table", "size"], "method", sort=False)
    bound, seconds = means["certificate"], means["seconds"].xs("full", level="size")
    ratios = {
        "certificate ÷ published": bound.div(bound["published"], axis=0).agg(gmean),
        "certificate ÷ ERM": bound.div(bound["ERM"], axis=0).agg(gmean),
        "times faster at full size": seconds.rdiv(seconds["published"], axis=0).agg(gmean),
    }
    table = runs.markdown(pd.DataFrame(ratios).reset_index())
    return f'## The published protocol, beside effort="fast"\n\n{table}'
