"""A user's module: its inputs, how to call it, what would break a bound, and its frozen layers.

A torch `Dataset` or a dict of tensors becomes one array, so that its rows are split, hashed and
checked like those of any other table.
"""

import copy
import math
import operator
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from numbers import Number
from types import FunctionType
from typing import Any, TypeGuard

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader, Dataset, IterableDataset

from ..._data.cells import for_numpy
from ..._guards.changed_model import depends_on_batch
from .runtime import DeviceRows, copy_sharing_weights, leaves, on_cpu, rows_per_chunk, trainable

Arrays = dict[str | int, NDArray[Any]]  # a module's arguments, by name or by position

_LABELS = "labels", "label"
_MASK = "attention_mask"


@dataclass(frozen=True)
class Argument:
    shape: tuple[int, ...]  # of one row
    dtype: torch.dtype | None  # None follows the weights
    padding: int | None  # what fills a short row of tokens


@dataclass(frozen=True)
class Layout:
    """A module's arguments, in the order in which they lie side by side in the array."""

    arguments: dict[str | int, Argument]

    @classmethod
    def of(cls, arrays: Arrays) -> "Layout":
        mask = arrays.get(_MASK, np.empty(0))
        pads_at_the_end = mask.ndim == 2 and mask[:, 0].all()
        arguments = {}
        for name, array in sorted(arrays.items()):
            dtype = {"f": None, "b": torch.bool}.get(array.dtype.kind, torch.int64)
            is_padded = pads_at_the_end and array.shape == mask.shape
            padding = int(next(iter(array[mask == 0]), 0)) if is_padded else None
            arguments[name] = Argument(array.shape[1:], dtype, padding)
        return cls(arguments)

    def packed(self, arrays: Arrays) -> NDArray[np.float32]:
        if arrays.keys() != self.arguments.keys():
            raise ValueError(f"X holds {list(arrays)}, but fit saw {list(self.arguments)}.")
        columns = []
        for name, argument in self.arguments.items():
            array = arrays[name]
            if argument.padding is not None and array.ndim == arrays[_MASK].ndim == 2:
                array = _padded_to(array, arrays[_MASK], argument.shape[0], argument.padding)
            if array.shape[1:] != argument.shape:
                raise ValueError(
                    f"X[{name!r}] has rows of shape {array.shape[1:]}, but fit saw "
                    f"{argument.shape}. Prepare them as for fit."
                )
            if argument.dtype and np.abs(array.astype(float)).max(initial=0) > 2**24:
                raise ValueError(f"X[{name!r}] holds integers past 2**24. Number them from 0.")
            columns.append(array.reshape(len(array), math.prod(argument.shape)))
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def call(self, module: nn.Module, x: Tensor) -> Any:
        parts = x.split([math.prod(argument.shape) for argument in self.arguments.values()], 1)
        given: dict[Any, Tensor] = {
            name: part.to(argument.dtype or x.dtype, copy=True).reshape(-1, *argument.shape)
            for (name, argument), part in zip(self.arguments.items(), parts, strict=True)
        }
        return module(*given.values()) if 0 in given else module(**given)


def _padded_to(tokens: NDArray[Any], mask: NDArray[Any], length: int, padding: int) -> NDArray[Any]:
    if too_long := int(mask[:, length:].any(axis=1).sum()):
        raise ValueError(
            f"{too_long:,} row(s) have more tokens than the {length} that fit saw. Tokenize with "
            f'truncation=True, max_length={length}, or refit with padding="max_length".'
        )
    missing = max(0, length - tokens.shape[1])
    return np.pad(tokens[:, :length], [(0, 0), (0, missing)], constant_values=padding)


def is_container(X: Any) -> bool:
    is_hugging_faces = type(X).__module__.startswith("datasets.")
    holds_tensors = isinstance(X, Mapping | Dataset | DataLoader) and not sparse.issparse(X)
    return is_hugging_faces or holds_tensors


def read(X: Any, y: Any) -> tuple[Arrays, Any]:
    """A container's inputs, and `y` or else its labels. No label is left among the inputs."""
    columns = dict(X) if isinstance(X, Mapping) else _columns_of(X)
    labels = [columns.pop(name) for name in _LABELS if name in columns]
    arrays = {name: _stacked(name, values) for name, values in columns.items()}
    lengths = {name: array.shape[:1] for name, array in arrays.items()}
    if len(set(lengths.values()) - {()}) != 1 or () in lengths.values():
        raise ValueError(f"X must hold tensors with equally many rows; their lengths: {lengths}.")
    if y is None and labels:
        y = [label.item() if hasattr(label, "item") else label for label in labels[0]]
    return arrays, y


