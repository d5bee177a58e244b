"""From a Hugging Face name, a folder or a module to a `FrozenNetwork`."""

from __future__ import annotations

import copy
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..._extras import needs_extra
from ..train import runtime
from .networks import FrozenNetwork, ImageNetwork, TextNetwork


def load(model: Any, revision: str | None, *, format_3: bool = False) -> FrozenNetwork:
    if isinstance(model, nn.Module):
        return _from_module(copy.deepcopy(model))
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
