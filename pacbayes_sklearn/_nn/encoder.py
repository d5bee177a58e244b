"""`PretrainedEncoder`, and the kinds of frozen network that it loads and runs."""

import copy
import hashlib
import json
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from os.path import isfile
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from narwhals.dependencies import is_into_dataframe
from numpy.typing import NDArray
from sklearn.utils import Tags
from torch import Tensor, nn

from .._data import documents, tables
from .._data.documents import FrozenEncoder, Picture, Scaling, as_documents, as_pictures
from .._data.validation import check_table
from .._evidence.caveats import warn
from .._extras import needs_extra
from .._guards.changed_model import check_row_by_row
from .._parameters import COUNT, parameter, with_parameters
from .._portable import Portable, unpacked
from .._progress import progress_bar
from .train import runtime

_LEAST_REMEMBERED = 2**15  # rows
_REMEMBERED_PER_TRAINING_ROW = 10
_ROUNDING = 1e-3  # of a vector's length; float32 differs by far less between batches and devices
_LONG_JOB = 1e12  # multiplications: about half a minute on a CPU core
_ROWS_RUN_ALONE = 4  # from the first batches, to see that their batch made no difference
# With accents, scripts and spacing that tokenizers treat in different ways.
_AWKWARD_TEXT = "Où est  Zoë's CAFÉ?\tNo. 1,024 - 東京, Привет 🙂\nunbelievably "


@dataclass
class _Loaded:
    """A network and a cache of its vectors. An encoder's copies share it. It is never pickled."""

    network: "FrozenNetwork"
    vectors: OrderedDict[str, NDArray[np.float32]] = field(default_factory=OrderedDict)
    capacity: int = _LEAST_REMEMBERED
    probe: NDArray[np.float32] | None = None  # the vector of a made-up row
    n_run_alone: int = 0
    lock: Any = field(default_factory=threading.RLock)


