"""Certificates as versioned JSON.

A certificate is one flat object: its own fields, and those of its evidence. Infinity is written
as "inf".
"""

import hashlib
import json
import math
import reprlib
import types
import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from typing import Any, TypeVar

from .._evidence.base import Evidence
from .._evidence.caveats import Caveat
from ..exceptions import CertificateVerificationError
from .statement import Statement

CERTIFICATE = "pacbayes_sklearn.certificate"
TABLE = "pacbayes_sklearn.certificate_table"
_READERS = {
    CERTIFICATE: "Certificate",
    TABLE: "CertificateTable",
    "pacbayes_sklearn.monitor": "CertificateMonitor",
    "pacbayes_sklearn.verdict": "Verdict",
}
FORMAT_VERSION = 4

# An inner certificate leaves these out where they equal those of the one around it.
_CONTEXT = ("leaked_steps", "assumptions", "limitations", "record")
CURE = "It must be what to_json(), or the certify or check command, wrote; not a path to that."

_S = TypeVar("_S", bound=Statement)


def dumps(kind: str, content: Mapping[str, Any]) -> str:
    body = {"format": kind, "format_version": FORMAT_VERSION, **content}
    return json.dumps({**body, "checksum": _checksum(body)}, indent=2, allow_nan=False)


@contextmanager
def loads(text: str | bytes, kind: str) -> Iterator[tuple[dict[str, Any], int]]:
    """The content and its format version. The checksum is checked once the content is read."""
    try:
        body = _parse(text, kind)
        checksum = body.pop("checksum", None)
        content = {k: v for k, v in body.items() if k not in ("format", "format_version")}
        yield content, int(body["format_version"])
        intact = checksum == _checksum(body)
    except (RecursionError, OverflowError):
        raise ValueError(
            "The certificate is malformed: it is nested far too deeply, or holds a huge number. "
            "Get a fresh copy from the fitted estimator."
        ) from None
    if not intact:
        raise CertificateVerificationError(
            "The certificate was edited after it was issued: its checksum does not match. "
            "Get a fresh copy from the fitted estimator."
        )


def format_of(text: str | bytes) -> Any:
    """What kind of JSON it claims to be. If that cannot be told, its reader will say why."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return json.loads(text)["format"]
    return None


def write(statement: Statement, outer: Statement | None = None) -> dict[str, Any]:
    """A certificate's fields as plain values, less the context that it shares with `outer`."""
    own = vars(statement)
    evidence = {name: value for name, value in vars(own["evidence"]).items() if value is not None}
    inherited = [name for name in _CONTEXT if outer and own[name] in [getattr(outer, name)]]
    body = {"risk_bound": statement.risk_bound, **evidence, **own}
    if "parts" in body:
        body["parts"] = [write(part, statement) for part in body["parts"]]
    body = {name: to_plain(v) for name, v in body.items() if name not in ("evidence", *inherited)}
    if "limitations" in body:
        body["caveats"] = [{"kind": c.kind, **vars(c)} for c in statement.limitations]
        del body["limitations"]
    return body


def read(
    cls: type[_S],
    body: Any,
    version: int,
    outer: Statement | types.SimpleNamespace | None = None,
    where: str = "certificate",
) -> _S:
    """The inverse of `write`. Says where `body` is malformed."""
    if not isinstance(body, dict):
        raise ValueError(f"Malformed {where}: expected an object, got {reprlib.repr(body)}.")
    if version < FORMAT_VERSION:
        from .._compat.certificates import upgraded_body

        body = upgraded_body(body, version, getattr(outer, "record", {}))
    body = dict(body)
    values = {name: getattr(outer, name) for name in _CONTEXT if outer}
    if "caveats" in body:
        stored = from_plain(tuple[_StoredCaveat, ...], body.pop("caveats"), f"{where}.caveats")
        values["limitations"] = tuple(Caveat(own.name, own.text) for own in stored)
        if [own.kind for own in stored] != [own.kind for own in values["limitations"]]:
            raise CertificateVerificationError(f"A caveat of the {where} has the wrong kind.")
    own = {name: kind for name, kind in _field_types(Statement).items() if name != "evidence"}
    kinds: Any = Evidence.known.values()
    others = {k: v for kind in kinds for k, v in _field_types(kind).items()}
    if odd := sorted((own.keys() ^ {*body, *values}) - others.keys()):
        raise ValueError(f"Malformed {where}: missing or unknown fields {reprlib.repr(odd)}.")
    parts, evidence = from_plain(list, body.pop("parts", []), f"{where}.parts"), {}
    for name, value in body.items():
        if name in own:
            values[name] = from_plain(own[name], value, f"{where}.{name}")
        elif value is not None:
            evidence[name] = from_plain(others[name], value, f"{where}.{name}")
    context = types.SimpleNamespace(**values)
    evidence["parts"] = tuple(
        read(cls, part, version, context, f"{where}.parts[{i}]") for i, part in enumerate(parts)
    )
    return cls(evidence=Evidence.from_fields(evidence), **values)


