"""`PretrainedEncoder`: batches, the cache of vectors, and the check that it is unchanged."""

from __future__ import annotations

import copy
import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Tags
from torch import nn

from ..._data import tables
from ..._data.documents import FrozenEncoder
from ..._data.pictures import Picture
from ..._guards.batches import check_row_by_row
from ..._portable import Portable, unpacked
from ..._progress import progress_bar
from ..._sklearn_private import Interval, StrOptions
from .. import recipes  # noqa: F401 (lets skops store a module)
from ..train import devices, runtime
from .networks import FrozenNetwork, ImageNetwork, TextNetwork, load, weights_digest

_LEAST_REMEMBERED = 2**15  # rows
_REMEMBERED_PER_TRAINING_ROW = 10
_ROUNDING = 1e-3  # of a vector's length; float32 differs by far less between batches and devices
_LONG_JOB = 1e12  # multiplications: about half a minute on a CPU core
_TOKENS_PER_ROW = 50
_ROWS_RUN_ALONE = 4  # from the first batches, to see that their batch made no difference


@dataclass
class _Loaded:
    """A network and a cache of its vectors. An encoder's copies share it. It is never pickled."""

    network: FrozenNetwork
    vectors: OrderedDict[str, NDArray[np.float32]] = field(default_factory=OrderedDict)
    capacity: int = _LEAST_REMEMBERED
    probe: NDArray[np.float32] | None = None  # the vector of a made-up row
    n_run_alone: int = 0
    lock: Any = field(default_factory=threading.RLock)


