"""Training: what is minimised, the schedule and optimiser, and the loop itself.

None of these choices can affect a certificate's validity. No other module imports skorch.
"""

import copy
import math
import reprlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from skorch import NeuralNet, callbacks
from skorch.history import History
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import Subset

from ..._progress import progress_bar
from ...bounds import kl_inverse_upper
from .. import replay
from ..pacbayes.stochastic import StochasticNetwork
from ..replay import per_step
from .adapter import Scorer, keeps_its_statistics
from .runtime import DeviceRows, cudnn, generator, tensors_in, trainable

ObjectiveFunction = Callable[[Tensor, Tensor, int], Tensor]  # of the risk, the KL and n


class CrossEntropy(nn.Module):
    """Cross-entropy, weighted by class. With a `floor` on probabilities it lies in [0, 1]."""

    class_weights: Tensor | None

    def __init__(self, class_weights: Any, *, smoothing: float = 0.0, floor: float | None = None):
        super().__init__()
        weights = None if class_weights is None else torch.from_numpy(class_weights)
        self.register_buffer("class_weights", weights)
        self.smoothing = smoothing
        self.ceiling = None if floor is None else -math.log(floor)

    def per_row(self, logits: Tensor, y: Tensor) -> Tensor:
        losses = F.cross_entropy(logits, y, reduction="none", label_smoothing=self.smoothing)
        return losses if self.ceiling is None else losses.clamp(max=self.ceiling) / self.ceiling

    def forward(self, logits: Tensor, y: Tensor) -> Tensor:
        losses = self.per_row(logits, y)
        return (losses if self.class_weights is None else losses * self.class_weights[y]).mean()

    def of_batch(self, logits: Tensor, y: Tensor, index: Tensor) -> Tensor:
        """What training minimises. `index` says which of the phase's rows these are."""
        return self(logits, y)


class SmoothError(CrossEntropy):
    """A smooth stand-in for the 0-1 error, which a certificate counts.

    Like the error, it does not change when all logits are scaled, so training does not add KL
    merely to make them larger. It saturates slowly, so a class whose rows are all wrong at first
    still has a gradient.
    """

    def per_row(self, logits: Tensor, y: Tensor) -> Tensor:
        losses = super().per_row(logits * (7 * (logits.var(dim=1).mean() + 1e-12).rsqrt()), y)
        return losses / (losses + 2)


@dataclass
class Objective:
    """The formula of a bound, with a differentiable loss in place of the error.

    "lambda" and "kl" are minima over a free parameter (λ, or Catoni's β), which `refresh`
    sets to its best value between epochs. At that β the gradient is the implicit one of kl⁺.
    """

    name: str | ObjectiveFunction
    n_samples: int
    delta: float
    kl_weight: float
    free: float = 1.0
    weight_rises: bool = False  # to 1 by halfway, so that training ends on the bound itself
    progress: Callable[[], float] = float  # the share of the steps that are done; training sets it

    def _rising_weight(self) -> float:
        return min(1.0, self.kl_weight + 2 * self.progress() * (1 - self.kl_weight))

    def _complexity(self, kl: Tensor) -> Tensor:
        constant = 1.0 if self.name == "catoni" else 2 * math.sqrt(self.n_samples)
        weight = per_step(self._rising_weight) if self.weight_rises else self.kl_weight
        return (weight * kl + math.log(constant / self.delta)) / self.n_samples

    def __call__(self, risk: Tensor, kl: Tensor) -> Tensor:
        if callable(self.name):
            # Training starts at a KL of 0, where a square root has no gradient.
            value = self.name(risk, (self.kl_weight * kl).clamp(min=1e-12), self.n_samples)
            if isinstance(value, Tensor) and value.numel() == 1 and value.grad_fn is not None:
                return value.reshape(())
            raise ValueError(
                "objective(risk, kl, n_samples) must return one number, worked out from the "
                "tensors risk and kl with torch's operations so that it has a gradient; got "
                f"{value!r:.80}."
            )
        if self.name == "bbb":
            return risk + self.kl_weight * kl / self.n_samples
        b = self._complexity(kl)
        if self.name == "classic":
            return risk + (b / 2).sqrt()
        if self.name == "quad":
            return ((risk + b / 2).sqrt() + (b / 2).sqrt()).square()
        free = per_step(lambda: self.free)
        if self.name == "lambda":
            return (risk + b / free) / (1 - free / 2)
        return torch.expm1(-free * risk - b) / per_step(lambda: math.expm1(-self.free))

    def refresh(self, risk: Tensor, kl: Tensor) -> None:
        if self.name not in ("lambda", "kl"):
            return
        q, b = min(max(float(risk), 1e-4), 0.9), float(self._complexity(kl))
        if not (math.isfinite(q) and math.isfinite(b)):
            return  # training reports the divergence
        if self.name == "lambda":
            self.free = 2 / (math.sqrt(2 * q / b + 1) + 1)
        else:
            self.free = best_beta(q, b)


