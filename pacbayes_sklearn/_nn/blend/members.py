"""Training the blend's members: steps, perceptrons, kernels, and models of whole vectors."""

import math
import threading
import warnings
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from torch import Tensor, nn
from torch.linalg import cholesky, eigh, solve_triangular
from torch.nn import functional as F

from ..._data.split import Indices, Seeds
from ..._fit.protocol import TrainingRows
from ...bounds._numerics import Floats
from ..train import runtime
from ..train.learner import FirstLayerRule, input_noise
from ..train.loop import CrossEntropy, Phase, Schedule, TrainingSettings
from ..train.mlp import NoisyInput
from .network import Additive, Embedding, Perceptrons, RadialUnits, Ramps, Words, word_vectors
from .sample import CHUNK_ROWS, FoldedLabels, FoldedRows, Member, learn_weights, ramps_between

# A step function of each column, found by boosting. It catches exact amounts that matter.
_MAX_COLUMNS = 128
_MAX_STEPS = 1024  # over all columns
_ROUNDS, _PATIENCE = 150, 5
_RATE, _RIDGE = 0.7, 2.0


def _candidate_steps(rows: FoldedRows, columns: Tensor) -> tuple[Tensor, Tensor]:
    """The two neighbouring values that each step lies between: columns × steps, padded by inf."""
    ordered = rows.ordered[columns]
    is_gap = ordered.diff() > rows.resolution(columns)
    limits = torch.arange(1, min(255, int(2 * math.sqrt(rows.n_rows))) + 1, device=columns.device)
    totals = torch.minimum(is_gap.sum(1)[:, None], limits).sum(0)
    limit = int((totals <= _MAX_STEPS).sum())
    # Steps are spread evenly over the gaps if those are few, and else mostly over the rows.
    gaps = is_gap.cumsum(1)
    below = torch.arange(1, rows.n_rows, device=columns.device) / rows.n_rows
    level = torch.where(gaps[:, -1:] > limit, ((gaps / gaps[:, -1:] + below) / 2 * limit), gaps)
    level = torch.where(is_gap, level.ceil(), 0).cummax(1).values
    chosen = level.diff(prepend=torch.zeros_like(level[:, :1])) > 0
    column, rank = chosen.nonzero(as_tuple=True)
    place = (chosen.cumsum(1) - 1)[chosen]
    start, stop = ordered.new_full((2, len(columns), int(chosen.sum(1).max()) + 1), math.inf)
    start[column, place], stop[column, place] = ordered[column, rank], ordered[column, rank + 1]
    return start, stop


def _boost(rows: FoldedRows, bins: Tensor, n_bins: int) -> tuple[Tensor, Tensor, Tensor]:
    """One model for each fold. Every round adds each column's best step, weighted by its gain.

    `bins` is columns × rows. Return the models' mean score for each column, bin and class, each
    step's total gain, and the out-of-fold scores. Two classes need one score, against the first.
    """
    n_columns, n_outputs = len(bins), rows.n_classes - (rows.n_classes == 2)
    every_bin = torch.arange(n_columns * n_bins, device=bins.device)
    bins = bins + every_bin[::n_bins, None]
    in_order, order = bins.flatten().sort(stable=True)
    rows_by_bin, starts = order % rows.n_rows, torch.searchsorted(in_order, every_bin)
    bins_by_row, position = bins.T.contiguous(), every_bin[:n_bins, None, None]
    unseen = F.one_hot(rows.folds, rows.n_folds)[:, :, None].float()
    seen, targets = 1 - unseen, rows.targets[:, None, -n_outputs:]

    def for_every_class(scores: Tensor) -> Tensor:
        return torch.cat([-scores, scores], -1) / 2 if n_outputs == 1 else scores

    constant = rows.constant_scores(0.02)
    constant = constant.diff() if n_outputs == 1 else constant
    scores = constant.repeat(rows.n_rows, rows.n_folds, 1)
    table = (constant / n_columns).expand(n_columns, n_bins, rows.n_folds, n_outputs)
    gains, least_loss, misses = torch.zeros_like(table[:, :, 0, 0]), math.inf, 0
    for _ in range(_ROUNDS):
        p = scores.sigmoid() if n_outputs == 1 else scores.softmax(2)
        slope, curve = (targets - p) * seen, p * (1 - p) * seen
        both = torch.cat([slope, curve], 1).flatten(1)
        left = F.embedding_bag(rows_by_bin, both, starts, mode="sum")
        left = left.view(n_columns, n_bins, 2, rows.n_folds, n_outputs).cumsum(1)
        right = left[:, -1:] - left
        low, high = (side[:, :, 0] / (side[:, :, 1] + _RIDGE) for side in (left, right))
        gain, best = (low * left[:, :, 0] + high * right[:, :, 0]).max(1, keepdim=True)
        weight = gain / (gain.amax(0) + 1e-9)
        low, high = low.gather(1, best) * weight, high.gather(1, best) * weight
        direction = torch.where(position > best, high, low)
        change = F.embedding_bag(bins_by_row, direction.view(len(every_bin), -1), mode="sum")
        change = change.view_as(scores)
        ridge = _RIDGE / 4 * (high - low).square().sum((0, 1)) + 1e-9
        size = _RATE * (slope * change).sum(0) / ((curve * change.square()).sum(0) + ridge)
        scores, table = scores + size * change, table + size * direction
        # Not scatter_add, whose order of adding varies on a GPU, and so would that of the steps.
        gains = gains + ((position == best) * (gain * weight * size)).sum((2, 3))
        unseen_scores = for_every_class((scores * unseen).sum(1))
        loss = float(F.cross_entropy(unseen_scores, rows.labels))
        if loss < least_loss:
            least_loss, misses, kept = loss, 0, (table, gains, unseen_scores)
        elif (misses := misses + 1) > _PATIENCE:
            break
    return for_every_class(kept[0].mean(2)), kept[1], kept[2]


