"""The blend as it predicts: an ordinary module, made of a few plain tensor operations.

Pickles depend on the names in this file.
"""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_matrix
from sklearn.preprocessing import normalize
from torch import Tensor, nn
from torch.nn import functional as F

from ...bounds._numerics import Floats
from ..pacbayes.stochastic import StochasticNetwork
from ..train.runtime import DeviceRows, rows_per_chunk

_CERTAIN = 1e30  # the score of a class that was answered early


class _Constant(nn.Module):
    """Its tensors are buffers, so that no prior or posterior is put on them."""

    weight: Tensor  # of the last layer, in those that give scores
    bias: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, value in tensors.items():
            self.register_buffer(name, value.detach().clone(memory_format=torch.contiguous_format))


class Ramps(_Constant):
    """Features ``clamp(x[column]·slope + offset, low, high)``; each tensor has one entry a feature.

    With far limits a feature is a scaled column, and with a steep slope it is a step.
    """

    column: Tensor
    slope: Tensor
    offset: Tensor
    low: Tensor
    high: Tensor

    def forward(self, x: Tensor) -> Tensor:
        lines = x.index_select(1, self.column).mul_(self.slope).add_(self.offset)
        return lines.clamp_min_(self.low).clamp_max_(self.high)  # three times as fast as `clamp_`

    @classmethod
    def none(cls, device: torch.device) -> "Ramps":
        empty = torch.zeros(0, dtype=torch.float32, device=device)
        return cls(column=empty.long(), slope=empty, offset=empty, low=empty, high=empty)

    def __len__(self) -> int:
        return len(self.column)

    def reading(self, column: Tensor) -> "Ramps":
        """The same features, for a table that has their columns at these positions."""
        return Ramps(**{**dict(self.named_buffers()), "column": column})

    def then(self, other: "Ramps") -> "Ramps":
        return Ramps(**{n: torch.cat([v, other.get_buffer(n)]) for n, v in self.named_buffers()})


class Additive(_Constant):
    """Scores that are linear in the features from `start` on. `weight` is classes × features."""

    def __init__(self, start: int, weight: Tensor, bias: Tensor) -> None:
        super().__init__(weight=weight, bias=bias)
        self.start, self.stop = start, start + weight.shape[1]

    def forward(self, features: Tensor) -> Tensor:
        # With so few outputs, this order is ten times as fast as `F.linear`.
        return (self.weight @ features[:, self.start : self.stop].T).T + self.bias


class Perceptrons(_Constant):
    """The mean score of several two-layer ReLU networks, side by side, on the `used` features."""

    weight1: Tensor
    bias1: Tensor
    weight2: Tensor
    bias2: Tensor

    def forward(self, features: Tensor) -> Tensor:
        used = getattr(self, "used", None)  # old models read the first features
        x = features[:, : self.weight1.shape[1]] if used is None else features.index_select(1, used)
        hidden = F.linear(x, self.weight1, self.bias1).relu_()
        return F.linear(F.linear(hidden, self.weight2, self.bias2).relu_(), self.weight, self.bias)


class RadialUnits(_Constant):
    """Scores that are linear in exp(-|s·(x - c)|²), for centres c and the first features x.

    The square is expanded: `pull` holds 2s²c for each centre, `offset` -|sc|² and `metric` s².
    """

    pull: Tensor
    offset: Tensor
    metric: Tensor

    def forward(self, features: Tensor) -> Tensor:
        x = features[:, : self.metric.shape[1]]
        exponents = F.linear(x, self.pull, self.offset).sub_(F.linear(x * x, self.metric))
        return F.linear(exponents.exp_(), self.weight, self.bias)


class Words(_Constant):
    """Scores that are linear in a sparse vector, once it is damped, weighted and of unit length.

    `weight` is columns × classes. `rarity` is 0 for the columns that are no part of the vector.
    """

    cap: Tensor
    rarity: Tensor

    def forward(self, x: Tensor) -> Tensor:
        vector = x.abs().minimum(self.cap).sqrt_() * x.sign() * self.rarity
        return F.normalize(vector) @ self.weight + self.bias

    def of_sparse(self, rows: csr_matrix) -> Tensor:
        """The same for CSR rows, at a cost that follows their entries."""
        vectors = word_vectors(rows, float(self.cap), self.rarity.numpy())
        return torch.from_numpy(vectors @ self.weight.numpy()) + self.bias


def word_vectors(rows: csr_matrix, cap: float, rarity: Floats) -> csr_matrix:
    """The vectors of `Words`, for CSR rows."""
    vectors = rows.astype(np.float64)
    vectors.sum_duplicates()
    values, weights = vectors.data, rarity[vectors.indices]
    vectors.data = np.sign(values) * np.sqrt(np.minimum(np.abs(values), cap)) * weights
    return normalize(vectors, copy=False)


class Embedding(_Constant):
    """Scores from the direction in which the last columns point, as seen from `centre`."""

    centre: Tensor

    def __init__(self, centre: Tensor, weight: Tensor, kernels: Sequence[nn.Module]) -> None:
        super().__init__(centre=centre, weight=weight)
        self.kernels = nn.ModuleList(kernels)

    def forward(self, x: Tensor) -> Tensor:
        direction = F.normalize(x[:, -self.centre.shape[0] :] - self.centre)
        scores = F.linear(direction, self.weight)
        return sum((kernel.forward(direction) for kernel in self.kernels), scores)


