"""The certificate inside an ONNX file, and the checksums that tie it to the graph.

They reveal a file that was edited, converted or mixed up. They are not a signature.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from .._certificate import serialization
from .._certificate.one_or_many import Certified, from_json
from .._certificate.table import CertificateTable
from .._certify.requirements.verdict import Verdict
from .._extras import needs_extra
from ..exceptions import CertificateVerificationError

with needs_extra("onnx"):
    import onnx
    from google.protobuf.message import DecodeError, Message

GRAPH_SHA256 = "pacbayes_sklearn.graph_sha256"
EXPORT_SHA256 = "pacbayes_sklearn.export_sha256"
VERDICT = "pacbayes_sklearn.verdict"
_KINDS = serialization.CERTIFICATE, serialization.TABLE  # the keys under which one is stored
_CURE = "Export the fitted model again with to_onnx, and deploy that file as it is."


def attach(model: onnx.ModelProto, certificate: Certified, verdict: Verdict | None = None) -> None:
    """Put the certificate, and any verdict, in the metadata of a finished model."""
    is_table = isinstance(certificate, CertificateTable)
    kind = serialization.TABLE if is_table else serialization.CERTIFICATE
    entries = {kind: certificate.to_json(), GRAPH_SHA256: _graph_digest(model)}
    if verdict is not None:
        entries[VERDICT] = verdict.to_json()
    entries[EXPORT_SHA256] = _export_digest(entries, kind)
    for key, value in entries.items():
        model.metadata_props.add(key=key, value=value)


def read_onnx(path: str | os.PathLike[str]) -> Certified:
    """The certificate in a file that `to_onnx` wrote. Raise if either it or the graph changed."""
    return _verified(path)[0]


def read_verdict(path: str | os.PathLike[str]) -> Verdict | None:
    """The verdict in such a file, if it has one, checked in the same way."""
    text = _verified(path)[1]
    return None if text is None else Verdict.from_json(text)


def _verified(path: str | os.PathLike[str]) -> tuple[Certified, str | None]:
    try:
        model = onnx.load_model_from_string(Path(path).read_bytes())
    except DecodeError:
        raise ValueError(
            f"{os.fspath(path)} is not an ONNX file, or it is cut short or damaged. {_CURE}"
        ) from None
    keys = *_KINDS, GRAPH_SHA256, EXPORT_SHA256, VERDICT
    ours = [(entry.key, entry.value) for entry in model.metadata_props if entry.key in keys]
    entries = dict(ours)
    kinds = [kind for kind in _KINDS if kind in entries]
    if not kinds:
        raise ValueError(
            f"{os.fspath(path)} holds no certificate: it was not written by to_onnx, or another "
            f"tool dropped its metadata. {_CURE}"
        )
    if len(kinds) > 1 or len(ours) != len(entries) or len(entries.keys() - {VERDICT}) != 3:
        raise CertificateVerificationError(
            f"The file's metadata was edited: a certificate or a checksum is repeated or missing. "
            f"{_CURE}"
        )
    certificate = from_json(entries[kinds[0]])
    if any(tensor.external_data for tensor in _tensors(model)):
        raise CertificateVerificationError(
            f"The graph takes weights from other files, which no checksum covers. {_CURE}"
        )
    if entries[GRAPH_SHA256] != _graph_digest(model):
        raise CertificateVerificationError(
            "The graph is not the one that was exported: it was edited, optimised or quantised "
            f"since, so the certificate is not about it. {_CURE}"
        )
    if entries[EXPORT_SHA256] != _export_digest(entries, kinds[0]):
        raise CertificateVerificationError(
            "The certificate is not the one that was exported with this graph, or a verdict was "
            f"added, changed or removed. {_CURE}"
        )
    return certificate, entries.get(VERDICT)


def _graph_digest(model: onnx.ModelProto) -> str:
    """The SHA-256 of the file without its descriptive fields, which a model registry may edit."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    for field in "metadata_props", "doc_string", "model_version":
        bare.ClearField(field)
    return hashlib.sha256(bare.SerializeToString(deterministic=True)).hexdigest()


def _export_digest(entries: dict[str, str], kind: str) -> str:
    texts = (entries[key] for key in (GRAPH_SHA256, kind, VERDICT) if key in entries)
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Every tensor, wherever it sits: among weights, attributes, subgraphs or functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for item in [value] if isinstance(value, Message) else value:
                yield from _tensors(item)