@with_parameters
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

    model: Any = parameter(str, os.PathLike, nn.Module, kw_only=False)
    revision: str | None = parameter(str, None, default=None)
    prompt: str | None = parameter(str, None, default=None)
    batch_size: int = parameter(COUNT, default=32)
    device: str | torch.device = parameter(str, torch.device, default="auto")
    verbose: int | str = parameter("verbose", default="auto")

    def __post_init__(self) -> None:
        self._shared: dict[Hashable, _Loaded] = {}
        self._in_use: _Loaded | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Load the network and note its weights. Nothing is learnt from X."""
        self._validate_params()
        runtime.device_for_fit(self.device, lambda: 0, replayed=False)  # refuses an absent GPU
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
            pairs = zip(keys, rows, strict=True)
            new = {key: row for key, row in pairs if key not in loaded.vectors}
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
            source: Hashable = self.model, _weights_digest(self.model), limit
        else:
            source = named = _load_network(self.model, revision, format_3=format_3)
        key = source, self.prompt, format_3
        if key not in self._shared:
            network = copy.copy(named) if named else _load_network(self.model, None)
            if self.prompt is not None and not isinstance(network, TextNetwork):
                raise ValueError(f"prompt= is for text models, which {network.name} is not.")
            network.prompt = self.prompt
            if format_3:
                from .._compat.models import eight_bits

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
        if self.probe_ is None:
            return None
        vector, limit = self._probe(loaded, None), _ROUNDING * np.linalg.norm(self.probe_) + 1e-6
        differs = vector.shape != self.probe_.shape or np.linalg.norm(vector - self.probe_) > limit
        return "it gives a test row another vector" if differs else None

    def _probe(self, loaded: _Loaded, like: Any) -> NDArray[np.float32]:
        """Check that rows are independent. Remembered vectors would pass any later check."""
        if loaded.probe is None:
            network, rows = loaded.network, loaded.network.probes(like)
            vectors = self._run(network, rows, 2, like)
            self._check(network, rows, vectors[:1], like)
            loaded.probe = vectors[0]
        return loaded.probe

    def _check(
        self, network: "FrozenNetwork", rows: Sequence[Any], vectors: Any, like: Any
    ) -> None:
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
        is_long = bool(new) and network.work(len(new)) > _LONG_JOB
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

    def _run(self, network: "FrozenNetwork", rows: Sequence[Any], n_rows: int, example: Any) -> Any:
        """The vectors of one batch, in a job of `n_rows`."""
        device = runtime.device_for_prediction(self.device, lambda: network.work(n_rows))
        try:
            return runtime.run_on(partial(network.vectors, rows), device, self.device == "auto")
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


def _name(row: Any) -> str:
    if isinstance(row, Picture):
        return row.name
    return f"an array of shape {row.shape}" if isinstance(row, np.ndarray) else f"{row!r:.60}"


class FrozenNetwork:
    """A torch module as it is. It gets images as channels × height × width, from 0 to 1."""

    tokens_per_row = 50  # a guess, for the size of a job
    prompt: str | None = None
    format_3_scaling: Scaling | None = None  # set if the encoder was stored in that format

    def __init__(self, module: Any, name: str, revision: str | None = None) -> None:
        self.whole = self.module = module.cpu().float().eval().requires_grad_(False)
        self.name, self.revision = name, revision
        self.fingerprint = _weights_digest(module)

    def settings(self) -> dict[str, Any]:
        """What shapes the network's input, apart from its weights."""
        return {}

    def work(self, n_rows: int) -> int:
        return n_rows * self.tokens_per_row * sum(map(Tensor.numel, self.module.parameters()))

    def _pictures(self, rows: Any) -> NDArray[np.object_]:
        return as_pictures(rows, self.format_3_scaling or documents.scaled_by_type)

    def read(self, X: Any) -> Any:
        """X as an array with an entry for each row."""
        if (given := as_documents(X)) is not None:
            first = given[0]
            if isinstance(first, str) and not (documents.is_image(first) or isfile(first)):
                raise ValueError(
                    f"X holds {first!r:.60}, which is no image file, and a {self.name} cannot read "
                    "text. For texts, pass a model's name or folder, or a SentenceTransformer."
                )
            return self._pictures(given)
        X = check_table(X, allow_nd=True)
        if len(X.shape) == 4 and X.dtype == np.uint8 and X.shape[-1] == 3:
            return self._pictures(X)
        if not tables.is_numeric(X):
            return self._pictures(_only_column(X))
        return X

    def rows(self, X: Any) -> Sequence[Any]:
        """What `read` gave, as the rows that the other methods take."""
        if len(X.shape) == 1:
            return list(X)
        X = X if isinstance(X, np.ndarray) else tables.as_numeric(X)
        return list(X.toarray() if hasattr(X, "toarray") else X)

    def key(self, row: Any) -> str:
        """Equal for equal rows."""
        return row.key if isinstance(row, Picture) else documents.array_key(row)

    def shapes(self, rows: Sequence[Any]) -> list[Hashable]:
        """Only rows with equal entries here share a batch, so none is ever padded."""
        return [self.key(row).rpartition("/")[0] for row in rows]

    def probes(self, like: Any) -> list[Any]:
        """Two made-up rows that can share a batch. The first has the smaller values."""
        random = np.random.default_rng(0)
        if isinstance(like, Picture):
            shape = like.pixels().shape
            return list(as_pictures(np.stack([random.integers(n, size=shape) for n in (99, 256)])))
        is_whole = like.dtype.kind != "f"
        noise = (random.random(like.shape) * top + is_whole / 2 for top in (0.4, 1))
        return [np.asarray(row).astype(like.dtype) for row in noise]

    def vectors(self, rows: Sequence[Any], device: torch.device) -> NDArray[np.float32]:
        with runtime.plain_torch(grad=False), runtime.full_precision_for(torch.float32):
            return self._run(rows, device).reshape(len(rows), -1).float().cpu().numpy().copy()

    def _run(self, rows: Sequence[Any], device: torch.device) -> Tensor:
        if isinstance(rows[0], Picture):
            batch = torch.from_numpy(np.stack([row.pixels() for row in rows]))
            batch = batch.permute(0, 3, 1, 2).contiguous()
            batch = batch / 255 if batch.dtype == torch.uint8 else batch
        else:
            batch = torch.from_numpy(np.stack(rows))
            takes_indices = any(isinstance(m, nn.Embedding) for m in self.module.modules())
            batch = batch.long() if takes_indices and rows[0].dtype.kind in "iu" else batch.float()
        return _pooled(self.module.to(device)(batch.to(device)))


