"""Bringing a stored certificate, monitor or test in batches up to today's format.

Format 1 stored the evidence's fields beside the certificate's own, and lacked subgroups, settings
and shares of delta. Until format 4 a caveat was text without a kind. Each becomes a remark, so that
a stored certificate keeps its bound, and a stored verdict its outcome.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._certificate.statement import Statement
from .._evidence import caveats
from .._evidence.base import Evidence

_ADDED_IN_FORMAT_2: dict[str, Any] = {"settings": {}, "subgroup": None, "statement_share": 1.0}
_ADDED_IN_FORMAT_4 = {"risk_floor": None, "two_sided": False, "joint": True}

# A pickle of format 3 gave each caveat one of the classes below. Elsewhere its opening must tell.
_OPENINGS = {
    "The target was not reached.": "warning",
    "The loss was capped.": "warning",
    "Rows repeat after preprocessing.": "warning",
    "These rows could not be compared": "note",
}


class Caveat(str):
    name = "warning"


class PossibleLeak(Caveat):
    name = "possible_leak"


class Remark(Caveat):
    name = "note"


def _named(text: str) -> caveats.Caveat:
    names = (name for opening, name in _OPENINGS.items() if text.startswith(opening))
    return caveats.Caveat(getattr(text, "name", None) or next(names, "possible_leak"), str(text))


def _is_overstated(target: Any, record: Any) -> bool:
    """Until format 4 the record told this."""
    if not isinstance(record, Mapping):
        return False
    is_guessed = record.get("n_unanswered") and target not in ("error", "accuracy")
    return bool(is_guessed or record.get("incumbent", {}).get("may_know_the_rows"))


def _sampling(fields: Mapping[str, Any]) -> str:
    """Until format 4 a group was weighted by its share of the rows that count."""
    return "by_share" if fields.get("unit") == "group" else "random"


def upgraded_fields(state: dict[str, Any]) -> dict[str, Any]:
    """The fields of a certificate from a pickle or a skops file."""
    state = dict(state)
    if "caveats" in state:
        state["limitations"] = tuple(map(_named, state.pop("caveats")))
    state.setdefault("is_overstated", _is_overstated(state.get("target"), state.get("record")))
    state.setdefault("sampling", _sampling(state))
    if "evidence" not in state:
        own = {item.name for item in fields(Statement)}
        flat = {name: state.pop(name) for name in state.keys() - own}
        state["evidence"] = Evidence.from_fields(flat)
    return state


def upgraded_body(body: dict[str, Any], version: int, outer_record: Any) -> dict[str, Any]:
    """A certificate's JSON."""
    body = {**(_ADDED_IN_FORMAT_2 if version == 1 else {}), **_ADDED_IN_FORMAT_4, **body}
    body["sampling"] = _sampling(body)
    body["is_overstated"] = _is_overstated(body.get("target"), body.get("record", outer_record))
    if isinstance(body.get("caveats"), list):
        named = (_named(str(text)) for text in body["caveats"])
        body["caveats"] = [{"kind": caveat.kind, **vars(caveat)} for caveat in named]
    return body


def format_3_digest(columns: list[NDArray[Any]]) -> str:
    text = repr([column.tolist() for column in columns if column.ndim == 1])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def shares_of_groups(rows: Any, counted: Any) -> NDArray[np.float64]:
    """Each group's weight in a bound of format 3: the share of its `rows` that are `counted`."""
    sizes = np.bincount(counted.groups)
    return sizes[sizes > 0] / np.bincount(rows.groups)[np.flatnonzero(sizes)]
