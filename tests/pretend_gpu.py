"""A pretend GPU, to find tensors on the wrong device without a real one.

Tensors sent to "cuda" stay on the CPU but are marked. They report "cuda" as their device, and
refuse what a real GPU's tensors refuse: numpy, a CPU generator, and unmarked tensors.
"""

import contextlib
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from pacbayes_sklearn._nn import replay

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
MAY_MIX = {"copy_", "__set__", "view_as", "expand_as", "_has_compatible_shallow_copy_type"}


def is_on_gpu(item):
    if not isinstance(item, torch.Tensor):
        return False
    with torch._C.DisableTorchFunction():
        item = torch.func.debug_unwrap(item)
        return getattr(item.untyped_storage(), "on_gpu", False)


def names_a_device(item):
    return isinstance(item, torch.device) or (isinstance(item, str) and item in ("cpu", "cuda"))


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.place = torch.device(device)

    @property
    def device(self):
        return self.place


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if name == "__get__" and func.__self__.__name__ == "device" and is_on_gpu(args[0]):
            return CUDA
        if name in ("_parse_to", "device", "__deepcopy__"):
            return self.placed(func(*args, **kwargs), is_on_gpu(args[0] if args else None))
        given = tree_leaves((args, kwargs))
        tensors = [item for item in given if isinstance(item, torch.Tensor)]
        from_gpu = any(map(is_on_gpu, tensors))
        asked = [torch.device(item) for item in given if names_a_device(item)]
        to_gpu = asked[0].type == "cuda" if asked else from_gpu and name != "cpu"
        self.check(name, args, kwargs, tensors, to_gpu)
        args, kwargs = (
            tree_map(lambda x: CPU if names_a_device(x) else x, t) for t in (args, kwargs)
        )
        result = func(*args, **kwargs)
        if name in ("copy_", "view_as", "expand_as") or name.startswith("__set"):
            return result
        if isinstance(result, torch.Tensor) and to_gpu != from_gpu:
            result = result.clone()
        return self.placed(result, to_gpu)

    @staticmethod
    def check(name, args, kwargs, tensors, to_gpu):
        assert not (to_gpu and name in ("numpy", "__array__")), "a GPU's tensor went to numpy"
        if source := kwargs.get("generator"):
            assert (source.device.type == "cuda") == to_gpu, f"{name} has the wrong generator"
        if name in ("__getitem__", "__setitem__"):  # a GPU's tensor takes indices from the CPU
            assert is_on_gpu(args[0]) or not to_gpu, "a GPU's tensor indexes one on the CPU"
        elif name not in MAY_MIX:
            places = {is_on_gpu(tensor) for tensor in tensors if tensor.ndim or is_on_gpu(tensor)}
            assert len(places) < 2, f"{name} mixes devices"

    @staticmethod
    def placed(result, on_gpu):
        for item in tree_leaves(result) if on_gpu else ():
            if isinstance(item, torch.Tensor):
                torch.func.debug_unwrap(item).untyped_storage().on_gpu = True
        return result


@contextlib.contextmanager
def pretend_gpu():
    fork_rng = torch.random.fork_rng
    with (
        mock.patch("pacbayes_sklearn._nn.train.runtime._n_gpus", lambda: 1),
        mock.patch.object(replay, "graphs_on", lambda device: None),
        mock.patch.object(torch, "Generator", Generator),
        mock.patch.object(torch.random, "fork_rng", lambda devices: fork_rng([])),
        mock.patch.multiple(torch.cuda, device=contextlib.nullcontext, manual_seed=lambda _: None),
        PretendGpu(),
    ):
        yield
