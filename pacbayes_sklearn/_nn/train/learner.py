"""The learners of one network: an MLP on a table, or a user's own torch module."""

import copy
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from ..._certify import context
from ..._data.split import Seeds
from ..._data.validation import class_weights
from ..._fit.protocol import FitResult, Learned, Learner, Trained, TrainingRows
from ..._fit.thresholds import out_of_fold_scores
from ...bounds._numerics import Floats
from ..blend.network import BlendNetwork
from ..blend.sample import learn_weights
from ..pacbayes.certifiers import PACBayesCertifier
from ..predictors import FixedNetwork
from . import adapter, loop, runtime
from .adapter import Layout, Scorer
from .loop import Phase, Schedule, Trainer, TrainingSettings, UpdateRule, one_group
from .mlp import NoisyInput, build_mlp
from .runtime import trainable

_PROBE_ROWS = 128


@dataclass(frozen=True, kw_only=True)
class LearnedNetwork(Learned):
    """A network that can serve as it is, or as the centre of a prior."""

    network: nn.Module
    history: Sequence[Any] = ()
    probe: Tensor | None = None  # a few of the training rows, preprocessed
    error_estimate: float = 0.25  # from the training rows, if it was asked for


def _description(network: nn.Module) -> str:
    """Which kind of network this is, for the certificate's summary."""
    if isinstance(network, Scorer):
        return f"your own module, a {type(network.module).__name__}"
    if isinstance(network, BlendNetwork):
        return "the default blend of several models"
    *hidden, _ = (part.out_features for part in network.children() if isinstance(part, nn.Linear))
    return f"a single network, with hidden_layer_sizes={tuple(hidden)}"