class ImageNetwork(FrozenNetwork):
    """A model of transformers', with its image processor."""

    tokens_per_row = 250

    def __init__(self, module: Any, processor: Any, name: str, revision: str | None) -> None:
        super().__init__(getattr(module, "vision_model", module), name, revision)
        self.whole, self.processor = module, processor

    def settings(self) -> dict[str, Any]:
        settings = json.loads(self.processor.to_json_string())
        return {name: v for name, v in settings.items() if not name.endswith(("_type", "_class"))}

    def read(self, X: Any) -> Any:
        if (given := as_documents(X)) is not None:
            return self._pictures(given)
        if is_into_dataframe(X) or len(getattr(X, "shape", ())) == 2:
            return self._pictures(_only_column(X))
        is_list = isinstance(X, list | tuple) and X
        return self._pictures(X if is_list else check_table(X, allow_nd=True))

    def shapes(self, rows: Sequence[Any]) -> list[Hashable]:
        return [None] * len(rows)

    def probes(self, like: Any) -> list[Any]:
        waves = np.sin(np.arange(2 * 48 * 48 * 3).reshape(2, 48, 48, 3) ** 2 / 1e5)
        return list(as_pictures(np.rint((1 + waves) / 2 * 255).astype(np.uint8)))

    def _run(self, rows: Sequence[Any], device: torch.device) -> Tensor:
        batch = torch.cat([self._prepared(row) for row in rows])
        return _pooled(self.module.to(device)(pixel_values=batch.to(device)))

    def _prepared(self, picture: Picture) -> Tensor:
        """The whole image at the model's size. Its processor would crop the edges away."""
        from PIL import Image

        processor, pixels = self.processor, picture.pixels()
        crops = processor.do_center_crop or self.format_3_scaling
        size = (crops and processor.crop_size) or processor.size
        sides = [size.get(side) or size.get("shortest_edge") for side in ("width", "height")]

        def resized(values: NDArray[Any]) -> NDArray[Any]:
            return np.array(Image.fromarray(values).resize(tuple(sides), processor.resample))

        if pixels.dtype == np.uint8:
            image = np.moveaxis(resized(pixels), -1, 0)
        else:  # Pillow holds floats in one channel only
            image = 255 * np.stack([resized(pixels[..., c]) for c in range(3)]).clip(0, 1)
        options = {"do_resize": False, "do_center_crop": False, "return_tensors": "pt"}
        inputs = processor(image, input_data_format="channels_first", **options)
        return inputs["pixel_values"].float()


class TextNetwork(FrozenNetwork):
    """A model of sentence-transformers'."""

    def settings(self) -> dict[str, Any]:
        """The tokenizer is known by its vocabulary, and by what it makes of too long a text."""
        limit, module = self.module.max_seq_length, self.module
        n_repeats = int(min(limit or math.inf, 2**14)) // 4
        tokenize = getattr(module, "preprocess", None) or module.tokenize
        features = tokenize(["".join(f"{_AWKWARD_TEXT}{i} " for i in range(n_repeats))])
        tokens = np.asarray(features.get("input_ids")).tolist(), module.tokenizer.get_vocab()
        digest = hashlib.sha256(json.dumps(tokens, sort_keys=True).encode()).hexdigest()
        return {"token limit": limit, "tokenizer": digest, "prompt": self.prompt}

    def read(self, X: Any) -> Any:
        given = as_documents(X)
        documents.refuse_images(_only_column(X) if given is None else given)
        return check_table(X) if given is None else given

    def rows(self, X: Any) -> Sequence[Any]:
        return documents.as_texts(next(tables.columns(X)))

    def key(self, row: Any) -> str:
        return hashlib.sha256(row.encode(errors="surrogatepass")).hexdigest()[:32]

    def shapes(self, rows: Sequence[Any]) -> list[Hashable]:
        tokenizer, limit = self.module.tokenizer, self.module.max_seq_length
        if not callable(tokenizer):  # a static embedding neither pads nor cuts
            return [None] * len(rows)
        options = {"truncation": True, "max_length": limit + 1}
        parts = (_encodable(rows[p], self.prompt or "") for p in tables.chunks(len(rows), limit))
        lengths = [len(ids) for part in parts for ids in tokenizer(part, **options)["input_ids"]]
        if n_cut := lengths.count(limit + 1):
            warn(
                f"{n_cut:,} of {len(rows):,} texts are cut to their first {limit:,} tokens, which "
                f"is all that {self.name} reads. The certificate allows for that. If the rest "
                "matters, put it first, or use an encoder for longer texts."
            )
        return [min(length, limit) for length in lengths]

    def probes(self, like: Any) -> list[Any]:
        return ["One Short Text?", "Two other words!"]

    def _run(self, rows: Sequence[Any], device: torch.device) -> Tensor:
        options = {"show_progress_bar": False, "convert_to_tensor": True, "device": str(device)}
        texts = _encodable(rows)
        return self.module.encode(texts, prompt=self.prompt, batch_size=len(rows), **options)


def _weights_digest(module: nn.Module) -> str:
    """The SHA-256 of a module's tensors, without their names, which libraries change."""
    digest = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        # transformers adds an unused pooler at random to a model that was saved without one.
        if isinstance(tensor, Tensor) and "pooler.dense." not in name:
            digest.update(tensor.float().contiguous().cpu().numpy().data)
    return digest.hexdigest()


