"""Where and how torch runs: devices, threads, generators and precision.

A fit neither reads nor changes torch's global state.
"""

import copy
import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

_T = TypeVar("_T")

CPU = torch.device("cpu")
_SMALL_NETWORK = 300_000  # weights
FULL_PRECISION = ("none", "ieee")
_SETTINGS = threading.Lock()  # held for the moment of changing a process-wide setting
GLOBAL_STATE = threading.RLock()  # held by whoever uses torch's global generators or switches


def generator(seed: int, device: torch.device = CPU) -> torch.Generator:
    return torch.Generator(device).manual_seed(seed)


@contextmanager
def plain_torch(*, grad: bool) -> Iterator[None]:
    """Undo the caller's default device, gradient mode, autocast and, to train, CPU precision."""
    with ExitStack() as stack:
        if torch.get_default_device() != CPU:
            stack.enter_context(CPU)
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(grad))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if grad:
            stack.enter_context(_ON_CPU)
        yield


class _FullPrecision:
    """Holds some of torch's process-wide switches at full float32, while any thread needs them.

    CUDA's switches also have an older interface, which `cudnn.flags` reads. torch raises an error
    if the two disagree, so both are set.
    """

    def __init__(self, switches: list[Any], *, has_older_interface: bool) -> None:
        self.switches, self.has_older_interface = switches, has_older_interface
        self.n_users, self.undo = 0, ExitStack()

    def __enter__(self) -> None:
        with _SETTINGS:
            self.n_users += 1
            if all(switch.fp32_precision in FULL_PRECISION for switch in self.switches):
                return
            for switch in self.switches:
                self.undo.callback(_restore, switch, switch.fp32_precision)
            if self.has_older_interface:
                with suppress(RuntimeError):  # the caller has mixed the interfaces already
                    self.undo.callback(setattr, _CUDNN, "allow_tf32", _CUDNN.allow_tf32)
                    _CUDNN.allow_tf32 = False
                with suppress(RuntimeError):
                    before = torch.get_float32_matmul_precision()
                    self.undo.callback(torch.set_float32_matmul_precision, before)
                    torch.set_float32_matmul_precision("highest")
            for switch in self.switches:
                switch.fp32_precision = "ieee"

    def __exit__(self, *_: object) -> None:
        with _SETTINGS:
            self.n_users -= 1
            if not self.n_users:
                self.undo.close()


def _restore(switch: Any, value: str) -> None:
    switch.fp32_precision = "none"  # in case it inherited its value from a more general switch
    if switch.fp32_precision != value:
        switch.fp32_precision = value


_CUDNN: Any = torch.backends.cudnn
_MKLDNN: Any = torch.backends.mkldnn
_ON_CPU = _FullPrecision([_MKLDNN.matmul, _MKLDNN.conv, _MKLDNN.rnn], has_older_interface=False)
_ON_CUDA = _FullPrecision(  # the older switch for products acts on the CPU's too
    [torch.backends.cuda.matmul, _CUDNN.conv, _CUDNN.rnn, _MKLDNN.matmul], has_older_interface=True
)


@contextmanager
def full_precision_for(dtype: torch.dtype) -> Iterator[None]:
    """Keep certified float32 scores from being multiplied as TF32 or bfloat16."""
    on_cuda = _ON_CUDA if dtype != torch.float64 and torch.cuda.is_available() else nullcontext()
    with _ON_CPU if dtype != torch.float64 else nullcontext(), on_cuda:
        yield


