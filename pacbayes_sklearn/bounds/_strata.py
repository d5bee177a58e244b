"""Bounds on a mean from a sample that has a fixed number of rows from each stratum.

Such rows are independent, but their means differ, which Gaffke's bound does not allow. Either
they are partitioned into blocks that have one mean, or they get a bound by betting. The proofs
are in ``docs/maths.md``.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from . import _numerics as num
from ._means import Cells, UnitScale
from ._numerics import Floats

# A bet's odds are 6·2^step over the root of the effective number of rows. The middle step suits
# a rate near 10%, and the further a step is from it, the less of the wealth its bet gets.
_STEPS = np.arange(-5, 9)
_LOG_WEALTH = -np.abs(_STEPS) / 2 - np.logaddexp.reduce(-np.abs(_STEPS) / 2)


def best_n_blocks(sizes: Floats, shares: Floats) -> int:
    """The number of blocks that gives the least margin, or 0 if other bounds promise less.

    Margins are forecast from the sizes alone, for a rate near 10%. Few blocks are costly, since
    Gaffke's bound adds one at the worst loss. So are blocks of uneven sizes.
    """
    n_blocks = np.arange(1, sizes.min() + 1)
    rows, n_larger = np.divmod(sizes[:, None], n_blocks)
    variance = shares**2 @ ((n_blocks - n_larger) / rows + n_larger / (rows + 1)) / n_blocks**2
    margins = 0.5 * np.sqrt(variance) + 1.4 / n_blocks
    otherwise = 0.8 * math.sqrt(shares**2 @ (1 / sizes)) + 2 * np.max(shares / sizes)
    return int(n_blocks[margins.argmin()]) if margins.min() < otherwise else 0


def blocks(
    losses: Sequence[Floats], sizes: Floats, shares: Floats, n_blocks: int
) -> tuple[Floats, Floats]:
    """The mean loss and the weight of each block that has a row that counts.

    `losses` has an array for each stratum, of the rows that count. The partition is seeded by
    the sorted ranks, so neither the order of the rows nor that of the strata can matter.
    """
    values = np.unique(np.concatenate(losses))
    strata = sorted(
        (int(n), np.searchsorted(values, np.sort(own)).astype("<i8").tobytes(), share)
        for n, own, share in zip(sizes, losses, shares, strict=True)
    )
    rng = num.generator_from(b"".join(b"%d:%b" % stratum[:2] for stratum in strata))
    total, mass = np.zeros((2, n_blocks))
    for n, ranks, share in strata:
        own = values[np.frombuffer(ranks, "<i8")]
        block = rng.permutation(n)[: own.size] % n_blocks
        per_row = share / np.bincount(np.arange(n) % n_blocks)
        total += per_row * np.bincount(block, own, n_blocks)
        mass += per_row * np.bincount(block, minlength=n_blocks)
    return total[mass > 0] / mass[mass > 0], np.minimum(mass[mass > 0], 1)


def betting(
    cells: Cells,
    limits: tuple[float, float],
    log_delta: float,
    *,
    residuals: Sequence[float],
    n_effective: float,
    unseen: float,
) -> float:
    """The least mean at which a fixed mixture of bets against it has grown to 1/δ, rounded up.

    `cells` and `residuals` come from `_means.tally`. The strata without rows have the total
    weight `unseen`. `n_effective` is the sum of the squared weights of all rows, counted or not.
    """
    scale, (values, counts, weights) = UnitScale(*limits), cells
    if np.all(values == scale.upper):
        return scale.upper
    values = scale.to_unit(values)
    centre = min(np.average(values, weights=counts * weights), 1.0)
    in_excess, _, in_weight, _ = residuals or (0.0,) * 4
    odds = 6 * 2.0**_STEPS / math.sqrt(n_effective)
    stakes = odds / (1 + odds)

    def is_rejected(y: Floats) -> bool:
        if y >= 1:
            return True
        growth = np.log1p(np.outer(stakes, weights * (y - values) / (1 - y))) @ counts
        merged = (in_excess / (limits[1] - limits[0]) + (y - centre) * in_weight) / (1 - y)
        growth -= stakes * unseen + (odds * merged) ** 2 / 2
        return np.logaddexp.reduce(_LOG_WEALTH + growth) > -log_delta * (1 + 1000 * num.MARGIN)

    bound = num.bisect(is_rejected, np.array(centre), np.ones(()))
    return scale.from_unit(float(bound) * (1 + num.MARGIN))