def best_beta(risk: float, complexity: float) -> float:
    """The β at which Catoni's bound is least, where it equals kl⁺(risk, complexity)."""
    bound = min(kl_inverse_upper(risk, complexity), 1 - 1e-6)
    return math.log(bound * (1 - risk) / (risk * (1 - bound)))


Auto = Literal["auto"]


@dataclass(frozen=True)
class Schedule:
    """Solver "adam" is AdamW with linear decay; "sgd" keeps its rate."""

    solver: str
    rate: float
    epochs: int
    batch_size: int
    momentum: float = 0.9
    weight_decay: float = 0.0
    smoothing: float = 0.0  # of the labels

    @classmethod
    def of_steps(
        cls, solver: str, rate: float, steps: float, batch: int, n_rows: int, **for_adam: float
    ) -> "Schedule":
        epochs = math.ceil(steps / math.ceil(n_rows / batch))
        options = for_adam if solver == "adam" else {"momentum": 0.95}
        return cls(solver, rate, epochs, batch, **options)

    def optimizer(self, groups: "Groups") -> torch.optim.Optimizer:
        # Fused kernels need weights in the usual memory order, which channels_last is not.
        fused = all(weight.is_contiguous() for group in groups for weight in group["params"])
        shared: dict[str, Any] = {"weight_decay": self.weight_decay, "fused": fused}
        if self.solver == "sgd":
            return torch.optim.SGD(groups, self.rate, self.momentum, **shared)
        return _AdamWithMuon(groups, self.rate, (self.momentum, 0.99), **shared)


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """What the user has set for one phase. "auto" leaves a default schedule as it is."""

    name: str  # of the phase, in progress bars and errors
    solver: str = "adam"
    rate: float | Auto = "auto"
    epochs: int | Auto = "auto"
    momentum: float | Auto = "auto"
    batch_size: int | Auto = "auto"
    weight_decay: float | Auto = "auto"
    smoothing: float | Auto = "auto"
    class_weight: Any = None
    callbacks: tuple[Any, ...] = ()
    verbose: int = 0

    def applied_to(self, schedule: Schedule, n_rows: int) -> Schedule:
        steps = schedule.epochs * math.ceil(n_rows / schedule.batch_size)
        # If the user sets only the batch size or only the epochs, the other is adjusted to keep
        # the number of steps.
        if self.batch_size != "auto":
            passes = math.ceil(steps / math.ceil(n_rows / self.batch_size))
            schedule = replace(schedule, batch_size=int(self.batch_size), epochs=passes)
        elif self.epochs != "auto":
            size = min(max(32, math.ceil(n_rows * self.epochs / steps)), schedule.batch_size)
            schedule = replace(schedule, batch_size=size)
        names = "rate", "epochs", "momentum", "weight_decay", "smoothing"
        chosen = {name: getattr(self, name) for name in names}
        return replace(schedule, **{k: v for k, v in chosen.items() if v != "auto"})


Groups = list[dict[str, Any]]  # an optimiser's parameter groups
UpdateRule = Callable[[Any, Schedule], Groups]  # makes them for a network


def one_group(network: nn.Module, schedule: Schedule) -> Groups:
    return [{"params": trainable(network)}]