def fit_additive(rows: FoldedRows) -> tuple[Member, Ramps]:
    """The member, and the steps that it reads, most useful first. They follow `rows.encoding`."""
    columns = rows.ranked[: min(_MAX_COLUMNS, 12 * _MAX_COLUMNS // rows.n_classes)]
    start, stop = _candidate_steps(rows, columns)
    bins = torch.searchsorted(start, rows.x.T[columns].contiguous())
    table, gains, unseen_scores = _boost(rows, bins, start.shape[1])
    used = ((gains > 0) & start.isfinite()).nonzero()
    column, place = used[gains[tuple(used.T)].argsort(descending=True, stable=True)].T
    steps = rows.centred(ramps_between(columns[column], start[column, place], stop[column, place]))
    jumps = table[column, place + 1] - table[column, place]
    module = Additive(len(rows.encoding), jumps.T, table[:, 0].sum(0) - steps.low @ jumps)
    return Member(module, unseen_scores, expected_weight=0.15), steps


# One small MLP for each fold, trained by gradient descent as one batch.
_RAMP_GAIN = 0.7
_NOISE = 0.3  # times a single network's input noise, as the other members also smooth
_SMOOTHING = 0.05
_LEAST_EFFECT = 0.01  # that a unit must have on a score, to be kept


class FoldNetworks(nn.Module):
    """The networks in training. Weights are folds × outputs × inputs; biases have one input."""

    def __init__(self, rows: FoldedRows, n_rows: int, width: int, seeds: Seeds) -> None:
        super().__init__()
        self.encoding, n_ramps = rows.encoding, len(rows.encoding) - rows.n_columns
        gain = F.pad(torch.ones_like(rows.explained), (0, n_ramps), value=_RAMP_GAIN)
        ramp_noise = 0.15 * _RAMP_GAIN * (250 / n_rows) ** 0.25
        noise = F.pad(input_noise(rows.explained, n_rows), (0, n_ramps), value=ramp_noise)
        gain *= rows.relevance(0.4)[rows.encoding.column]
        self.noisy = NoisyInput(gain, _NOISE * noise, seeds("inputs"))

        source, sizes = runtime.generator(seeds("weights")), [len(gain), width, 2 * width // 3]
        weights, biases = [], []
        for n_in, n_out in pairwise([*sizes, rows.n_classes]):
            shape = rows.n_folds, n_out, n_in
            normal = torch.randn(shape, generator=source, dtype=torch.float32, device=runtime.CPU)
            weights.append(normal.clamp(-2, 2) / math.sqrt(n_in))
            biases.append(weights[-1].new_zeros(rows.n_folds, n_out, 1))
        biases[0].uniform_(-1, 1, generator=source)  # so some units respond to extreme inputs
        weights[-1] *= 0.2  # so that the biases decide the first predictions
        biases[-1] += rows.constant_scores(0.1).cpu()[:, None]
        self.weight1, self.weight2, self.weight3 = map(nn.Parameter, weights)
        self.bias1, self.bias2, self.bias3 = map(nn.Parameter, biases)
        self.to(rows.x.device)

    def each(self, x: Tensor) -> Tensor:
        """Scores, as folds × classes × rows."""
        features = self.noisy(self.encoding(x)).T
        hidden = torch.addmm(self.bias1.flatten(0, 1), self.weight1.flatten(0, 1), features)
        hidden = hidden.relu_().view(len(self.weight1), -1, len(x))
        hidden = torch.baddbmm(self.bias2, self.weight2, hidden).relu_()
        return torch.baddbmm(self.bias3, self.weight3, hidden)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean scores, which are what skorch's callbacks read, and then each network's."""
        scores = self.each(x)
        return scores.detach().mean(0).T, scores

    @torch.no_grad()
    def member(self, rows: FoldedRows) -> Member:
        scores = torch.cat([self.each(part) for part in rows.x.split(CHUNK_ROWS)], dim=2)
        w1, b1 = self.weight1.flatten(0, 1) * self.noisy.relevance, self.bias1.flatten()
        w2, b2 = torch.block_diag(*self.weight2), self.bias2.flatten()
        w3, b3 = torch.cat(list(self.weight3), dim=1) / rows.n_folds, self.bias3.mean(0).flatten()
        # Training leaves many features and units with next to no effect. Their means replace them.
        first = F.linear(rows.features, w1, b1).relu_()
        second = F.linear(first, w2, b2).relu_()
        gains = w3.abs() @ w2.abs()
        in0 = _is_used(rows.features, (gains.amax(0)[:, None] * w1).norm(dim=0, keepdim=True))
        in1, in2 = _is_used(first, gains), _is_used(second, w3.abs())
        b2, b3 = b2 + w2 @ (first.mean(0) * ~in1), b3 + w3 @ (second.mean(0) * ~in2)
        w1, b1, w2, b2, w3 = w1[in1][:, in0], b1[in1], w2[in2][:, in1], b2[in2], w3[:, in2]
        layers = {"weight1": w1, "bias1": b1, "weight2": w2, "bias2": b2, "weight": w3, "bias": b3}
        module = Perceptrons(used=in0.nonzero()[:, 0], **layers)
        every = torch.arange(rows.n_rows, device=scores.device)
        return Member(module, scores[rows.folds, :, every], expected_weight=0.3)


def _is_used(units: Tensor, gains: Tensor) -> Tensor:
    effect = (units.amax(0) - units.amin(0)) * gains.amax(0)
    return effect >= effect.max().clamp(max=_LEAST_EFFECT)


class _OutsideOwnFold(CrossEntropy):
    """Each network's cross-entropy on the rows of the other networks' folds."""

    def __init__(self, folds: Tensor, rows: FoldedRows, smoothing: float) -> None:
        super().__init__(None, smoothing=smoothing)
        by_class, by_fold = (rows.x.new_ones(n).diag() for n in (rows.n_classes, rows.n_folds))
        self.folds, self.targets = folds, (1 - smoothing) * by_class + smoothing / rows.n_classes
        self.counts = (by_fold - 1) / (rows.n_folds - 1)  # negative, as the logarithms are

    def of_batch(self, logits: Tensor, y: Tensor, index: Tensor) -> Tensor:
        logs = (logits[1].log_softmax(1) * self.targets.index_select(1, y)).sum(1)
        counts = self.counts.index_select(1, self.folds.index_select(0, index))
        return (logs * counts).sum() / len(y)


def fold_phase(
    rows: FoldedRows,
    every_row: runtime.DeviceRows,
    folds: Tensor,
    settings: TrainingSettings,
    length: float,
    seeds: Seeds,
) -> Phase:
    """How `FoldNetworks` train: on `every_row`, of which `rows` may be only a sample."""
    n = len(every_row)
    steps, batch = length * 60 * (n / 50) ** 0.42, max(125, int(1.8 * math.sqrt(n)))
    tuned = {"momentum": 0.8, "weight_decay": 0.12, "smoothing": _SMOOTHING}
    schedule = settings.applied_to(Schedule.of_steps("adam", 0.08, steps, batch, n, **tuned), n)
    loss = _OutsideOwnFold(folds, rows, schedule.smoothing)
    rule = FirstLayerRule(lasso=0.2 / n / (rows.n_folds - 1), muon_rate=2.5)
    return Phase(settings, every_row, every_row.every(), schedule, loss, seeds("batches"), rule)


# Kernel ridge regression, which needs no training steps and is often best on a few hundred rows.
# It is solved with training rows as its centres, and then moved to centres that are not rows.
# Formulas: Rasmussen and Williams, "Gaussian Processes for Machine Learning", chapters 5 and 8.
_RIDGES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_JITTER = 0.003
_METRIC_STEPS, _METRIC_ROWS, _METRIC_RATE = 12, 400, 0.25
_COLUMN_SPREAD = 0.3  # the prior's deviation for the logarithm of a column's scale
_SET_SIZE, _MAX_ROUNDS, _SMOOTHNESS = 5, 5, 0.2
_COPY_DISTANCE, _STEP = 0.2, 0.5  # where two random rows are about 1 apart
_GRID = 0.5  # in standard deviations of a column


def _kernel(a: Tensor, b: Tensor) -> Tensor:
    exponents = torch.addmm(b.square().sum(1), a, b.T, beta=-1, alpha=2)
    return exponents.sub_(a.square().sum(1, keepdim=True)).exp_()


def _unit_distance(features: Tensor, scale: Tensor) -> Tensor:
    """`scale`, resized to put two random rows a distance of 1 apart."""
    return scale / ((2 * features.square().mean(0) @ scale.square()).sqrt() + 1e-6)


def _learn_metric(rows: FoldedRows) -> tuple[Tensor, float]:
    """A scale for each feature, and a ridge: some Adam steps on the marginal likelihood.

    What is learnt are logarithms: of each column's scale, of all scales, of the ramps' scales,
    and of the ridge. The gradient is written out, which is several times faster than autograd.
    """
    column, n_columns = rows.encoding.column, rows.n_columns
    is_ramp = (torch.arange(len(column), device=column.device) >= n_columns).float()
    of_column = F.one_hot(column[n_columns:], n_columns).float()
    start = _unit_distance(rows.features, rows.relevance(0.15)[column])
    logs, momentum, square = start.new_zeros(3, n_columns + 3)
    precision = torch.ones_like(logs)
    precision[:n_columns] = _COLUMN_SPREAD**-2
    targets = rows.targets - rows.targets.mean(0)
    size = min(rows.n_rows, _METRIC_ROWS)
    evidence = math.sqrt(rows.n_classes - 1) / 2 * rows.n_rows / size

    def current() -> tuple[Tensor, Tensor]:
        return start * (logs[column] + logs[-3] + logs[-2] * is_ramp).exp(), 0.15 * logs[-1].exp()

    for step in range(_METRIC_STEPS):
        batch = (step * size + torch.arange(size, device=column.device)) % rows.n_rows
        scale, ridge = current()
        x, y = rows.features[batch] * scale, targets[batch]
        kernel = _kernel(x, x)
        covariance = kernel + 1
        covariance.diagonal().add_(ridge + _JITTER)
        inverse = torch.cholesky_inverse(cholesky(covariance))
        weights = inverse @ y
        by_entry = evidence * (inverse - weights @ weights.T * size / ((weights * y).sum() + 1e-9))
        by_distance = by_entry * kernel
        by_feature = 4 * ((x * (by_distance @ x)).sum(0) - by_distance.sum(1) @ x.square())
        by_column = by_feature[:n_columns] + by_feature[n_columns:] @ of_column
        shared = torch.stack([by_feature.sum(), by_feature @ is_ramp, by_entry.trace() * ridge])
        gradient = torch.cat([by_column, shared]) + precision * logs
        momentum.lerp_(gradient, 0.5)
        square.lerp_(gradient.square(), 0.1)
        # The prior's curvature damps the steps of columns that the data say little about.
        spread = square / (1 - 0.9 ** (step + 1)) + (2 * _METRIC_RATE * precision).square()
        rate = _METRIC_RATE * (1 - 0.7 * step / _METRIC_STEPS) / (1 - 0.5 ** (step + 1))
        logs -= rate * momentum / spread.sqrt()
    scale, ridge = current()
    return scale, float(ridge) + _JITTER


def _unseen_scores(rows: FoldedLabels, basis: Tensor, inverses: Tensor, targets: Tensor) -> Tensor:
    """Each ridge's scores for rows left out: singly or, if they come in groups, a fold at a time.

    `basis` has orthogonal columns; `inverses` is 1 / (their squared lengths + ridge), by ridge.
    """
    if not rows.grouped:
        fitted = basis @ (inverses[:, :, None] * (basis.T @ targets))
        leverage = (inverses @ basis.square().T + 1 / rows.n_rows).clamp(max=0.9995)
        return targets - (targets - fitted) / (1 - leverage[:, :, None])
    scores = targets.new_empty(len(inverses), *targets.shape)
    for fold in range(rows.n_folds):
        out = rows.folds == fold
        held = basis[out]
        gram, moments = held.T @ held, basis.T @ (targets * ~out[:, None])
        for own, inverse in zip(scores, inverses, strict=True):
            own[out] = held @ torch.linalg.solve((1 / inverse).diag() - gram, moments)
    return scores


def doubtful_rows(rows: FoldedLabels, scores: Tensor, count: int) -> Tensor:
    """`count` random rows, favouring those that another member's `scores` are unsure about.

    These lie near the classes' borders, where a centre is worth two that are placed at random.
    """
    doubt = 1.001 - (scores.softmax(1) * rows.targets).sum(1)
    ranks = torch.arange(1, rows.n_rows + 1, device=scores.device)
    uniform = ranks.to(scores.dtype) / (rows.n_rows + 1)  # the rows are in random order
    return (uniform.log() / doubt).argsort(descending=True, stable=True)[:count]


def _set_means(points: Tensor, labels: Tensor, units: Tensor) -> Tensor:
    """Trimmed means of disjoint sets of neighbours: of one class if possible, in five `units`."""
    distances = (torch.cdist(points, points) + 1e3 * (labels[:, None] != labels)).cpu().numpy()
    is_free, sets = np.ones(len(points), bool), np.empty((0, _SET_SIZE), int)
    owners = units.cpu().numpy()
    while len(np.unique(owners[is_free])) >= _SET_SIZE:
        near = np.where(is_free, distances[is_free.argmax()], np.inf).argsort()[: is_free.sum()]
        members = near[np.sort(np.unique(owners[near], return_index=True)[1])[:_SET_SIZE]]
        is_free[members], sets = False, np.vstack([sets, members])
    return points[torch.as_tensor(sets, device=points.device)].sort(1).values[:, 1:-1].mean(1)


def blurred(directions: Tensor, is_one_row: Tensor) -> Tensor:
    """Unit vectors, except that one which points at a single row keeps only its signs."""
    unit = F.normalize(directions)
    signs = unit.sign() / (unit.abs().sum(1, keepdim=True) + 1e-12)  # so that signs @ unit is 1
    return torch.where(is_one_row[:, None], signs, unit)


def _new_centres(
    x: Tensor, old: Tensor, labels: Tensor, units: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    """Centres that are not rows, with weights that imitate ``_kernel(x, old) @ weight``.

    The first centres are means of several rows. Each round then adds a centre near each mean, in
    the direction in which the imitation is worst. All are rounded to a coarse grid, since exact
    sums of rows could be solved for the rows.
    """
    n_classes, grid = weight.shape[1], _GRID * x.std(0) + 1e-12
    target = _kernel(old, old) @ weight
    is_distinct = ~(torch.cdist(old, old) < _COPY_DISTANCE).tril(-1).any(1)
    is_lone = F.one_hot(labels[is_distinct], n_classes).sum(0) < 2

    def stepped(starts: Tensor, classes: Tensor, centres: Tensor, weight: Tensor) -> Tensor:
        """A step from each start, along the gradient of its class's score."""
        terms = _kernel(starts, centres) * weight.T[classes]
        gradients = terms @ centres - terms.sum(1, keepdim=True) * starts
        return ((starts + _STEP * blurred(gradients, is_lone[classes])) / grid).round() * grid

    def imitation(new: Tensor) -> Tensor:
        """Least squares at the old centres, plus the distance in the kernel's norm."""
        basis = _kernel(old, new)
        centred = basis - basis.mean(0)
        gram = centred.T @ centred + _SMOOTHNESS * _kernel(new, new)
        gram.diagonal().add_(_SMOOTHNESS * _JITTER)
        return torch.linalg.solve(gram, centred.T @ target + _SMOOTHNESS * basis.T @ weight)

    means = _set_means(old[is_distinct], labels[is_distinct], units[is_distinct])
    means = F.pad(means, (0, 0, 0, 1))  # and the origin
    means, every = (means / grid).round() * grid, torch.arange(n_classes, device=x.device)
    likeliest = (_kernel(means, old) @ weight).argsort(dim=1, descending=True, stable=True)
    new = torch.cat([means, stepped(means[-1].expand(n_classes, -1), every, old, weight)])
    for rank in range(min(n_classes + 1, _MAX_ROUNDS)):
        missing = torch.cat([old, new]), torch.cat([weight, -imitation(new)])
        new = torch.cat([new, stepped(means, likeliest[:, rank % n_classes], *missing)])
    return new, imitation(new)


def fit_kernel(
    rows: FoldedLabels,
    features: Tensor,
    scale: Tensor,
    chosen: Tensor,
    expected_weight: float,
    ridges: tuple[float, ...] = _RIDGES,
) -> Member:
    """Regress the classes on kernels around the `chosen` rows, and then replace those centres."""
    x = features * scale
    basis = _kernel(x, centres := x[chosen])
    among_centres = _kernel(centres.double(), centres.double())  # rounding could outgrow the jitter
    among_centres.diagonal().add_(_JITTER)
    root = cholesky(among_centres).float()
    basis = solve_triangular(root.T, basis.sub_(basis.mean(0)), upper=True, left=False)
    lengths, rotation = eigh(basis.T @ basis)
    basis = basis @ rotation
    inverses = 1 / (lengths.clamp(min=0) + x.new_tensor(ridges)[:, None])
    frequencies = rows.targets.mean(0)
    targets = rows.targets - frequencies
    unseen = _unseen_scores(rows, basis, inverses, targets)
    best = (unseen - targets).square().sum((1, 2)).argmin()
    weight = rotation @ (inverses[best, :, None] * (basis.T @ targets))
    weight = solve_triangular(root.T, weight, upper=True)

    del basis
    centres, weight = _new_centres(x, centres, rows.labels[chosen], rows.units[chosen], weight)
    scores = unseen[best] + frequencies
    gain = rows.gain(scores)
    pull, offset, metric = 2 * centres * scale, -centres.square().sum(1), scale.square()[None]
    bias = gain * (frequencies - _kernel(x, centres).mean(0) @ weight)
    module = RadialUnits(pull=pull, offset=offset, metric=metric, weight=gain * weight.T, bias=bias)
    return Member(module, gain * scores, expected_weight)


def fit_radial(rows: FoldedRows, n_centres: int, scores: Tensor) -> list[Member]:
    """One member with a learnt metric on columns and ramps, and one on the plain columns.

    `scores` are another member's, out of fold.
    """
    (scale, ridge), chosen = _learn_metric(rows), doubtful_rows(rows, scores, n_centres)
    columns = rows.features[:, : rows.n_columns]
    plain = _unit_distance(columns, torch.ones_like(columns[0]))
    learnt = fit_kernel(rows, rows.features, scale, chosen, 0.4, (ridge,))
    return [learnt, fit_kernel(rows, columns, plain, chosen, 0.25)]


# Members that compare whole rows, for columns that mean little alone: words and embeddings.
_CAP = 30  # times the median entry
_RARITY_POWER = 0.75
_LIBLINEAR = threading.Lock()  # it shuffles rows with one generator for the whole process


def _linear_models(vectors: sparse.csr_matrix, labels: Indices, n_classes: int) -> Floats:
    """A support vector machine, class means and naive Bayes, each as weights above a bias row."""
    machine, means, bayes = models = np.zeros((3, vectors.shape[1] + 1, n_classes))
    machine[-1] = -1
    if len(present := np.unique(labels)) > 1:
        with _LIBLINEAR, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svm = LinearSVC(dual=True, tol=0.1, random_state=0).fit(vectors, labels)
        signs = np.array([-1, 1]) if len(present) == 2 else 1  # two classes share one score
        machine[:, present] = np.vstack([svm.coef_.T, svm.intercept_]) * signs

    one_hot = sparse.eye_array(n_classes, format="csr")[labels]
    means[:-1] = normalize((vectors.T @ one_hot).toarray(), axis=0)

    counts = vectors.maximum(0)
    sums, total = (counts.T @ one_hot).toarray(), counts.sum() + 1e-9
    # Every word gets two made-up uses, so that no logarithm is of zero.
    logs = np.log(sums * total / (sums.sum(0) + 1e-3) + 2 * total / max(counts.nnz, 1))
    bayes[:-1] = (logs - logs.mean(1, keepdims=True)) * len(labels) / total
    return models


def _combine(rows: FoldedLabels, scores: Tensor, expected: list[float]) -> tuple[Floats, Tensor]:
    """A factor for each model's out-of-fold `scores`, and their sum under those factors."""
    gains = np.array([rows.gain(own) for own in scores])
    logits = scores.cpu().numpy() * gains[:, None, None]
    factors = gains * learn_weights(logits, rows.labels.cpu().numpy(), expected)[0]
    return factors, (scores.new_tensor(factors)[:, None, None] * scores).sum(0)


def fit_words(
    rows: FoldedLabels, every: TrainingRows, folds: Indices, sample: Indices, columns: Indices
) -> Member:
    """Three linear models of the sparse `columns`, as one. `rows` are ``every[sample]``."""
    inputs, labels = every.inputs, every.codes
    uses = inputs.indices[is_used := np.isin(inputs.indices, columns) & (inputs.data != 0)]
    counts = np.bincount(uses, minlength=inputs.shape[1])
    rarity = (1 + np.log((1 + len(every)) / (1 + counts))) ** _RARITY_POWER * (counts > 0)
    cap = _CAP * np.median(np.abs(inputs.data[is_used])) if len(uses) else 1.0
    vectors = word_vectors(inputs, cap, rarity)
    vectors.eliminate_zeros()
    vectors.indices, vectors.indptr = sparse.safely_cast_index_arrays(vectors)  # for liblinear

    scores = np.zeros((3, rows.n_rows, rows.n_classes))
    for fold in np.unique(folds[sample]):
        models = _linear_models(vectors[folds != fold], labels[folds != fold], rows.n_classes)
        is_held = folds[sample] == fold
        scores[:, is_held] = [vectors[sample[is_held]] @ own[:-1] + own[-1] for own in models]

    tensor = rows.targets.new_tensor
    factors, unseen = _combine(rows, tensor(scores), [0.5, 0.3, 0.3])
    model = np.einsum("m,mwc->wc", factors, _linear_models(vectors, labels, rows.n_classes))
    weight, bias = model[:-1], tensor(model[-1])
    # The weights of words that only one row has would show which of them are in the same row. So
    # each gets the mean of all such words in its class.
    lone = (vectors[:, counts == 1] != 0).T @ sparse.eye_array(rows.n_classes, format="csr")[labels]
    weight[counts == 1] = lone @ (lone.T @ weight[counts == 1] / np.c_[lone.sum(0).T].clip(min=1))
    module = Words(cap=tensor([cap]), rarity=tensor(rarity), weight=tensor(weight), bias=bias)
    return Member(module, unseen, 1.0)


def _unseen_cosines(rows: FoldedLabels, directions: Tensor, sums: Tensor) -> Tensor:
    """Each row's cosine with each class's sum, without that row or, in groups, its fold."""
    if not rows.grouped:
        products, own = directions @ sums.T, rows.targets * directions.square().sum(1, keepdim=True)
        squares = sums.square().sum(1) - 2 * rows.targets * products + own
        return (products - own) / squares.clamp(min=1e-4).sqrt()
    cosines = torch.empty_like(rows.targets)
    for fold in range(rows.n_folds):
        out = rows.folds == fold
        cosines[out] = directions[out] @ F.normalize(rows.targets[~out].T @ directions[~out]).T
    return cosines


def fit_embedding(rows: FoldedLabels, vectors: Tensor, n_centres: int) -> Member:
    """The nearest class mean and a kernel, both by the cosine between centred `vectors`."""
    centre = vectors.mean(0)
    directions = F.normalize(vectors - centre)
    sums = rows.targets.T @ directions
    cosines = _unseen_cosines(rows, directions, sums)
    chosen = doubtful_rows(rows, rows.gain(cosines) * cosines, n_centres)
    kernel = fit_kernel(rows, directions, torch.ones_like(centre), chosen, 0.7)
    scores = torch.stack([cosines, kernel.unseen_scores])
    (by_means, by_kernel), unseen = _combine(rows, scores, [0.4, kernel.expected_weight])
    for name in ("weight", "bias"):
        kernel.module.get_buffer(name).mul_(by_kernel)
    # Only a single row, or copies of it, add up to a vector as long as their number.
    means = by_means * blurred(sums, sums.norm(dim=1) > 0.98 * rows.targets.sum(0))
    return Member(Embedding(centre, means, [kernel.module] if by_kernel else []), unseen, 1.0)
