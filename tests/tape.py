"""A stand-in for CUDA graphs on the CPU, with the same limits.

A capture records torch's operations and takes their effects back. A replay runs those very
operations on that very memory, and none of the Python that first led to them.
"""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.earlier_values, self.n_replays = [], [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        assert func is not torch.ops.aten._local_scalar_dense.default, "CUDA would abort"
        given = tree_map_only(torch.Tensor, lambda tensor: tensor.data, (args, kwargs))
        tensors = [item for item in tree_leaves(given) if isinstance(item, torch.Tensor)]
        before = [(tensor, tensor.clone()) for tensor in tensors]
        result = func(*args, **kwargs)
        self.earlier_values += [pair for pair in before if not torch.equal(*pair)]
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            outputs = tree_map_only(torch.Tensor, lambda tensor: tensor.data, result)
            self.operations.append((func, *given, outputs))
        return result

    def take_back(self):
        for tensor, value in reversed(self.earlier_values):
            tensor.copy_(value)

    def replay(self):
        self.n_replays += 1
        for func, args, kwargs, outputs in self.operations:
            for old, new in zip(
                tree_leaves(outputs), tree_leaves(func(*args, **kwargs)), strict=True
            ):
                if isinstance(old, torch.Tensor):
                    old.copy_(new)


class TapeGraphs:
    device = torch.device("cpu")
    aside = staticmethod(contextlib.nullcontext)

    def __init__(self):
        self.tapes = []

    def capture(self, step):
        tape = Tape()
        try:
            with torch.random.fork_rng([]), tape:
                results = step()
        finally:
            tape.take_back()
        self.tapes.append(tape)
        return tape.replay, results