def threads_for(network: nn.Module) -> AbstractContextManager[None]:
    """Give a small dense network one thread.

    More would not speed it up, and the order of its sums, and so the model, would depend on
    how many threads a joblib worker gets.
    """
    weights = list(network.parameters())
    small = sum(w.numel() for w in weights) < _SMALL_NETWORK and all(w.ndim <= 2 for w in weights)
    return one_thread() if small else nullcontext()


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit the calling thread alone.

    torch's setter also changes the default for new threads, so a short-lived thread restores it.
    """
    with _SETTINGS:
        before = torch.get_num_threads()
        if before > 1:
            torch.set_num_threads(1)
            spare = threading.Thread(target=torch.set_num_threads, args=(before,))
            spare.start()
            spare.join()
    try:
        yield
    finally:
        if before > 1:
            torch.set_num_threads(before)


@contextmanager
def borrowed_generator(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generator for a user's module, then put it back as it was.

    On a GPU, cuDNN keeps meanwhile to algorithms that give the same result each time.
    """
    devices = [device] if device.type == "cuda" else []
    with GLOBAL_STATE, torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(seed)
        if devices:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        with cudnn(deterministic=True, benchmark=False) if devices else nullcontext():
            yield


@contextmanager
def cudnn(**switches: bool) -> Iterator[None]:
    """Set these switches only. torch's own `flags` resets the others, precision among them."""
    with GLOBAL_STATE, ExitStack() as undo:
        for name, value in switches.items():
            undo.callback(setattr, _CUDNN, name, getattr(_CUDNN, name))
            setattr(_CUDNN, name, value)
        yield


def trainable(network: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in network.parameters() if weight.requires_grad]


def copy_sharing_weights(network: nn.Module) -> Any:
    """A cheap copy, whose layers have buffers and attributes of their own."""
    shared = (*network.parameters(), *network.buffers(recurse=False))
    return copy.deepcopy(network, {id(tensor): tensor for tensor in shared})


class DeviceRows(Dataset[tuple[Tensor, Tensor]]):
    """Inputs and labels on a device. CSR and `OneHotRows` stay on the host until a batch."""

    def __init__(self, inputs: Any, labels: Any, device: torch.device) -> None:
        self.device = device
        self.is_sparse = hasattr(inputs, "toarray")  # CSR, or `OneHotRows`
        self.inputs: Any = inputs if self.is_sparse else torch.as_tensor(inputs, device=device)
        self.labels = torch.tensor(labels, device=device)
        self.width = int(np.prod(inputs.shape[1:]))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        x, y = self.batch(self.index([row]))
        return x[0], y[0]

    def every(self) -> Tensor:
        return torch.arange(len(self), device=self.device)

    def index(self, rows: Any) -> Tensor:
        return torch.as_tensor(rows, device=self.device)

    def batch(self, index: Tensor) -> tuple[Tensor, Tensor]:
        if self.is_sparse:
            x = torch.from_numpy(self.inputs[index.cpu().numpy()].toarray()).to(self.device)
        else:
            x = self.inputs.index_select(0, index)
        return x, self.labels.index_select(0, index)


