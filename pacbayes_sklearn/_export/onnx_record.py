"""The certificate inside an ONNX file, and the checksums that tie it to the graph.

They reveal a file that was edited, converted or mixed up. They are not a signature.
"""

import hashlib
import os
from pathlib import Path

from .._certificate import serialization
from .._certificate.table import CertificateTable, Certified, read_certified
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


def read_onnx(path: str | os.PathLike[str]) -> tuple[Certified, Verdict | None]:
    """The certificate and any verdict in a file from `to_onnx`. Raise if the file was changed."""
    try:
        model = onnx.load_model_from_string(Path(path).read_bytes())
    except DecodeError:
        raise ValueError(
            f"{os.fspath(path)} is not an ONNX file, or it is cut short or damaged. {_CURE}"
        ) from None
    keys = *_KINDS, GRAPH_SHA256, EXPORT_SHA256, VERDICT
    ours = [(entry.key, entry.value) for entry in model.metadata_props if entry.key in keys]
    entries = dict(ours)
    if not (kinds := [kind for kind in _KINDS if kind in entries]):
        raise ValueError(
            f"{os.fspath(path)} holds no certificate: it was not written by to_onnx, or another "
            f"tool dropped its metadata. {_CURE}"
        )
    certificate = read_certified(entries[kinds[0]])
    if len(kinds) > 1 or len(ours) != len(entries) or len(entries.keys() - {VERDICT}) != 3:
        problem = "The file was edited: a certificate or a checksum is repeated or missing."
    elif _has_external_data(model):
        problem = "The graph takes weights from other files, which no checksum covers."
    elif entries[GRAPH_SHA256] != _graph_digest(model):
        problem = (
            "The graph is not the one that was exported: it was edited, optimised or quantised "
            "since, so the certificate is not about it."
        )
    elif entries[EXPORT_SHA256] != _export_digest(entries, kinds[0]):
        problem = (
            "The certificate is not the one that was exported with this graph, or a verdict was "
            "added, changed or removed."
        )
    else:
        return certificate, Verdict.from_json(entries[VERDICT]) if VERDICT in entries else None
    raise CertificateVerificationError(f"{problem} {_CURE}")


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


def _has_external_data(message: Message) -> bool:
    """Look at every tensor: among weights, attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        return bool(message.external_data)
    inner = (value for field, value in message.ListFields() if field.message_type is not None)
    lists = ([value] if isinstance(value, Message) else value for value in inner)
    return any(_has_external_data(item) for items in lists for item in items)
