"""The kinds of frozen network: what rows each takes, and how it turns a batch into vectors."""

from __future__ import annotations

import hashlib
import json
import math
import warnings
from collections.abc import Hashable, Sequence
from os.path import isfile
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
        """Two made-up rows that can share a batch. The first is the fainter."""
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