def rows_per_chunk(network: nn.Module, width: int, device: torch.device) -> int:
    """How many rows to evaluate at once: about a cache's worth, or enough to fill a GPU."""
    weights = list(network.parameters())
    width = max(width, getattr(network, "widest_fixed_layer", 0))
    widest = max([width, *(len(w) for w in weights if w.ndim == 2)])
    if any(w.ndim > 2 for w in weights):  # a convolution's maps outgrow its input
        widest = max(widest, 4 * width)
    widest = getattr(network, "numbers_per_row", 0) or widest  # measured, for a user's module
    if device.type == "cuda":
        return max(1, 2**24 // widest)
    return max(1, 2**17 // widest, min(256, 2**21 // widest))


def rows_per_batch(network: nn.Module, wanted: int) -> int:
    """`wanted` rows, or fewer if a user's module computes a huge tensor for each."""
    return min(wanted, max(8, 2**26 // (getattr(network, "numbers_per_row", 0) or 1)))


def in_halves(run: Callable[..., Tensor], *rows: Tensor) -> Tensor:
    """`run(*rows)`, on ever fewer rows at a time for as long as the GPU's memory runs out."""
    try:
        return run(*rows)
    except torch.OutOfMemoryError:
        if len(rows[0]) == 1:
            raise
    halves = zip(*(tensor.tensor_split(2) for tensor in rows), strict=True)
    return torch.cat([in_halves(run, *half) for half in halves])


def leaves(value: Any) -> Iterator[Any]:
    """Whatever is inside nested lists, tuples and dicts."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors among its `leaves`, and those that any module among them has as attributes."""
    modules = (item for item in leaves(value) if isinstance(item, nn.Module))
    attributes = [vars(layer) for module in modules for layer in module.modules()]
    found = {id(item): item for item in leaves([value, attributes]) if isinstance(item, Tensor)}
    return list(found.values())


def on_cpu(value: _T) -> _T:
    """`value`, or a copy on the CPU if any of its tensors is on another device."""
    copies: dict[int, Tensor] = {}
    for tensor in tensors_in(value):
        if tensor.device.type not in ("cpu", "meta"):
            copies[id(tensor)] = moved = tensor.detach().cpu()
            if isinstance(tensor, nn.Parameter):
                copies[id(tensor)] = nn.Parameter(moved, tensor.requires_grad)
    return copy.deepcopy(value, copies) if copies else value


DeviceName = str | torch.device  # as the user gave it

# The least work, in multiplications for one pass over the rows, for which "auto" uses a GPU. CUDA
# takes about three seconds to start, so "auto" keeps to the CPU for any job that ends sooner.
_FIT_REPLAYED = 5e8  # when the training step can be a CUDA graph
_FIT_STEP_BY_STEP = 2e10  # launching each kernel from Python outlasts a small step on the CPU
_PREDICT_COLD, _PREDICT_WARM = 3e10, 1e8  # before and after CUDA has started


def _n_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _device(name: DeviceName, work: Callable[[], float], least: float) -> torch.device:
    if name == "auto":
        return torch.device("cuda") if _n_gpus() and work() >= least else CPU
    if not re.fullmatch(r"(cpu|cuda)(:(0|[1-9]\d*))?", str(name)):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N"; got {name!r}.')
    return torch.device(name)


def device_for_fit(name: DeviceName, work: Callable[[], float], *, replayed: bool) -> torch.device:
    """The choice ignores whether CUDA has started, so a seed always gives the same model here."""
    device = _device(name, work, _FIT_REPLAYED if replayed else _FIT_STEP_BY_STEP)
    if device.type == "cuda" and (device.index or 0) >= _n_gpus():
        raise ValueError(
            f"device={name!r} was asked for, but torch {torch.__version__} finds {_n_gpus()} CUDA "
            'devices. Use device="auto" or "cpu", or install a CUDA build of torch.'
        )
    return device


def device_for_prediction(name: DeviceName, work: Callable[[], float]) -> torch.device:
    """A model that was fitted on a GPU predicts on another one, or without one, too."""
    device = _device(name, work, _PREDICT_WARM if torch.cuda.is_initialized() else _PREDICT_COLD)
    if device.type == "cpu" or not _n_gpus():
        return CPU
    return device if (device.index or 0) < _n_gpus() else torch.device("cuda")


def run_on(job: Callable[[torch.device], _T], device: torch.device, is_auto: bool) -> _T:
    """`job(device)`. If "auto" chose a GPU and the job fails there, it runs on the CPU.

    A module fails on a GPU if it has, or makes, a tensor that ``Module.to`` does not move.
    """
    try:
        return job(device)
    except Exception as error:  # a fault that has another cause shows again on the CPU
        if device == CPU or not is_auto:
            raise
        logging.getLogger("pacbayes_sklearn").info("Using the CPU. On the GPU: %s", error)
    return job(CPU)


def work_per_row(network: nn.Module, width: int) -> int:
    """A rough count, which takes a convolution to be applied once for every 16 inputs."""
    tensors = (*network.parameters(), *network.buffers())
    return sum(t.numel() * (max(1, width // 16) if t.ndim > 2 else 1) for t in tensors)
