"""How torch's objects are stored by ``skops.io``: as numpy arrays and names.

Stored files depend on the names of the builders.
"""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .._portable import Recipe, builder, recipe_for
from .train.loop import History

_TORCH_LAYERS = {**vars(nn.modules.linear), **vars(nn)}  # attention uses one that `nn` leaves out


@builder
def tensor(values: NDArray[Any], dtype: torch.dtype, is_weight: bool, trains: bool) -> Tensor:
    result = torch.from_numpy(values.copy()).to(dtype)
    return nn.Parameter(result, trains) if is_weight else result


@builder
def dtype(name: str) -> torch.dtype:
    return _checked(name, isinstance(found := vars(torch).get(name), torch.dtype), found)


@builder
def device(name: str) -> torch.device:
    return torch.device(name)


@builder
def shape(*sizes: int) -> torch.Size:
    return torch.Size(sizes)


@builder
def layer(kind: str | type) -> nn.Module:
    """An empty layer of torch's, by name, or of a class that skops has shown to the reader."""
    found: Any = _TORCH_LAYERS.get(kind) if isinstance(kind, str) else kind
    _checked(kind, isinstance(found, type) and issubclass(found, nn.Module), found)
    return found.__new__(found)


@builder
def history(*epochs: Any) -> History:
    return History(epochs)


def _checked(name: Any, is_expected: bool, found: Any) -> Any:
    if not is_expected:
        raise ValueError(
            f"The file asks torch for {name!r:.100}, which is no layer or number type of this "
            "version. Load it with the version of torch that saved it, or get a fresh copy."
        )
    return found


@recipe_for.register
def _(value: Tensor) -> Recipe:
    values = value.float() if value.dtype == torch.bfloat16 else value
    is_weight = isinstance(value, nn.Parameter)
    return Recipe(tensor, (values.numpy(force=True), value.dtype, is_weight, value.requires_grad))


@recipe_for.register
def _(value: nn.Module) -> Recipe:
    kind = type(value)
    if ours := recipe_for.dispatch(object)(value):
        return ours
    is_torchs = _TORCH_LAYERS.get(kind.__name__) is kind
    return Recipe(layer, (kind.__name__ if is_torchs else kind,), value.__getstate__())


recipe_for.register(torch.dtype, lambda value: Recipe(dtype, (str(value).removeprefix("torch."),)))
recipe_for.register(torch.device, lambda value: Recipe(device, (str(value),)))
recipe_for.register(torch.Size, lambda value: Recipe(shape, tuple(value)))
recipe_for.register(History, lambda value: Recipe(history, tuple(value)))