def _columns_of(dataset: Any) -> dict[Any, Any]:
    if isinstance(dataset, DataLoader) or not hasattr(dataset, "__len__"):
        raise TypeError("X must be a Dataset that has a length. Of a DataLoader, pass X.dataset.")
    is_stream = isinstance(dataset, IterableDataset)
    items = dataset if is_stream else map(dataset.__getitem__, range(len(dataset)))
    rows = [_by_name(item) for item in items]
    return {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}


def _by_name(item: Any) -> Mapping[Any, Any]:
    """One item of a Dataset. In a tuple, a last part that is a single value is the label."""
    is_tuple = isinstance(item, tuple | list) and not isinstance(item[0], Number)
    parts = list(item) if is_tuple else [item]
    has_label = len(parts) > 1 and math.prod(np.shape(parts[-1])) == 1
    label = {_LABELS[0]: parts.pop()} if has_label else {}
    inputs = parts[0] if len(parts) == 1 and isinstance(parts[0], Mapping) else enumerate(parts)
    return {**dict(inputs), **label}


def _stacked(name: str | int, values: Any) -> NDArray[Any]:
    try:
        is_list = isinstance(values, list)
        array = np.asarray([*map(for_numpy, values)] if is_list else for_numpy(values))
    except ValueError:
        raise ValueError(
            f"The rows of X's input {name!r} differ in shape. Give them one shape, as a tokenizer "
            'does with padding="max_length".'
        ) from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"X's input {name!r} is not numeric. Tokenize it, or remove it.")
    return array


LOOKUPS = nn.Embedding, nn.EmbeddingBag
_MAX_BYTES = 2**31  # for the outputs of frozen layers
_CURE = "In evaluation mode, forward must be a fixed function of each row and the weights."


class Scorer(nn.Module):
    """A user's module, from float rows to logits. `adapt` finds out how to call it."""

    layout: Layout | None = None  # if the module takes several tensors
    n_frozen_layers = 0  # at the start of a `Sequential`
    numbers_per_row = 0  # in the largest tensor that it computes

    def __init__(self, module: nn.Module, layout: Layout | None) -> None:
        super().__init__()
        self.module, self.layout = module, layout
        self.takes_indices = False
        self.gives_probabilities = False
        self.precision = torch.float32

    def forward(self, x: Tensor) -> Tensor:
        if self.layout:
            scores = self.layout.call(self.module, x)
        else:  # a copy, since the module may change its input in place
            scores = self.module(x.long() if self.takes_indices else x.clone())
        if isinstance(scores, Mapping):
            scores = scores.get("logits", scores)
        elif hasattr(scores, "logits"):
            scores = scores.logits
        elif isinstance(scores, tuple):  # as in skorch, the first output is the prediction
            scores = scores[0]
        if "class_outputs" in self._buffers:  # which of the module's outputs each class has
            scores = scores.index_select(1, self.get_buffer("class_outputs"))
        return scores.clamp(min=1e-30).log() if self.gives_probabilities else scores