class _AdamWithMuon(torch.optim.AdamW):
    """AdamW, except that a group with a "lasso" gets that group lasso and is updated by Muon.

    The lasso penalises the norm of each input's weights, which switches useless inputs off.
    Muon (Jordan et al., "Muon: An optimizer for hidden layers in neural networks") moves
    along weak directions as fast as strong ones, which matters when columns are correlated.
    torch's own version computes in bfloat16, which is slow on most CPUs.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"] if "lasso" in group else ():
                gradient, weight.grad = weight.grad, None  # so that AdamW passes over it
                norms = weight.square().sum(-2, keepdim=True).sqrt_()
                gradient.addcdiv_(weight, norms.add_(1e-8), value=group["lasso"])
                beta, rate, state = group["betas"][0], group["lr"], self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].mul_(beta).add_(gradient)
                weight.mul_(1 - rate * group["weight_decay"])
                direction = _orthogonalise(gradient.add_(momentum, alpha=beta))
                if isinstance(rate, Tensor):  # as in a CUDA graph, where `alpha` is a constant
                    direction, rate = direction.mul_(rate), 1
                weight.sub_(direction, alpha=rate)
        return super().step(closure)

    def _accelerator_graph_capture_health_check(self) -> None:
        """In torch 2.13, this check on every step starts CUDA even for weights on the CPU."""
        if self.param_groups[0]["params"][0].device.type != "cpu":
            super()._accelerator_graph_capture_health_check()


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push singular values towards 1 by three Newton-Schulz steps on the small Gram matrix.

    It may be a stack of matrices.
    """
    if matrix.shape[-2] > matrix.shape[-1]:
        return _orthogonalise(matrix.mT).mT
    add_product = torch.addmm if matrix.ndim == 2 else torch.baddbmm
    matrix = matrix / (torch.linalg.vector_norm(matrix, dim=(-2, -1), keepdim=True) + 1e-12)
    gram, factors = matrix @ matrix.mT, []
    for remaining in (2, 1, 0):
        factor = add_product(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal(dim1=-2, dim2=-1).add_(3.4445)
        factors.append(factor)
        if remaining:
            gram = factor @ gram @ factor
    return factors[2] @ (factors[1] @ factors[0]) @ matrix


_RISING_SHARE = 0.05  # share of the steps over which Adam's rate rises
_DIVERGED_GROWTH = 1e6  # growth of the largest weight that counts as divergence


@dataclass(frozen=True)
class Phase:
    """One run of training: its rows, its loss and its schedule."""

    settings: TrainingSettings
    rows: DeviceRows
    index: Tensor
    schedule: Schedule
    loss: CrossEntropy
    seed: int
    rule: UpdateRule = one_group
    n_withheld: int = 0  # rows kept out of the first half of the epochs, to count the errors on


def _own_copy(item: Any) -> Any:
    """A callback, or a pair of a name and one, that training may change."""
    if isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str):
        return item[0], _own_copy(item[1])
    if not all(hasattr(item, name) for name in dir(callbacks.Callback) if name.startswith("on_")):
        raise TypeError(
            "callbacks must hold skorch callbacks, or pairs of a name and one; got "
            f"{reprlib.repr(item)}. Subclass skorch.callbacks.Callback."
        )
    try:
        return copy.deepcopy(item)
    except (TypeError, RuntimeError, ValueError):  # it holds an open file or a logger's connection
        return copy.copy(item)


def _check_callback(name: str, callback: Any) -> None:
    loads_the_best = isinstance(callback, callbacks.Checkpoint) and callback.load_best
    if loads_the_best or isinstance(callback, callbacks.LoadInitState):
        raise ValueError(
            f"Callback {name} loads weights from a file. Another fit may have written it after "
            "seeing this fit's certification rows, which would void the certificate. Remove it, "
            "or use EarlyStopping(load_best=True), which keeps its weights in memory."
        )
    if str(getattr(callback, "monitor", "")).startswith("valid_"):
        raise ValueError(
            f"Callback {name} monitors {callback.monitor!r}, but no rows are set aside for "
            'validation. Pass monitor="train_loss".'
        )
    if isinstance(callback, callbacks.EpochScoring) and not callback.use_caching:
        raise ValueError(f"Callback {name} must score the epoch's outputs. Pass use_caching=True.")
    if getattr(callback, "on_train", True) is False:
        raise ValueError(
            f"Callback {name} scores validation rows, but none are set aside. Pass on_train=True."
        )


