"""Blocks of rows, which turn the AUC, or its difference between two models, into a mean.

The rows are partitioned at random into blocks that each hold both classes. Each block's share of
misordered pairs is an independent loss with the right mean, so a partition gives a bound on a
mean. Where partitions differ much, the bound reported is a low quantile over many of them, each
at a smaller δ. The proof is in ``docs/maths.md``.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._numerics import Floats, Integers, generator_from

# Block losses are rounded at random, without bias, to a grid. A certificate that stores several
# partitions uses the coarse one, to stay small.
_FINE_GRID = np.arange(-384, 385) / 384
_STEPS = np.array([1, 2, 4, 8, *range(16, 385, 16)])
_COARSE_GRID = np.concatenate([-_STEPS[::-1], [0], _STEPS]) / 384


class _Class:
    """One class's ranks, by model and row, in an order that depends on nothing but the ranks."""

    def __init__(self, ranks: Integers, groups: ArrayLike | None) -> None:
        joint = ranks[0] * (ranks[-1].max() + 1) + ranks[-1]
        order, units = np.argsort(joint), np.arange(joint.size)
        if groups is not None:  # they are numbered by a checksum of their ranks
            codes = np.unique(groups, return_inverse=True)[1][order]
            checksums = np.bincount(codes, np.sqrt(joint[order] + math.pi))
            units = np.argsort(np.argsort(checksums))[codes]
            order, units = order[np.argsort(units, kind="stable")], np.sort(units)
        self.ranks, self.units, self.n_units = ranks[:, order], units, int(units[-1]) + 1
        self.weights = 1 / np.bincount(units)[units]  # so that each group counts once
        self.content = np.vstack([self.ranks, units]).astype("<i4").tobytes()

    def partition(self, n_blocks: int, rng: np.random.Generator) -> Integers:
        """Each row's block. A block takes whole groups."""
        return (rng.permutation(self.n_units) % n_blocks)[self.units]


def summarise(
    positive_scores: ArrayLike,
    negative_scores: ArrayLike,
    incumbent_positive: ArrayLike | None = None,
    incumbent_negative: ArrayLike | None = None,
    *,
    positive_groups: ArrayLike | None = None,
    negative_groups: ArrayLike | None = None,
) -> dict[str, Any]:
    """The fields of `Ranking` evidence. Ties count a half. Scores may be infinite, but not NaN.

    With the incumbent's scores on the same rows, the loss is this model's minus the incumbent's.
    With a group code for each row, a pair is a random row from a random group of each class.
    The result depends only on how the scores rank: not on the order of the rows, nor on which
    class is called positive.
    """
    models = [(positive_scores, negative_scores)]
    if incumbent_positive is not None and incumbent_negative is not None:
        models.append((incumbent_positive, incumbent_negative))
    lowest, n_positive = 1.0 - len(models), np.size(positive_scores)
    if not n_positive or not np.size(negative_scores):
        return {"n_deals": 0, "lower": lowest}
    scores = [np.concatenate(model) for model in models]
    if any(np.isnan(own).any() for own in scores):
        raise ValueError("Scores must not be NaN. Give every row a score.")
    ranks = np.array([np.unique(own, return_inverse=True)[1] for own in scores], dtype=np.int64)
    flipped = ranks.max(axis=1, keepdims=True) - ranks
    positive, negative = np.s_[:, :n_positive], np.s_[:, n_positive:]
    # Either class may play the positive one, so take whichever reading sorts first.
    high, low = min(
        (_Class(ranks[positive], positive_groups), _Class(ranks[negative], negative_groups)),
        (_Class(flipped[negative], negative_groups), _Class(flipped[positive], positive_groups)),
        key=lambda pair: (pair[0].n_units, pair[0].content, pair[1].content),
    )
    rng = generator_from(high.content + low.content)
    n_blocks, n_kept, n_made = _design(high.n_units, low.n_units)
    grid = _FINE_GRID if n_made == 1 else _COARSE_GRID
    partitions = (_block_losses(high, low, n_blocks, rng) for _ in range(n_made))
    counts = np.array([_tally(losses, grid, rng) for losses in partitions])
    mean = counts @ grid / n_blocks
    margin = 2 * np.sqrt(np.abs(counts @ grid**2 / n_blocks - mean**2) / n_blocks)
    orders = [np.argsort(np.round(margin + side * mean, 12), kind="stable") for side in (1, -1)]
    kept = counts[np.concatenate([order[:n_kept] for order in orders])]
    used = kept.any(axis=0)
    return {
        "misordered": float(_block_losses(high, low, 1, rng)[0]),
        "values": grid[used].tolist(),
        "deal_counts": kept[:, used].tolist(),
        "n_deals": n_made,
        "lower": lowest,
    }


def _design(n_rarer: int, n_other: int) -> tuple[int, int, int]:
    """The numbers of blocks, of partitions kept for each side, and of partitions made.

    Larger blocks compare more pairs, but each bound on a mean adds one block at the worst loss.
    Where blocks are small, partitions differ more and a lower quantile is tighter. Where one
    class is ten times the other, they differ little, and a single one gets the whole δ.
    """
    total = n_rarer + n_other
    rows_of_rarer = min(max(0.4 * n_rarer**0.25 * math.sqrt(2 * n_rarer / total), 1), 8)
    n_blocks = round(n_rarer / rows_of_rarer)
    if n_other >= 10 * n_rarer:
        return n_blocks, 1, 1
    n_kept = min(max(3_000_000 // total, 3), 10)
    rows_per_block = total / n_blocks
    made_per_kept = 10 if rows_per_block < 2.75 else 6 if rows_per_block < 3.5 else 3
    return n_blocks, n_kept, n_kept * made_per_kept


def _block_losses(high: _Class, low: _Class, n_blocks: int, rng: np.random.Generator) -> Floats:
    """For one partition, each block's share of pairs in which `high` ranks below `low`."""
    high_blocks, low_blocks = high.partition(n_blocks, rng), low.partition(n_blocks, rng)
    n_high, n_low = np.bincount(high_blocks, high.weights), np.bincount(low_blocks, low.weights)
    shares = []
    for high_ranks, low_ranks in zip(high.ranks, low.ranks, strict=True):
        # Rows are sorted by block and then by rank, so that one running total serves all blocks.
        keys, queries = high_blocks << 32 | high_ranks, low_blocks << 32 | low_ranks
        order, asked = np.argsort(keys), np.argsort(queries)
        keys, queries, running = keys[order], queries[asked], np.r_[0, high.weights[order].cumsum()]
        below = running[keys.searchsorted(queries)] + running[keys.searchsorted(queries, "right")]
        wrong = np.bincount(low_blocks[asked], below / 2 * low.weights[asked]) / n_low
        shares.append(np.clip((wrong - (n_high.cumsum() - n_high)) / n_high, 0, 1))
    return shares[0] - sum(shares[1:])


def _tally(losses: Floats, grid: Floats, rng: np.random.Generator) -> NDArray[np.intp]:
    """How many losses fall on each value of the grid, after rounding without bias."""
    position = np.interp(losses, grid, np.arange(grid.size))
    below = position.astype(np.intp)
    return np.bincount(below + (rng.random(losses.size) < position - below), minlength=grid.size)