class EarlyAnswer(_Constant):
    """Scores from the first, quick members. A class that is ahead by `lead` is the answer."""

    lead: Tensor

    def forward(self, member_scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Scores, the class that is ahead, and by how much its lead exceeds the one required."""
        scores = F.linear(member_scores[:, : self.weight.shape[1]], self.weight, self.bias)
        values, classes = scores.topk(2)
        return scores, classes[:, 0], values[:, 0] - values[:, 1] - self.lead


class LastLayer(nn.Module):
    """Each member's class scores, side by side -> `shares`, a dense layer that adds them up.

    That layer holds a blend's only parameters, and so the only weights that PAC-Bayes makes random.
    In the rare row where it contradicts an early answer, the early scores take the place of its
    own. So a row with an early answer needs the slow members only for its probabilities.
    """

    def __init__(self, shares: nn.Linear, early: EarlyAnswer | None) -> None:
        super().__init__()
        self.shares = shares
        self.add_module("early_answer", early)

    @property
    def early(self) -> EarlyAnswer | None:
        return self._modules.get("early_answer")  # type: ignore[return-value]  # old models lack it

    def forward(self, x: Tensor) -> Tensor:
        scores = self.shares.forward(x)
        if self.early is None:
            return scores
        early_scores, answers, excess = self.early.forward(x)
        is_overruled = (excess > 0) & (scores.argmax(1) != answers)
        return torch.where(is_overruled[:, None], early_scores, scores)


class BlendNetwork(LastLayer):
    """Rows -> features -> each member's class scores -> the last layer."""

    def __init__(
        self,
        features: Ramps,
        members: Sequence[nn.Module],
        shares: nn.Linear,
        early: EarlyAnswer | None,
    ) -> None:
        super().__init__(shares, early)
        self.features, self.members = features, nn.ModuleList(members)
        self.widest_fixed_layer = max(len(value) for value in self.buffers())

    def member_scores(self, x: Tensor) -> Tensor:
        # A call through nn.Module, in place of `forward`, costs as much as a layer.
        features = self.features.forward(x) if len(self.features) else x
        inputs = (x if isinstance(m, Words | Embedding) else features for m in self.members)
        return torch.cat([m.forward(own) for m, own in zip(self.members, inputs, strict=True)], 1)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.member_scores(x))

    def deciding_scores(self, x: Tensor, rounding: Tensor | float = 0) -> Tensor:
        """Scores with the same top class as `forward`'s. Rows with an early answer stop there.

        A row gets NaN if an error of `rounding` in its lead could decide whether it stops.
        """
        if self.early is None:
            return self.forward(x)
        features, members = self.features.forward(x), list(self.members)
        n_quick = self.early.weight.shape[1] // self.shares.out_features
        quick_scores = torch.cat([member.forward(features) for member in members[:n_quick]], dim=1)
        scores, answers, excess = self.early.forward(quick_scores)
        scores.scatter_(1, answers[:, None], _CERTAIN)
        if len(rest := (excess <= 0).nonzero()[:, 0]):
            features = features[rest]
            slow = [member.forward(features) for member in members[n_quick:]]
            scores[rest] = self.shares.forward(torch.cat([quick_scores[rest], *slow], dim=1))
        return scores.masked_fill_((excess.abs() < rounding)[:, None], torch.nan)

    @property
    def takes_sparse(self) -> bool:
        return not any(isinstance(member, Embedding) for member in self.members)

    def of_sparse(self, rows: csr_matrix) -> Tensor:
        """`forward` for CSR rows. Only the columns that features are made of become dense."""
        used, position = np.unique(self.features.column.numpy(), return_inverse=True)
        table = torch.from_numpy(rows[:, used].toarray()).double()
        features = self.features.reading(torch.from_numpy(position)).forward(table)
        scores = [m.of_sparse(rows) if isinstance(m, Words) else m(features) for m in self.members]
        return super().forward(torch.cat(scores, dim=1))


@torch.no_grad()
def last_layer_only(
    posterior: StochasticNetwork, rows: DeviceRows, index: Tensor
) -> tuple[StochasticNetwork, DeviceRows, Tensor]:
    """A blend's posterior as its last layer alone, with that layer's inputs for these rows.

    Monte Carlo trials then need not run the members, which are not random.
    """
    if not isinstance(posterior.network, BlendNetwork):
        return posterior, rows, index
    blend = copy.deepcopy(posterior.network).double()  # as in `predict`
    parts = index.split(rows_per_chunk(blend, rows.width, rows.device))
    scores = torch.cat([blend.member_scores(rows.batch(part)[0].double()) for part in parts])
    scored = DeviceRows(scores, rows.labels[index].cpu().numpy(), rows.device)
    last_layer = LastLayer(blend.shares, blend.early)  # the weights keep their names
    return copy.deepcopy(posterior, {id(posterior.network): last_layer}), scored, scored.every()
