"""The training loop, on skorch. No other module imports it."""

from __future__ import annotations

import copy
import math
import reprlib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from skorch import NeuralNet, callbacks
from skorch.history import History
from torch import Tensor, nn
from torch.utils.data import Subset

from ..._progress import progress_bar
from .. import replay
from ..pacbayes.stochastic import StochasticNetwork
from .adapter import Scorer, keeps_its_statistics
from .objectives import CrossEntropy, Objective, Schedule, TrainingSettings, UpdateRule, one_group
from .runtime import DeviceRows, cudnn, generator, tensors_in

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

    def initialize_optimizer(self, triggered_directly: Any = None) -> Trainer:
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

    def _stopped_early(self) -> bool:
        """skorch's EarlyStopping ends training with the exception that Ctrl-C raises."""
        return any(
            isinstance(callback, callbacks.EarlyStopping) and callback.misses_ >= callback.patience
            for _, callback in self.callbacks_
        )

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
            except KeyboardInterrupt:
                if not self._stopped_early():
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