def read_all(cls: type[_S], bodies: list[Any], version: int, what: str) -> list[_S]:
    """Certificates that were issued together. The first holds the context that they share."""
    first = [read(cls, body, version, None, f"{what} 0") for body in bodies[:1]]
    others = enumerate(bodies[1:], 1)
    return first + [read(cls, body, version, first[0], f"{what} {i}") for i, body in others]


@dataclass(frozen=True)
class _StoredCaveat:
    kind: str
    name: str
    text: str


def _parse(text: str | bytes, kind: str) -> dict[str, Any]:
    if not isinstance(text, str | bytes):
        raise ValueError(f"Expected JSON text; got {type(text).__name__}. {CURE}")
    try:
        text = text.removeprefix("\ufeff") if isinstance(text, str) else text
        body = json.loads(text, object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise ValueError(f"The certificate is not valid JSON ({error}). {CURE}") from None
    found = body.get("format") if isinstance(body, dict) else None
    if found != kind and (reader := _READERS.get(str(found))):
        raise ValueError(f"This JSON's format is {found!r}. Read it with {reader}.from_json.")
    if found != kind:
        raise ValueError(f"This JSON's format is {found!r:.60}, not {kind!r}. {CURE}")
    version = body.get("format_version")
    if not _is_whole(version) or version < 1:
        raise ValueError(f"The certificate's format_version is malformed: {version!r:.40}. {CURE}")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The certificate has the newer format version {version}; this release reads up to "
            f"{FORMAT_VERSION}. Upgrade pacbayes_sklearn."
        )
    return body


def _is_whole(value: Any) -> bool:
    """Some JSON tools write 1 as 1.0."""
    return type(value) is int or (type(value) is float and value.is_integer())


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse repeated keys, where a person and a parser could read different values."""
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError("a key is repeated")
    return result


def to_plain(value: Any) -> Any:
    if is_dataclass(value):
        return {item.name: to_plain(getattr(value, item.name)) for item in fields(value)}
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [to_plain(item) for item in value]
    return "inf" if isinstance(value, float) and value == math.inf else value


def _checksum(body: dict[str, Any]) -> str:
    """SHA-256 of the content, whatever its layout, key order or spelling of 1.0."""

    def number(token: str) -> float | int:
        return int(float(token)) if float(token).is_integer() else float(token)

    canonical = json.dumps(json.loads(json.dumps(body), parse_float=number), sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {item.name: hints[item.name] for item in fields(kind)}


def from_plain(kind: Any, value: Any, where: str) -> Any:
    """Turn parsed JSON into the annotated type `kind`, or say where it does not fit."""
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return value
    if origin is types.UnionType:
        return None if value is None else from_plain(args[0], value, where)
    if origin is tuple and isinstance(value, list):
        return tuple(from_plain(args[0], item, f"{where}[{i}]") for i, item in enumerate(value))
    if origin is Mapping and isinstance(value, dict):
        return {key: from_plain(args[1], item, f"{where}.{key}") for key, item in value.items()}
    if kind is Evidence and isinstance(value, dict):
        kind = Evidence.known.get((str(value.get("predictor")), str(value.get("method"))), kind)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        hints = _field_types(kind)
        optional = {item.name for item in fields(kind) if item.default is not MISSING}
        if odd := sorted((set(hints) ^ set(value)) - optional):
            raise ValueError(f"Malformed {where}: missing or unknown fields {reprlib.repr(odd)}.")
        return kind(**{key: from_plain(hints[key], value[key], f"{where}.{key}") for key in value})
    if kind is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if kind is float and value == "inf":
        return math.inf
    if kind is int and _is_whole(value):
        return int(value)
    if type(value) is kind and kind is not float:
        return value
    expected = (origin or kind).__name__
    raise ValueError(f"Malformed {where}: expected {expected}, got {reprlib.repr(value)}.")