class Trainer(ClassifierMixin, NeuralNet):
    """skorch's loop, but it holds out no rows, never waits for the device, and obeys Ctrl-C."""

    def __init__(self, module: nn.Module, phase: Phase) -> None:
        super().__init__(
            module,
            phase.loss,
            lr=phase.schedule.rate,
            max_epochs=phase.schedule.epochs,
            batch_size=phase.schedule.batch_size,
            train_split=None,
            callbacks=[_own_copy(callback) for callback in phase.settings.callbacks],
            device=phase.rows.device,
            predict_nonlinearity=partial(torch.softmax, dim=1),
            verbose=0,
        )
        self._phase, self._step = phase, 0
        self._in_use = phase.index  # the rows that the next epoch trains on
        if phase.n_withheld:
            order = torch.randperm(len(phase.index), generator=generator(phase.seed + 1))
            self._withheld, self._in_use = phase.index[order].tensor_split([phase.n_withheld])
        n_rows = len(phase.index)  # BatchNorm needs two rows in each batch
        self._n_batches = max(1, min(math.ceil(n_rows / self.batch_size), n_rows // 2))
        self._shuffler = generator(phase.seed, phase.rows.device)
        self._kept_in_eval = list(filter(keeps_its_statistics, module.modules()))

    def _training_mode(self) -> None:
        self.module_.train()
        for layer in self._kept_in_eval:
            layer.eval()

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        return [("epoch_timer", callbacks.EpochTimer())]

    def initialize_optimizer(self, triggered_directly: Any = None) -> "Trainer":
        schedule = self._phase.schedule
        self.optimizer_ = schedule.optimizer(self._phase.rule(self.module_, schedule))
        own = any(isinstance(callback, callbacks.LRScheduler) for _, callback in self.callbacks_)
        annealed = schedule.solver == "adam" and not own
        self._annealed = [(g, g["lr"]) for g in self.optimizer_.param_groups] if annealed else []
        return self

    def load_params(self, *args: Any, **kwargs: Any) -> None:
        raise ValueError("A callback may not load weights, which may have seen all the rows.")

    @property
    def classes_(self) -> Any:
        """For scorers, which see each label as its index."""
        output = self.evaluation_step(self._phase.rows.batch(self._phase.index[:1]))
        return np.arange((output[0] if isinstance(output, tuple) else output).shape[1])

    def predict(self, X: Any) -> Any:
        return self.predict_proba(X).argmax(axis=1)

    def _measures(self, loss: Tensor) -> tuple[Tensor, ...]:
        """What to minimise, and then whatever else `_end_epoch` is to get from each step."""
        return (loss,)

    def _progress(self) -> float:
        return self._step / (self.max_epochs * self._n_batches)

    def _rate(self, peak: float) -> float:
        total = self.max_epochs * self._n_batches
        rise = min(1.0, (self._step + 1) / max(1.0, _RISING_SHARE * total))
        return peak * rise * (1 - self._progress())

    def _learn(self) -> tuple[Tensor, ...]:
        """One step, on the rows at `_index`. Without callbacks, a CUDA graph can replay it."""
        phase, index = self._phase, replay.per_step(lambda: self._index)
        batch = phase.rows.batch(index)
        if phase.settings.callbacks:
            self.notify("on_batch_begin", batch=batch, training=True)
            self._training_mode()  # a callback that predicts leaves it
        for group, peak in self._annealed:
            group["lr"] = replay.per_step(partial(self._rate, peak))
            group["capturable"] = replay.is_capturing()  # fused Adam checks this, but is the same
        for weight in self._weights:
            weight.grad = None
        logits = self.infer(batch[0])
        measures = self._measures(self.criterion_.of_batch(logits, batch[1], index))
        measures[0].backward()
        if phase.settings.callbacks:
            named = list(self.module_.named_parameters())
            self.notify("on_grad_computed", named_parameters=named, batch=batch, training=True)
        self.optimizer_.step()
        measures = tuple(measure.detach() for measure in measures)
        if phase.settings.callbacks:  # only they make each step wait for the device
            self.history.record_batch("train_loss", float(measures[0]))
            self.history.record_batch("train_batch_size", len(index))
            self.notify("on_batch_end", batch=batch, training=True, loss=measures[0], y_pred=logits)
        return measures

    def _graphs(self) -> replay.CudaGraphs | None:
        """None if a step needs the CPU, or runs a user's code that is not promised to repeat."""
        fused = all(group.get("fused", True) for group in self.optimizer_.param_groups)
        modules = (m.module for m in self.module_.modules() if isinstance(m, Scorer))
        allowed = all(getattr(module, "cuda_graph", False) is True for module in modules)
        if self._phase.settings.callbacks or self._phase.rows.is_sparse or not (fused and allowed):
            return None
        return replay.graphs_on(self._phase.index.device)

    def _state(self) -> list[Tensor]:
        """Every dense tensor that the layers or the optimiser hold."""
        tensors = tensors_in([self.module_, vars(self.optimizer_)])
        return [tensor for tensor in tensors if tensor.layout == torch.strided]

    def infer(self, x: Any, **fit_params: Any) -> Tensor:
        return self.module_(x.to(self.device))

    def run_single_epoch(self, iterator: Any, training: bool, prefix: str, **_: Any) -> None:
        """The batches are shuffled on the device, and have at most two sizes."""
        if not training:
            return
        self._training_mode()
        n_rows, steps = len(self._in_use), []
        order = torch.randperm(n_rows, generator=self._shuffler, device=self.device)
        for index in self._in_use[order].tensor_split(min(self._n_batches, n_rows // 2) or 1):
            self._index: Tensor = index
            steps.append(self._run_step(len(index)))
            self._step += 1
        losses, *others = (torch.stack(measure) for measure in zip(*steps, strict=True))
        loss = float(losses.mean())
        if not math.isfinite(loss):
            raise self._diverged(f"the loss became {loss}")
        self.history.record("train_loss", loss)
        self.history.record("train_batch_count", len(losses))
        self._end_epoch(*others)
        self._bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
        self._bar.update()

    def _end_epoch(self, *measures: Tensor) -> None:
        if self._phase.n_withheld and len(self.history) == max(1, self.max_epochs // 2):
            batches = map(self._phase.rows.batch, self._withheld.split(self.batch_size))
            n_errors = sum((self.evaluation_step((x, y)).argmax(1) != y).sum() for x, y in batches)
            self.history.record("withheld_errors", int(n_errors))
            self._in_use = self._phase.index

    def _diverged(self, symptom: str) -> ValueError:
        name = self._phase.settings.name
        rate = "prior_learning_rate_init" if name == "prior" else "learning_rate_init"
        return ValueError(
            f"Training of the {name} diverged by epoch {len(self.history)}: {symptom}, "
            "so there is no model to certify. The likely cause is too high a learning rate "
            f"({rate}={self.lr:g}) or unscaled inputs. "
            'Lower the rate, or use preprocessor="auto".'
        )

    def _largest_weight(self) -> float:
        return float(torch.stack([w.detach().abs().max() for w in self._weights]).max())

    def run(self) -> History:
        """Train the module in place."""
        self.initialize()
        for name, callback in self.callbacks_:
            _check_callback(name, callback)
        self._weights = [w for group in self.optimizer_.param_groups for w in group["params"]]
        limit = _DIVERGED_GROWTH * (1 + self._largest_weight())
        data = Subset(self._phase.rows, self._phase.index.cpu().numpy())  # type: ignore[arg-type]
        self.notify("on_train_begin", X=data, y=None)
        settings = self._phase.settings
        self._bar = progress_bar(settings.name, self.max_epochs, "epoch", settings.verbose)
        steps = replay.repeating(self._learn, self._state, self._graphs())
        with self._bar, steps as self._run_step:
            try:
                self.fit_loop(data)
            except KeyboardInterrupt:  # from Ctrl-C, or from skorch's EarlyStopping
                stops = (c for _, c in self.callbacks_ if isinstance(c, callbacks.EarlyStopping))
                if not any(stop.misses_ >= stop.patience for stop in stops):
                    raise
        self.notify("on_train_end", X=data, y=None)
        self.optimizer_.zero_grad()
        self.module_.eval()
        if not self._largest_weight() < limit:
            raise self._diverged(f"a weight became {self._largest_weight():g}")
        return self.history


class _PosteriorTrainer(Trainer):
    def __init__(
        self, posterior: StochasticNetwork, phase: Phase, objective: Objective, per_row: bool
    ) -> None:
        super().__init__(posterior, phase)
        self._objective, self._per_row = objective, per_row
        objective.progress = self._progress
        self._source = generator(phase.seed + 1, phase.rows.device)

    def infer(self, x: Any, **fit_params: Any) -> Tensor:
        return self.module_(x.to(self.device), self._source, self._per_row)

    def _graphs(self) -> replay.CudaGraphs | None:
        return None if callable(self._objective.name) else super()._graphs()

    def _measures(self, loss: Tensor) -> tuple[Tensor, ...]:
        kl = self.module_.kl(torch.float32)
        if self._step == 0:
            self._objective.refresh(loss.detach(), kl.detach())
        return self._objective(loss, kl), loss, kl

    def _end_epoch(self, *measures: Tensor) -> None:
        risk, kl = measures[0].mean(), measures[1][-1]
        self._objective.refresh(risk, kl)
        self.history.record("surrogate_risk", float(risk))
        self.history.record("kl", float(kl))


def train_posterior(
    start: StochasticNetwork, phase: Phase, objective: Objective, *, per_row: bool
) -> tuple[StochasticNetwork, History]:
    """Return a trained copy of `start`.

    Only the mean and scale are taken from the copy that met the rows. Whatever else the
    module or a callback may have learnt from them is dropped.
    """
    trainee = start.moved(start)
    # cuDNN has no backward pass through a recurrent layer in evaluation mode.
    is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in trainee.modules())
    with cudnn(enabled=False) if is_recurrent else nullcontext():
        history = _PosteriorTrainer(trainee, phase, objective, per_row).run()
    kl = trainee.certified_kl()  # the epoch's own figure is from before its last step
    history[-1].update(kl=kl, trained_kl=kl, share_kept=1.0)
    return start.moved(trainee), history


def history_attributes(history: Sequence[Any]) -> dict[str, Any]:
    curve = [epoch["train_loss"] for epoch in history]
    return {"history_": history, "loss_curve_": curve, "n_iter_": len(history)}
