"""The kinds of frozen network: how each is loaded, and how it turns rows into vectors."""

from __future__ import annotations

import copy
import hashlib
import json
import math
import os
import warnings
from collections.abc import Hashable, Sequence
from functools import lru_cache
from os.path import isfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from narwhals.dependencies import is_into_dataframe
from numpy.typing import NDArray
from torch import Tensor, nn

from ..._data import tables
from ..._data.documents import as_documents, as_texts, refuse_images
from ..._data.pictures import Picture, Scaling, array_key, as_pictures, is_image, scaled_by_type
from ..._data.validation import check_table
from ..._extras import needs_extra
from ...exceptions import CertificateWarning
from ..train import runtime

# With accents, scripts and spacing that tokenizers treat in different ways.
_AWKWARD_TEXT = "Où est  Zoë's CAFÉ?\tNo. 1,024 - 東京, Привет 🙂\nunbelievably "


class FrozenNetwork:
    """A torch module as it is. It gets images as channels × height × width, from 0 to 1."""

    prompt: str | None = None
    format_3_scaling: Scaling | None = None  # set if the encoder was stored in that format

    def __init__(self, module: Any, name: str, revision: str | None = None) -> None:
        self.whole = self.module = module.cpu().float().eval().requires_grad_(False)
        self.name, self.revision = name, revision
        self.fingerprint = weights_digest(module)

    def settings(self) -> dict[str, Any]:
        """What shapes the network's input, apart from its weights."""
        return {}

    def _pictures(self, rows: Any) -> NDArray[np.object_]:
        return as_pictures(rows, self.format_3_scaling or scaled_by_type)

    def read(self, X: Any) -> Any:
        """X as an array with an entry for each row."""
        if (documents := as_documents(X)) is not None:
            if isinstance(first := documents[0], str) and not (is_image(first) or isfile(first)):
                raise ValueError(
                    f"X holds {first!r:.60}, which is no image file, and a {self.name} cannot read "
                    "text. For texts, pass a model's name or folder, or a SentenceTransformer."
                )
            return self._pictures(documents)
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
        return row.key if isinstance(row, Picture) else array_key(row)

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

    def __init__(self, module: Any, processor: Any, name: str, revision: str | None) -> None:
        super().__init__(getattr(module, "vision_model", module), name, revision)
        self.whole, self.processor = module, processor

    def settings(self) -> dict[str, Any]:
        settings = json.loads(self.processor.to_json_string())
        return {name: v for name, v in settings.items() if not name.endswith(("_type", "_class"))}

    def read(self, X: Any) -> Any:
        if (documents := as_documents(X)) is not None:
            return self._pictures(documents)
        if is_into_dataframe(X) or len(getattr(X, "shape", ())) == 2:
            return self._pictures(_only_column(X))
        return self._pictures(
            X if isinstance(X, list | tuple) and X else check_table(X, allow_nd=True)
        )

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
        return processor(image, input_data_format="channels_first", **options)[
            "pixel_values"
        ].float()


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
        documents = as_documents(X)
        refuse_images(_only_column(X) if documents is None else documents)
        return check_table(X) if documents is None else documents

    def rows(self, X: Any) -> Sequence[Any]:
        return as_texts(next(tables.columns(X)))

    def key(self, row: Any) -> str:
        return hashlib.sha256(row.encode(errors="surrogatepass")).hexdigest()[:32]

    def shapes(self, rows: Sequence[Any]) -> list[Hashable]:
        tokenizer, limit = self.module.tokenizer, self.module.max_seq_length
        if not callable(tokenizer):  # a static embedding neither pads nor cuts
            return [None] * len(rows)
        options = {"truncation": True, "max_length": limit + 1}
        lengths = [
            len(tokens)
            for part in tables.chunks(len(rows), limit)
            for tokens in tokenizer(_encodable(rows[part], self.prompt or ""), **options)[
                "input_ids"
            ]
        ]
        if n_cut := lengths.count(limit + 1):
            warnings.warn(
                f"{n_cut:,} of {len(rows):,} texts are cut to their first {limit:,} tokens, which "
                f"is all that {self.name} reads. The certificate allows for that. If the rest "
                "matters, put it first, or use an encoder for longer texts.",
                CertificateWarning,
                stacklevel=2,
            )
        return [min(length, limit) for length in lengths]

    def probes(self, like: Any) -> list[Any]:
        return ["One Short Text?", "Two other words!"]

    def _run(self, rows: Sequence[Any], device: torch.device) -> Tensor:
        options = {"show_progress_bar": False, "convert_to_tensor": True, "device": str(device)}
        return self.module.encode(
            _encodable(rows), prompt=self.prompt, batch_size=len(rows), **options
        )


def weights_digest(module: nn.Module) -> str:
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


def load(model: Any, revision: str | None, *, format_3: bool = False) -> FrozenNetwork:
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
    if (folder / "preprocessor_config.json").exists() or (
        not format_3 and _nests_a_processor(folder)
    ):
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


def _nests_a_processor(folder: Path) -> bool:
    """transformers 5 saves the image processor of a model such as CLIP inside a larger file."""
    file = folder / "processor_config.json"
    is_for_text = (folder / "modules.json").exists()  # sentence-transformers saved it
    return file.exists() and not is_for_text and "image_processor" in json.loads(file.read_bytes())


def _image_processor(name: str, revision: str | None) -> Any:
    from transformers import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(name, revision=revision, backend="pil")