def _encodable(texts: Sequence[str], prefix: str = "") -> list[str]:
    """Tokenizers refuse the lone surrogates that a bad decoding leaves."""
    return [(prefix + text).encode(errors="replace").decode() for text in texts]


def _only_column(X: Any) -> NDArray[np.object_]:
    X = check_table(X, allow_nd=True)
    if tuple(X.shape[1:]) != (1,) or tables.is_numeric(X):
        raise ValueError(
            f"X is a table of shape {X.shape}, but this encoder takes one text or one image for "
            "each row. Pass that column alone, and images as rows × height × width. For text "
            "beside other columns, use TableEncoder(text=PretrainedEncoder(...))."
        )
    return np.asarray(X, dtype=object)[:, 0]


def _pooled(output: Any) -> Tensor:
    """A transformer's first token beside the mean of the others; a feature map's mean."""
    if isinstance(output, Tensor):
        return output
    states = getattr(output, "last_hidden_state", None)
    if states is None:
        raise TypeError(
            f"The encoder returns a {type(output).__name__}. It must return a tensor with a vector "
            "for each row, or a last_hidden_state: leave its classification head out."
        )
    if states.ndim == 4:
        return states.mean((2, 3))
    return torch.cat([states[:, 0], states[:, 1:].mean(1)], dim=1)


def _load_network(model: Any, revision: str | None, *, format_3: bool = False) -> FrozenNetwork:
    """From a Hugging Face name, a folder or a module."""
    if isinstance(model, nn.Module):
        return _from_module(copy.deepcopy(runtime.on_cpu(model)))
    name = os.fspath(model)
    files = sorted(Path(name).rglob("*")) if os.path.isdir(name) else []
    versions = tuple((file.resolve(), file.stat().st_ctime_ns) for file in files if file.is_file())
    with needs_extra("pretrained"), runtime.GLOBAL_STATE, torch.random.fork_rng(devices=[]):
        try:
            return _from_name(name, revision, versions, format_3)
        except ModuleNotFoundError:
            raise
        except Exception as error:  # the three libraries raise many kinds
            raise OSError(
                f"Cannot load the encoder {name!r}: {error!s:.400}\nCheck the name and the "
                "connection to the Hugging Face Hub, or pass a folder that save_pretrained wrote, "
                "with the model's tokenizer or image processor in it."
            ) from error


def _from_module(module: Any) -> FrozenNetwork:
    if any(kind.__name__ == "SentenceTransformer" for kind in type(module).__mro__):
        return TextNetwork(module, getattr(module.tokenizer, "name_or_path", "SentenceTransformer"))
    name = getattr(module, "name_or_path", "")
    takes_pixels = getattr(module, "main_input_name", None) == "pixel_values"
    if name and (takes_pixels or hasattr(module, "vision_model")):
        return ImageNetwork(module.base_model, _image_processor(name, None), name, None)
    return FrozenNetwork(module, name or type(module).__name__)


@lru_cache(maxsize=2)
def _from_name(
    name: str, revision: str | None, file_versions: Any, format_3: bool
) -> FrozenNetwork:
    """`file_versions` makes a folder whose files have changed load again."""
    from huggingface_hub import snapshot_download

    def configuration(name: str) -> Path:
        patterns = ["*config.json", "modules.json"]
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))

    folder = Path(name)
    if not file_versions:
        try:
            folder = configuration(name)
        except OSError:
            if "/" in name:
                raise
            folder = configuration(name := f"sentence-transformers/{name}")  # as that library does
        revision = folder.name  # the commit, so that every file comes from one
    network: FrozenNetwork
    has_processor = (folder / "preprocessor_config.json").exists()
    # transformers 5 saves the image processor of a model such as CLIP inside a larger file.
    larger, is_for_text = folder / "processor_config.json", (folder / "modules.json").exists()
    may_nest_one = not format_3 and not is_for_text and larger.exists()
    if has_processor or (may_nest_one and "image_processor" in json.loads(larger.read_bytes())):
        from transformers import AutoModel

        module = AutoModel.from_pretrained(name, revision=revision)
        network = ImageNetwork(module, _image_processor(name, revision), name, revision)
    else:
        from sentence_transformers import SentenceTransformer

        module = SentenceTransformer(name, revision=revision, device="cpu")
        if getattr(module.tokenizer, "pad_token", "") is None:  # as GPT-2 has none
            module.tokenizer.pad_token = module.tokenizer.eos_token
        network = TextNetwork(module, name, revision)
    for weight in module.parameters():
        weight.data = weight.data.clone()  # it may be mapped from a file, which may be rewritten
    return network


def _image_processor(name: str, revision: str | None) -> Any:
    from transformers import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(name, revision=revision, backend="pil")