def instantiate(module: Any, params: dict[str, Any]) -> nn.Module:
    """A private copy of the module. As in skorch, an instance is built anew if there are params."""
    if isinstance(module, nn.Module) and not params:
        try:
            result = copy.deepcopy(on_cpu(module))
        except (RuntimeError, TypeError, ValueError) as error:
            raise ValueError(
                "The module cannot be copied. Run lazy layers once first, and take weight_norm "
                f"from torch.nn.utils.parametrizations. torch says: {error}"
            ) from error
    else:
        make = type(module) if isinstance(module, nn.Module) else module
        result = make(**copy.deepcopy(params))
    if not isinstance(result, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module or its class; got {module!r}.")
    for name, layer in result.named_modules():
        where = f"Layer {name or 'module'!r} ({type(layer).__name__})"
        if isinstance(layer, _BatchNorm) and not layer.track_running_stats:
            raise ValueError(
                f"{where} normalises by its batch even when predicting. Set "
                "track_running_stats=True, or use LayerNorm or GroupNorm."
            )
        if isinstance(layer, LOOKUPS) and layer.max_norm is not None:
            raise ValueError(f"{where} rewrites its weights as it sees rows. Drop max_norm.")
        if isinstance(layer, LOOKUPS):
            layer.sparse = False  # the same function, with gradients that every optimiser takes
        for attribute, value in vars(layer).items():
            cells = value.__closure__ or () if isinstance(value, FunctionType) else ()
            if any(isinstance(cell.cell_contents, nn.Module | Tensor) for cell in cells):
                raise ValueError(
                    f"{where} keeps a function, {attribute!r}, that refers to layers or weights. A "
                    "copy of the module would still use the original's. Make it a method."
                )
        if isinstance(layer, torch.jit.ScriptModule):
            raise ValueError(f"{where} is TorchScript, which hides its weights. Pass the original.")
    if not trainable(result):
        raise ValueError(
            "The module has no trainable parameter. Set requires_grad=True on some, or certify a "
            "fixed classifier with certify_classifier."
        )
    return on_cpu(result).float().eval()


@torch.no_grad()
def adapt(
    module: nn.Module, row_shape: tuple[int, ...], layout: Layout | None, labels: Sequence[Any]
) -> Scorer:
    """Find out how to call a module whose outputs stand for `labels`. It sees no real row."""
    scorer, n_classes = Scorer(module, layout).eval(), len(labels)
    x = torch.full((3, *row_shape), float(bool(layout)), dtype=torch.float32)  # no mask is empty
    try:
        scores = scorer(x)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        if layout:
            raise ValueError(
                f"The module cannot be called with the tensors in X, {list(layout.arguments)}: "
                f"{error}. X must hold just the arguments of its forward method, and the labels."
            ) from error
        scorer.takes_indices = True
        try:
            scores = scorer(x)
        except (RuntimeError, TypeError, ValueError, IndexError):
            raise ValueError(
                f"The module cannot take a batch of preprocessed rows of shape {row_shape}: "
                f"{error}. Match its first layer to that shape, or reshape X."
            ) from error
    if not isinstance(scores, Tensor):
        raise ValueError(
            f"The module returns {type(scores).__name__}, which holds no logits. Give it a head "
            "with one score for each class, as AutoModelForSequenceClassification has."
        )
    if (got := tuple(scores.shape)) != (3, n_classes):
        raise ValueError(
            f"The module must return one score for each of the {n_classes} classes, in shape "
            f"(rows, {n_classes}); for 3 rows it returned {got}. If it has classes that y lacks, "
            "list all its labels in classes=, in the order of its outputs. Do not cut it down to "
            "the classes in y: the certificate would then be too small."
        )
    if list(labels) != sorted(labels):
        outputs = sorted(range(n_classes), key=labels.__getitem__)
        scorer.register_buffer("class_outputs", torch.tensor(outputs))
    scorer.gives_probabilities = bool(scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < 1e-5)
    with suppress(RuntimeError, TypeError, ValueError):
        if copy.deepcopy(scorer).double()(x.double()).dtype == torch.float64:
            scorer.precision = torch.float64
    two_rows = x[:2]
    with _Sizes() as of_three:
        scorer(x)
    with _Sizes() as of_two:
        scorer(two_rows)
    scorer.numbers_per_row = max(x[0].numel(), *map(operator.sub, of_three.sizes, of_two.sizes))
    return scorer


class _Sizes(TorchFunctionMode):
    """Notes the size of the largest tensor that each torch call makes."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[int] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        sizes = [item.numel() for item in leaves(result) if isinstance(item, Tensor)]
        # These two hold a matrix of queries × keys for each head, and do not return it.
        if func is F.scaled_dot_product_attention:
            query, key = [*args, *(kwargs or {}).values()][:2]
            sizes.append(query[..., 0].numel() * key.shape[-2])
        elif func is F.multi_head_attention_forward:
            query, key, _, _, n_heads, *_ = args
            sizes.append(n_heads * query[..., 0].numel() * len(key))
        self.sizes.append(max(sizes, default=0))
        return result


def check_gradients(scorer: Scorer, x: Tensor) -> None:
    """Refuse sparse gradients that `instantiate` could not switch off."""
    weights = {name: w for name, w in scorer.module.named_parameters() if w.requires_grad}
    total = scorer(x).sum()
    if not total.requires_grad:
        return
    gradients = torch.autograd.grad(total, list(weights.values()), allow_unused=True)
    for name, gradient in zip(weights, gradients, strict=True):
        if gradient is not None and gradient.is_sparse:
            raise ValueError(f"Parameter {name!r} gets sparse gradients. Drop sparse=True.")


def freeze_normalisation(module: nn.Module) -> None:
    """Fix the few weights of normalisation layers, which would rule out the per-row shortcut."""
    kinds = _BatchNorm, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm
    layers = [layer for layer in module.modules() if isinstance(layer, kinds)]
    frozen = {id(weight) for layer in layers for weight in layer.parameters()}
    if any(id(weight) not in frozen for weight in trainable(module)):
        for layer in layers:
            layer.requires_grad_(False)


def _state(module: nn.Module) -> dict[str, Tensor]:
    state = dict((*module.named_parameters(), *module.named_buffers()))
    return {name: value.detach().to_dense().nan_to_num() for name, value in state.items()}


@torch.no_grad()
def audit(scorer: Any, x: Tensor) -> None:
    """Refuse a module whose output for a row of `x` depends on anything but that row."""
    probe = copy.deepcopy(scorer).to(scorer.precision).eval()
    x, before = x.to(scorer.precision), _state(probe.module)
    rounding = 1e-8 if scorer.precision == torch.float64 else 5e-4

    def outputs(rows: NDArray[np.intp], n_calls: int = 2) -> dict[str, NDArray[Any]]:
        """What each layer gives on the last call. A fresh copy has seen no other rows."""
        model, found = copy_sharing_weights(probe), {}

        def note(label: str, layer: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.shape[:1] == (len(rows),):
                found[label] = output.reshape(len(rows), -1).double().numpy().copy()

        for name, layer in model.module.named_modules():
            label = f"Layer {name or 'module'!r} ({type(layer).__name__})"
            layer.register_forward_hook(partial(note, label))
        scores = [model(x[rows]) for _ in range(n_calls)][-1]
        if scores.ndim != 2:
            raise ValueError("The module drops the batch axis for one row. Avoid a bare squeeze().")
        for name, value in _state(model.module).items():
            if name not in before or not torch.equal(value, before[name]):
                raise ValueError(f"The module changes {name!r} as it sees rows. {_CURE}")
        return {**found, "The module": scores.double().numpy()}

    def varies(label: str) -> bool:
        def ask(rows: NDArray[np.intp]) -> NDArray[Any]:
            return outputs(rows).get(label, first[label][rows])

        return depends_on_batch(ask, first[label], rounding=rounding)

    first = outputs(np.arange(len(x)), n_calls=1)
    if varies("The module"):
        raise ValueError(
            f"{next(filter(varies, first), 'The module')} is random, remembers earlier calls or "
            f"mixes rows, so no certificate would hold. {_CURE}"
        )


def keeps_its_statistics(layer: nn.Module) -> bool:
    """Whether it is a frozen, pretrained BatchNorm. The layers after it expect its statistics."""
    mean = getattr(layer, "running_mean", None)
    is_frozen = bool(list(layer.parameters())) and not trainable(layer)
    return isinstance(mean, Tensor) and is_frozen and bool(mean.any())


def _is_plain_sequence(layer: nn.Module) -> TypeGuard[nn.Sequential]:
    has_hooks = layer._forward_hooks or layer._forward_pre_hooks
    return type(layer).forward is nn.Sequential.forward and not has_hooks


def _is_frozen(layer: nn.Module) -> bool:
    """Whether training has no use for this layer beyond its output in evaluation mode."""
    if _is_plain_sequence(layer):
        return all(map(_is_frozen, layer))
    norms = [part for part in layer.modules() if getattr(part, "running_mean", None) is not None]
    if list(layer.parameters()) or norms:
        return not trainable(layer) and all(map(keeps_its_statistics, norms))
    source = type(layer).__module__  # a weightless layer of the user's own may be an augmentation
    return source.startswith("torch.nn.modules.") and not source.endswith("dropout")


def count_frozen_layers(scorer: Scorer) -> int:
    """How many layers at the start of a `Sequential` need to run only once for each row."""
    is_plain = _is_plain_sequence(scorer.module) and not scorer.layout
    layers = list(takewhile(_is_frozen, scorer.module)) if is_plain else []  # type: ignore[arg-type]
    return len(layers) if any(list(layer.parameters()) for layer in layers) else 0


@torch.no_grad()
def after_frozen_layers(
    scorer: Scorer, rows: DeviceRows, index: Tensor
) -> tuple[Scorer, DeviceRows] | None:
    """The remaining layers, which share their weights with `scorer`, and their inputs at `index`.

    None if no layer is frozen, or if those inputs are no tensor that fits in memory.
    """
    if not (n := scorer.n_frozen_layers):
        return None
    layers = list(scorer.module._modules.items())
    body, rest = (nn.Sequential(OrderedDict(part)) for part in (layers[:n], layers[n:]))  # type: ignore[arg-type]
    dtype = torch.int64 if scorer.takes_indices else next(body.parameters()).dtype
    parts = index.split(rows_per_chunk(scorer, rows.width, rows.device))
    outputs = (body(rows.batch(part)[0].to(dtype)) for part in parts)
    first = next(outputs)
    is_rows = isinstance(first, Tensor) and len(first) == len(parts[0])
    if not is_rows or first.nbytes * len(parts) > _MAX_BYTES:
        return None
    head = copy.deepcopy(scorer, {id(scorer.module): rest})
    head.takes_indices, head.n_frozen_layers = False, 0
    labels = rows.labels[index].cpu().numpy()
    return head, DeviceRows(torch.cat([first, *outputs]), labels, rows.device)
