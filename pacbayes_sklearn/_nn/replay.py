"""Running a training step as a CUDA graph, which launches all its kernels in one call.

A graph repeats the same operations on the same memory, and none of the step's Python. So a
step takes whatever changes between steps through `per_step`, and never reads a tensor's value
on the host. Only steps that are known to keep those rules are recorded.
"""

import functools
import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from .train.runtime import GLOBAL_STATE

Step = Callable[[], tuple[Tensor, ...]]
Maker = Callable[[], Any]

_WARM_UP = 3  # plain steps before a recording, in which torch and the optimiser set themselves up
_SUPPLIER: ContextVar[Callable[[Maker], Tensor] | None] = ContextVar("supplier", default=None)


def per_step(make: Maker) -> Any:
    """`make()`: a float, or a tensor of a fixed shape, that is new in every step.

    For a graph, `make` runs before each replay and its value is copied to where the graph reads
    it. So a float may come back as a tensor, and the step must not change the value in place.
    """
    supplier = _SUPPLIER.get()
    return make() if supplier is None else supplier(make)


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


class CudaGraphs:
    """The only calls to CUDA itself."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, torch.cuda.Stream(device)

    @contextmanager
    def own_stream(self) -> Iterator[None]:
        """Work on the capturing stream, in order with the caller's, and one thread at a time."""
        callers = torch.cuda.current_stream(self.device)
        with GLOBAL_STATE, torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            self.stream.wait_stream(callers)
            try:
                yield
            finally:
                callers.wait_stream(self.stream)

    def capture(self, step: Step) -> tuple[Callable[[], None], tuple[Tensor, ...]]:
        """Record `step` without running it. Return how to replay it, and where its results go."""
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        try:
            with torch.cuda.graph(graph, pool, self.stream, capture_error_mode="thread_local"):
                results = step()
        except BaseException:
            # If CUDA aborts a capture, torch before 2.13 goes on allocating for it, and torch's
            # generator is unusable until another capture ends.
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(self.stream.device.index, pool)
            spare = torch.cuda.CUDAGraph()
            with torch.cuda.graph(spare, stream=self.stream, capture_error_mode="thread_local"):
                torch.zeros(1, device=self.device)
            spare.reset()
            graph.reset()
            raise
        return graph.replay, results


@functools.cache  # cuBLAS keeps a workspace for every stream that it has met
def graphs_on(device: torch.device) -> CudaGraphs | None:
    return CudaGraphs(device) if device.type == "cuda" else None


class _Recording:
    """A step on batches of one size, on its way from warm-up to replay."""

    def __init__(self, step: Step, state: Callable[[], list[Tensor]], graphs: CudaGraphs) -> None:
        self.step, self.state, self.graphs = step, state, graphs
        self.inputs: list[tuple[Tensor, Maker]] = []  # for each call of `per_step`
        self.n_steps = 0
        self.failure: str | None = None

    def __call__(self) -> tuple[Tensor, ...]:
        self.n_steps += 1
        if self.n_steps <= _WARM_UP:
            self.inputs.clear()
            return self._run(self._new_input)
        for buffer, make in self.inputs:
            value = make()
            (buffer.copy_ if isinstance(value, Tensor) else buffer.fill_)(value)
        if self.n_steps == _WARM_UP + 1:
            return self._record_and_check()
        self.replay()
        return tuple(result.clone() for result in self.results)

    def _run(self, supplier: Callable[[Maker], Tensor]) -> tuple[Tensor, ...]:
        token = _SUPPLIER.set(supplier)
        try:
            return self.step()
        finally:
            _SUPPLIER.reset(token)

    def _new_input(self, make: Maker) -> Tensor:
        value = make()
        if not isinstance(value, Tensor):
            value = torch.full((), value, dtype=torch.float32, device=self.graphs.device)
        self.inputs.append((value.clone(), make))
        return value

    def _run_on_inputs(self) -> tuple[Tensor, ...]:
        inputs = iter(self.inputs)
        return self._run(lambda _: next(inputs)[0])

    def _record_and_check(self) -> tuple[Tensor, ...]:
        """Replay once, take that back, and compare it with the plain step, which is kept."""
        # A graph holds only addresses, so `tensors` keeps what it reads from being freed.
        self.tensors = tensors = [tensor.detach() for tensor in self.state()]
        before, device = [tensor.clone() for tensor in tensors], self.graphs.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            try:
                self.replay, self.results = self.graphs.capture(self._run_on_inputs)
                self.replay()
                replayed = [tensor.clone() for tensor in (*self.results, *tensors)]
            except Exception as error:
                self.failure = f"recording it failed with {error!r}"
        for tensor, value in zip(tensors, before, strict=True):
            if not torch.equal(tensor, value):
                tensor.copy_(value)
        results = self._run_on_inputs()
        same = functools.partial(torch.allclose, rtol=1e-4, atol=1e-6, equal_nan=True)
        if not (self.failure or all(map(same, replayed, (*results, *tensors)))):
            self.failure = "its first replay differed from a plain step"
        return results


@contextmanager
def repeating(
    step: Step, state: Callable[[], list[Tensor]], graphs: CudaGraphs | None
) -> Iterator[Callable[[Hashable], tuple[Tensor, ...]]]:
    """A function that runs `step`, from one graph for each batch size that it is told.

    `state` lists the tensors that a step reads or changes. Destroying a graph can free the cuBLAS
    workspace of the others on its stream, so all live and end together: one failure ends them.
    """
    recordings: dict[Hashable, _Recording] = {}

    def run(size: Hashable) -> tuple[Tensor, ...]:
        nonlocal graphs
        if graphs is None:
            return step()
        if size not in recordings:
            recordings[size] = _Recording(step, state, graphs)
        results = recordings[size]()
        if failure := recordings[size].failure:
            logging.getLogger("pacbayes_sklearn").info("The step is no CUDA graph: %s.", failure)
            graphs = None
        return results

    with graphs.own_stream() if graphs else nullcontext():
        try:
            yield run
        finally:  # now, or the garbage collector might do it while a later phase has graphs
            for recording in recordings.values():
                vars(recording).clear()
