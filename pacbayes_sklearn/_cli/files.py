"""The certificate or verdict that a command reads, and the file that it writes."""

from __future__ import annotations

import hashlib
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from .._certificate import one_or_many
from .._certificate.core import Certificate
from .._certificate.serialization import CURE
from .._certify.requirements.verdict import Verdict, from_any_json
from .._files import write_whole

_ONNX_START = b"\x08"  # the tag of its first field, which no text starts with
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class VerifiedFile:
    """JSON holds what is `certified` or a `verdict`, and the other is None. ONNX may hold both."""

    certified: Any
    verdict: Verdict | None
    name: str
    sha256: str
    has_graph: bool

    @property
    def command(self) -> str:
        return f"python -m pacbayes_sklearn verify {shlex.quote(self.name)}"

    @property
    def certificates(self) -> list[Certificate]:
        own = [] if self.certified is None else one_or_many.members(self.certified)
        return own if self.verdict is None else [*own, *self.verdict.certificates]

    @classmethod
    def read(cls, path: Path) -> VerifiedFile:
        content = path.read_bytes()
        certified: Any
        has_graph = content.startswith(_ONNX_START) or path.suffix.lower() == ".onnx"
        if has_graph:
            from .._export.onnx_record import read_onnx

            certified, verdict = read_onnx(path)
        else:
            try:
                read = from_any_json(content)
            except ValueError as error:
                cure = "Give a file that to_json, to_onnx, or the certify or check command wrote."
                raise ValueError(f"{path}: {str(error).replace(CURE, cure)}") from error
            certified, verdict = (None, read) if isinstance(read, Verdict) else (read, None)
        return cls(certified, verdict, path.name, hashlib.sha256(content).hexdigest(), has_graph)


def show(text: str, stream: TextIO | None = None) -> None:
    """Print text that may come from a file, with its control characters spelt out."""
    print(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text), file=stream, flush=True)


def write(text: str, path: Path | None) -> None:
    if path is not None:
        write_whole(path, f"{text}\n".encode(errors="backslashreplace"))
    show(f"Wrote {path}" if path else "Pass -o FILE to keep it as JSON.")