@dataclass(frozen=True, kw_only=True)
class NetworkLearner(Learner):
    is_network = True
    merges_columns = True

    device: torch.device
    settings: TrainingSettings | None  # None leaves the network at its initial weights
    estimates_error: bool = False

    def class_weights(self, rows: TrainingRows) -> Any:
        return class_weights(self.settings and self.settings.class_weight, rows.classes, rows.codes)

    def train(
        self,
        network: nn.Module,
        rows: TrainingRows,
        tensors: runtime.DeviceRows,
        seeds: Seeds,
        schedule: Schedule,
        rule: UpdateRule = one_group,
    ) -> dict[str, Any]:
        """Train `network` in place, and return what that adds to a `LearnedNetwork`."""
        assert self.settings is not None
        schedule, every = self.settings.applied_to(schedule, len(rows)), tensors.every()
        loss = loop.CrossEntropy(self.class_weights(rows), smoothing=schedule.smoothing)
        n_withheld = min(len(rows) // 6, 2000) if self.estimates_error else 0
        phase = Phase(self.settings, tensors, every, schedule, loss, seeds("batches"), rule)
        with runtime.threads_for(network):
            history = Trainer(network, replace(phase, n_withheld=n_withheld)).run()
        counts = [epoch["withheld_errors"] for epoch in history if "withheld_errors" in epoch]
        estimate = error_estimate(sum(counts), n_withheld * len(counts))
        return {"history": history, "error_estimate": estimate}

    def learned(
        self,
        network: nn.Module,
        rows: TrainingRows,
        tensors: runtime.DeviceRows,
        assumptions: tuple[str, ...] = (),
        **trained: Any,
    ) -> LearnedNetwork:
        spread = tensors.every()[:: 1 + len(rows) // runtime.rows_per_batch(network, _PROBE_ROWS)]
        if self.settings and self.settings.callbacks:
            assumptions = (context.CALLBACKS, *assumptions)
        return LearnedNetwork(
            predictor=FixedNetwork(network),
            device=tensors.device,
            attributes=loop.history_attributes(trained.get("history", ())),
            assumptions=assumptions,
            record={"trained_model": _description(network)},
            network=network,
            probe=tensors.batch(spread)[0] if self.settings else None,
            **trained,
        )


_ROW_LENGTH = 10.0


@dataclass(frozen=True)
class FirstLayerRule:
    """Muon and a group lasso on the first layer, where the columns come in."""

    lasso: float
    muon_rate: float = 4.0  # as a multiple of Adam's rate

    def __call__(self, network: nn.Module, schedule: Schedule) -> loop.Groups:
        (first, *others), times = network.parameters(), self.muon_rate
        own = {"lr": times * schedule.rate, "weight_decay": schedule.weight_decay / times}
        return [{"params": others}, {"params": [first], "lasso": self.lasso, **own}]


@dataclass(frozen=True, kw_only=True)
class MLPLearner(NetworkLearner):
    hidden: tuple[int, ...]
    activation: str
    dropout: float = 0.0

    @runtime.plain_torch(grad=True)
    def learn(self, rows: TrainingRows, seeds: Seeds) -> LearnedNetwork:
        if rows.inputs.ndim != 2:
            raise ValueError(
                f"The preprocessor gives rows of shape {rows.inputs.shape[1:]}. Flatten them, or "
                "use SelfCertifiedClassifier with a module that takes them."
            )
        sizes = [rows.inputs.shape[1], *self.hidden, len(rows.classes)]
        network = build_mlp(sizes, self.activation, self.dropout, seeds("weights")).to(self.device)
        tensors = runtime.DeviceRows(rows.inputs, rows.codes, self.device)
        if self.settings is None or self.settings.epochs == 0:
            return self.learned(network, rows, tensors)

        n = len(rows)
        steps, batch = 80 * (n / 50) ** 0.33, max(128, int(2 * math.sqrt(n)))
        rule: UpdateRule = one_group
        if self.settings.solver == "sgd":  # plain, for published protocols
            schedule = Schedule.of_steps("sgd", 0.01, 4 * steps, batch, n)
        else:
            tuned = {"momentum": 0.8, "weight_decay": 0.2, "smoothing": 0.1}
            schedule = Schedule.of_steps("adam", 0.02, steps, batch, n, **tuned)
            self._start_well(network, rows, seeds, schedule.smoothing)
            with runtime.threads_for(network):
                network = nn.Sequential(_input_layer(rows, tensors, seeds), *network)
            # Each word occurs in so few rows that the lasso would switch all of them off.
            rule = FirstLayerRule(lasso=0 if sparse.issparse(rows.inputs) else 0.5 / n)
        trained = self.train(network, rows, tensors, seeds, schedule, rule)
        return self.learned(network, rows, tensors, **trained)

    @torch.no_grad()
    def _start_well(self, network: Any, rows: TrainingRows, seeds: Seeds, smoothing: float) -> None:
        """Start near the scores with the least loss among those that ignore the input.

        A network that starts elsewhere can switch off all its units on the way there, and then
        never predicts a rare class.
        """
        if len(network) > 1:  # spread the biases out, so that some units respond to extreme inputs
            bias, source = network[0].bias, runtime.generator(seeds("biases"))
            bias.copy_(torch.empty_like(bias, device=runtime.CPU).uniform_(-1, 1, generator=source))
        weights, n_classes = self.class_weights(rows), len(rows.classes)
        mass = np.bincount(rows.codes, None if weights is None else weights[rows.codes], n_classes)
        scores = np.log((1 - smoothing) * mass / (mass.sum() or 1) + smoothing / n_classes)
        network[-1].weight.mul_(0.2)  # so that the biases decide the first predictions
        network[-1].bias.copy_(torch.from_numpy(scores - scores.mean()))


class CostedMLPLearner(MLPLearner):
    """One MLP, whose class weights act as costs, as a blend's do.

    It fits its training rows so well that weights in its loss alone would do too little. So its
    scores are calibrated out of fold, and then shifted.
    """

    def log_costs(self, rows: TrainingRows) -> Floats:
        """Added to calibrated scores, these make the top class the one of least expected cost."""
        if (weights := self.class_weights(rows)) is None:
            return np.zeros(len(rows.classes))
        is_present = np.bincount(rows.codes, minlength=len(weights)) > 0
        return np.log(np.where(is_present, weights, weights.min()).astype(np.float64) + 1e-30)

    def learn(self, rows: TrainingRows, seeds: Seeds) -> LearnedNetwork:
        learned, settings = super().learn(rows, seeds), self.settings
        is_unsuited = not learned.history or rows.resampled or len(rows) < 50
        if settings is None or settings.class_weight is None or is_unsuited:
            return learned
        plain = {item.name: getattr(self, item.name) for item in fields(MLPLearner)}
        twin = MLPLearner(**{**plain, "settings": replace(settings, callbacks=(), verbose=0)})
        probabilities, codes = out_of_fold_scores(twin, rows, seeds, enough=1500)
        costs = self.log_costs(rows)
        if not len(codes) or costs.min() < costs.max() - 30:  # a weight of 0 hid its class
            return learned
        # Scores are relative to the classes' frequencies, which are all that a factor of 0 leaves.
        counts = np.bincount(rows.codes, minlength=len(costs))
        start = costs + (usual := np.log(counts + 0.5))
        scores = np.log(probabilities + 1e-30) - start
        (factor,), bias = learn_weights(scores[None], codes, [1.0], bias=usual)
        if factor < 0.3 and counts[counts > 0].min() < 10:
            return learned  # the folds that lacked a rare class's rows say nothing of this network
        *_, weight, last_bias = (tensor.detach() for tensor in learned.network.parameters())
        weight.mul_(factor)
        last_bias.mul_(factor).add_(torch.from_numpy(bias + costs - factor * start).to(last_bias))
        return replace(learned, predictor=FixedNetwork(learned.network))


def input_noise(explained: Tensor, n_rows: int) -> Tensor:
    """More noise for more columns and fewer rows, and less on columns that predict the class."""
    return min(1.2, 0.26 * (len(explained) / 30 * 250 / n_rows) ** 0.45) * (1 - explained) ** 0.75


@torch.no_grad()
def _input_layer(rows: TrainingRows, tensors: runtime.DeviceRows, seeds: Seeds) -> NoisyInput:
    """Scale each column by how much of it the class explains, and add noise to the others."""
    n, n_classes = len(rows), len(rows.classes)
    deviation, explained = _column_statistics(tensors, n_classes)
    relevance = (explained + 2 * (n_classes - 1) / n) ** 0.4
    noise = input_noise(explained, n)
    relevance /= relevance.square().mean().sqrt()
    if sparse.issparse(rows.inputs) or not rows.encoded or rows.vectors_from is not None:
        # Only the encoder's dense columns are known to have unit scale. Rows with a much smaller
        # norm, such as embeddings, are scaled up, or the first layer's biases would dominate them.
        enough = min(_ROW_LENGTH, math.sqrt(tensors.width) / 2)
        gain = max(1.0, enough / (float(deviation.norm()) or enough))
        relevance, noise = gain * relevance, gain * noise * deviation
    return NoisyInput(relevance, noise, seeds("inputs"))


def _column_statistics(rows: runtime.DeviceRows, n_classes: int) -> tuple[Tensor, Tensor]:
    """Each column's standard deviation, and the share of its variance that the class explains."""
    sums = torch.zeros((n_classes, rows.width), dtype=torch.float64, device=rows.device)
    squares, counts = torch.zeros_like(sums[0]), torch.zeros_like(sums[:, 0])
    for index in rows.every().split(max(1, 2**22 // max(rows.width, n_classes))):
        x, y = rows.batch(index)
        x, members = x.double(), nn.functional.one_hot(y, n_classes).double()
        sums += members.T @ x
        squares += x.square_().sum(0)
        counts += members.sum(0)
    mean = sums.sum(0) / len(rows)
    variance = (squares / len(rows) - mean.square()).clamp(min=0)
    between = counts / len(rows) @ (sums / counts.clamp(min=1)[:, None] - mean).square()
    return variance.sqrt().float(), (between / (variance + 1e-9)).clamp(max=0.99).float()


_LARGE = 10**6  # trainable weights
_BATCH = 32  # for fine-tuning


@dataclass(frozen=True, kw_only=True)
class ModuleLearner(NetworkLearner):
    merges_columns = False  # the module fixes the width

    module: Any
    module_params: Mapping[str, Any]
    layout: Layout | None
    output_labels: tuple[Any, ...]  # the class that each of the module's outputs stands for
    device_is_auto: bool

    def learn(self, rows: TrainingRows, seeds: Seeds) -> LearnedNetwork:
        return runtime.run_on(partial(self._learn, rows, seeds), self.device, self.device_is_auto)

    @runtime.plain_torch(grad=True)
    def _learn(self, rows: TrainingRows, seeds: Seeds, device: torch.device) -> LearnedNetwork:
        shape, trained = rows.inputs.shape[1:], {}
        with runtime.borrowed_generator(seeds("module"), device):
            module = adapter.instantiate(self.module, dict(self.module_params))
            network = adapter.adapt(module, shape, self.layout, self.output_labels)
            noise = torch.rand((6, *shape), dtype=torch.float32) * 2
            adapter.audit(network, noise)  # before training, so that a refusal comes quickly
            adapter.check_gradients(network, noise)
            network.to(device)(noise.to(device))  # fails if a tensor stays on the CPU
            tensors = runtime.DeviceRows(rows.inputs, rows.codes, device)
            network.n_frozen_layers = adapter.count_frozen_layers(network)
            if self.settings and self.settings.epochs != 0:
                shortcut = adapter.after_frozen_layers(network, tensors, tensors.every())
                trainee, inputs = shortcut or (network, tensors)
                schedule = _schedule(network, self.settings.solver, len(rows))
                trained = self.train(trainee, rows, inputs, seeds, schedule)
        if self.settings:
            adapter.freeze_normalisation(network)
        assumptions = context.PRETRAINED, context.PURE_MODULE
        return self.learned(network, rows, tensors, assumptions, **trained)


@dataclass(frozen=True)
class ModuleCertifier:
    """Runs `inner`, and then audits the module again.

    Trained weights and real rows can show faults that the learner's audit could not.
    """

    inner: PACBayesCertifier

    @runtime.plain_torch(grad=True)
    def certify(self, trained: Trained) -> FitResult:
        learned, n_classes = trained.learned, len(trained.table.classes)
        if self.inner.stays_near_the_prior and _is_large(learned.network):
            network = _with_only_its_head_free(learned.network, n_classes)
            trained = replace(trained, learned=replace(learned, network=network))
        sample = runtime.DeviceRows(trained.inputs, trained.table.codes, runtime.CPU)
        x = sample.batch(sample.index(trained.split.representatives[:16]))[0]
        with runtime.borrowed_generator(trained.seeds("module again"), learned.device):
            result = self.inner.certify(trained)
            adapter.audit(result.posterior.mean().network, x)
        return result


def _is_large(network: nn.Module) -> bool:
    return sum(weight.numel() for weight in trainable(network)) > _LARGE


@torch.no_grad()
def is_pretrained(network: nn.Module) -> bool:
    """Whether it is large, and its largest trainable matrices are no longer random.

    The largest singular value of an m × n matrix of independent entries is close to their
    deviation times √m + √n. In MiniLM, ResNet-18 and DINOv2 it is typically 1.7 to 2.5 times that.
    """

    def excess(weight: Tensor) -> float:
        corner = weight.flatten(1)[:512, :512]
        expected = corner.std() * sum(map(math.sqrt, corner.shape))
        return float(torch.linalg.matrix_norm(corner - corner.mean(), 2) / (expected + 1e-30))

    matrices = sorted((w for w in trainable(network) if w.ndim > 1), key=Tensor.numel)[-5:]
    return _is_large(network) and bool(matrices) and statistics.median(map(excess, matrices)) > 1.2


def _with_only_its_head_free(network: nn.Module, n_classes: int) -> nn.Module:
    """A copy, frozen but for its last dense layer with an output for each class, if it has one.

    Making millions of good weights random adds more KL than it could save in errors.
    """
    network = copy.deepcopy(network)
    dense = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    heads = [trainable(layer) for layer in dense if layer.out_features == n_classes]
    if heads and heads[-1]:
        network.requires_grad_(False)
        for weight in heads[-1]:
            weight.requires_grad_(True)
    return network


def _schedule(network: nn.Module, solver: str, n_rows: int) -> Schedule:
    """Ten epochs from scratch. Three to ten to fine-tune, at 2e-4 for MiniLM and 4e-5 for BERT."""
    if solver != "adam" or not is_pretrained(network):
        steps = max(300, 10 * n_rows / 128)
        return Schedule.of_steps(solver, 0.005, steps, 128, n_rows, weight_decay=0.05)
    rate = min(4500 / sum(weight.numel() for weight in network.parameters()), 5e-4)
    steps = min(max(150, 3 * n_rows / _BATCH), 10 * n_rows / _BATCH)
    return Schedule.of_steps("adam", rate, steps, _BATCH, n_rows, weight_decay=0.01)


def error_estimate(n_errors: int, n_rows: int) -> float:
    """The error of a half-trained network on a few rows, shrunk towards a typical error."""
    return min((n_errors + 0.4) / (n_rows + 3), 0.5)