class PretrainedEncoder(Portable, FrozenEncoder):
    """A frozen pretrained network as a preprocessor: texts or images in, vectors out.

    It learns nothing. It and its clones share a cache of recent vectors, so a fit, a search
    and their certificates encode each row once. Rows are never padded, and a row's vector
    varies with its batch only by float32 rounding.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A Hugging Face name or folder, of a text model or an image model; these need the
        ``pretrained`` extra. Or a module, which is copied. A module of your own gets arrays as
        they are, and RGB images (files, PIL images, or ``uint8`` arrays with the channels last)
        as channels × height × width, from 0 to 1.
    revision : str, default=None
        A branch, tag or commit on the Hub. A stored encoder asks for the commit that `fit` got.
    prompt : str, default=None
        Put before every text, for a model that expects one, such as "query: " for e5. None
        takes the model's own default prompt, if it has one.
    batch_size : int, default=32
        The most rows that are opened and encoded at once.
    device : str, default="auto"
        "auto" takes a GPU, if there is one and the job is worth starting it for.
    verbose : int or "auto", default="auto"
        Whether to show a progress bar. "auto" shows one for long jobs.

    Attributes
    ----------
    name_, revision_ : str
        The model's name, and its commit on the Hub (else None).
    fingerprint_ : str
        The SHA-256 of its weights. A stored encoder refuses to run with any others.
    settings_ : dict
        The token limit and tokenizer, or the image processor's settings. Likewise checked.

    Notes
    -----
    An image may have any size and mode. It is turned upright, laid on white if transparent, and
    for a Hugging Face model resized whole, with no cropping. An array's channels may come first
    or last, and its type alone sets its scale: white is 1 for floats, 65,535 for ``uint16`` and 255
    for other integers. A vision transformer's vector is its first token, followed by the mean of
    the others.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "model": [str, os.PathLike, nn.Module],
        "revision": [str, None],
        "prompt": [str, None],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "device": [str, torch.device],
        "verbose": ["verbose", StrOptions({"auto"})],
    }

    def __init__(
        self,
        model: str | os.PathLike[str] | nn.Module,
        *,
        revision: str | None = None,
        prompt: str | None = None,
        batch_size: int = 32,
        device: str | torch.device = "auto",
        verbose: int | str = "auto",
    ) -> None:
        self.model = model
        self.revision = revision
        self.prompt = prompt
        self.batch_size = batch_size
        self.device = device
        self.verbose = verbose
        self._shared: dict[Hashable, _Loaded] = {}
        self._in_use: _Loaded | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Load the network and note its weights. Nothing is learnt from X."""
        self._validate_params()
        devices.for_fit(self.device, lambda: 0, replayed=False)  # refuses a GPU that is absent
        self._in_use = loaded = self._load(self.revision)
        network, X = loaded.network, loaded.network.read(X)
        loaded.capacity = max(loaded.capacity, _REMEMBERED_PER_TRAINING_ROW * X.shape[0])
        self.name_, self.revision_ = network.name, network.revision
        self.fingerprint_, self.settings_ = network.fingerprint, network.settings()
        self._probe(loaded, network.rows(tables.take(X, slice(1)))[0])
        # Whatever else a library loads beside the weights, such as pooling, shows in this vector.
        self.probe_ = None if type(network) is FrozenNetwork else loaded.probe
        return self

    def transform(self, X: Any) -> NDArray[np.float32]:
        """A vector for each text or image in X.

        Parameters
        ----------
        X : sequence, array or one-column DataFrame
            Texts, where a missing value is the empty text; or image paths, PIL images or arrays.

        Returns
        -------
        ndarray of shape (n_samples, n_dimensions)
        """
        loaded = self._current()
        network = loaded.network
        rows = network.rows(network.read(X))
        keys = [network.key(row) for row in rows]
        with loaded.lock:
            self._probe(loaded, rows[0])
            new = {
                key: row for key, row in zip(keys, rows, strict=True) if key not in loaded.vectors
            }
            loaded.vectors.update(self._encode(loaded, new))
            vectors = [loaded.vectors[key] for key in keys]
            for key in keys:
                loaded.vectors.move_to_end(key)
            while len(loaded.vectors) > loaded.capacity:
                loaded.vectors.popitem(last=False)
        for row, vector in zip(rows, vectors, strict=True):
            if len(vector) != len(vectors[0]):
                raise ValueError(
                    f"The encoder gives {len(vector):,} numbers for {_name(row)}, but "
                    f"{len(vectors[0]):,} for {_name(rows[0])}. Resize the images to one size."
                )
        return np.stack(vectors)

    def read(self, X: Any) -> Any:
        """X checked, with each image known by its pixels. Certified estimators call this."""
        return self._current().network.read(X)

    def record(self) -> dict[str, Any]:
        """The name, revision and fingerprint that a certificate records."""
        network = self._current().network
        record = {"name": network.name, "revision": network.revision, "sha256": network.fingerprint}
        return {**record, "prompt": network.prompt} if network.prompt else record

    def _load(self, revision: str | None, *, format_3: bool = False) -> _Loaded:
        """The network as it is now. A user may have trained a module, or rewritten a folder."""
        named = None
        if isinstance(self.model, nn.Module):
            limit = getattr(self.model, "max_seq_length", None)
            source: Hashable = self.model, weights_digest(self.model), limit
        else:
            source = named = load(self.model, revision, format_3=format_3)
        key = source, self.prompt, format_3
        if key not in self._shared:
            network = copy.copy(named) if named else load(self.model, None)
            if self.prompt is not None and not isinstance(network, TextNetwork):
                raise ValueError(f"prompt= is for text models, which {network.name} is not.")
            network.prompt = self.prompt
            if format_3:
                from ..._compat.encoders import eight_bits

                network.format_3_scaling = eight_bits
            self._shared[key] = _Loaded(network)
        return self._shared[key]

    def _current(self) -> _Loaded:
        if self._in_use:
            return self._in_use
        self._validate_params()
        if not hasattr(self, "fingerprint_"):
            return self._load(self.revision)
        loaded = self._load(self.revision_, format_3=not hasattr(self, "settings_"))
        if change := self._change_since_fit(loaded):
            raise ValueError(
                f"The encoder {self.name_!r} has changed since fit: {change}. Restore the model "
                f"that was certified, whose fingerprint is {self.fingerprint_}, or refit."
            )
        self._in_use = loaded
        return loaded

    def _change_since_fit(self, loaded: _Loaded) -> str | None:
        if loaded.network.fingerprint != self.fingerprint_:
            return "its weights differ"
        now = loaded.network.settings()
        for name, then in getattr(self, "settings_", {}).items():
            if now.get(name, then) != then:  # a newer library may have dropped a setting
                return f"its {name} was {then!r}, and is {now[name]!r}"
        if self.probe_ is not None and not _agree(self._probe(loaded, None), self.probe_):
            return "it gives a test row another vector"
        return None

    def _probe(self, loaded: _Loaded, like: Any) -> NDArray[np.float32]:
        """Check that rows are independent. Remembered vectors would pass any later check."""
        if loaded.probe is None:
            network, rows = loaded.network, loaded.network.probes(like)
            vectors = self._run(network, rows, 2, like)
            self._check(network, rows, vectors[:1], like)
            loaded.probe = vectors[0]
        return loaded.probe

    def _check(self, network: FrozenNetwork, rows: Sequence[Any], vectors: Any, like: Any) -> None:
        """Refuse a network unless the first `rows` get these `vectors` in other batches too."""

        def ask(chosen: NDArray[np.intp]) -> NDArray[np.float32]:
            return self._run(network, [rows[i] for i in chosen], 1, like)

        cure = "Use a network that is a fixed function of one row in evaluation mode."
        check_row_by_row("The encoder's vector", cure, ask, vectors, rounding=_ROUNDING / 2)

    def _encode(self, loaded: _Loaded, new: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        network = loaded.network
        alike: dict[Hashable, list[str]] = {}
        for key, shape in zip(new, network.shapes(list(new.values())), strict=True):
            alike.setdefault(shape, []).append(key)
        is_long = bool(new) and _work(network, len(new)) > _LONG_JOB
        verbose = is_long if isinstance(self.verbose, str) else bool(new) and self.verbose
        with progress_bar("Encoding", len(new), "row", verbose) as bar:
            for keys in alike.values():
                for start in range(0, len(keys), self.batch_size):
                    batch = keys[start : start + self.batch_size]
                    rows = [new[key] for key in batch]
                    vectors = self._run(network, rows, len(new), rows[0])
                    n_alone = min(len(rows) - 1, _ROWS_RUN_ALONE - loaded.n_run_alone)
                    self._check(network, rows, vectors[:n_alone], rows[0])
                    loaded.n_run_alone += n_alone
                    yield from zip(batch, vectors, strict=True)
                    bar.update(len(batch))

    def _run(self, network: FrozenNetwork, rows: Sequence[Any], n_rows: int, example: Any) -> Any:
        """The vectors of one batch, in a job of `n_rows`."""
        device = devices.for_prediction(self.device, lambda: _work(network, n_rows))
        try:
            return devices.run(partial(network.vectors, rows), device, self.device == "auto")
        except RuntimeError as error:
            error.add_note(
                f"The encoder was given a batch of rows like {_name(example)}. If their shape is "
                "at fault, resize them to what it takes; if memory is, lower batch_size."
            )
            raise

    def __sklearn_clone__(self) -> Self:
        result = type(self)(**self.get_params(deep=False))
        result._shared = self._shared
        return result

    def __deepcopy__(self, memo: Any) -> Self:
        result = self.__sklearn_clone__()
        result.__dict__ = dict(vars(self))
        return result

    def __getstate__(self) -> Any:
        """A module is stored as it was at fit. Vectors, and a named model's weights, are not."""
        bare = self.__deepcopy__(None)
        if isinstance(self.model, nn.Module):
            bare.model = runtime.on_cpu(self._in_use.network.whole if self._in_use else self.model)
        del bare._shared, bare._in_use
        return super(PretrainedEncoder, bare).__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"prompt": None, **unpacked(state), "_shared": {}, "_in_use": None})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.two_d_array = False, False
        tags.input_tags.one_d_array = tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags


def _work(network: FrozenNetwork, n_rows: int) -> float:
    tokens = _TOKENS_PER_ROW * (5 if isinstance(network, ImageNetwork) else 1)
    return n_rows * tokens * sum(weight.numel() for weight in network.module.parameters())


def _agree(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return a.shape == b.shape and not np.linalg.norm(a - b) > _ROUNDING * np.linalg.norm(b) + 1e-6


def _name(row: Any) -> str:
    if isinstance(row, Picture):
        return row.name
    return f"an array of shape {row.shape}" if isinstance(row, np.ndarray) else f"{row!r:.60}"
