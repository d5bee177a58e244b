"""State that ``skops.io`` can store, so that nobody must load a pickle.

skops cannot store tensors or dicts with mixed keys, and would list each of our inner classes for
the reader to trust. So a `Portable` hands it *recipes* in their place: dicts that name a class of
this package, or a `builder`, and hold its data. No recipe can name anything else. Other people's
objects and functions are left as they are, for skops to store and to list.
"""

from collections import OrderedDict
from collections.abc import Callable
from contextvars import ContextVar
from datetime import date, datetime, time
from functools import singledispatch
from importlib import import_module
from typing import Any, NamedTuple, SupportsIndex, TypeVar

import numpy as np

from ._version import PACKAGE

_PACKED, _MAKE = "__packed__", "__make__"
_CONTAINERS = {kind.__name__: kind for kind in (dict, OrderedDict, set, frozenset, bytes)}
_BUILDERS: set[Any] = set()
_is_pickling = ContextVar("is_pickling", default=False)

_F = TypeVar("_F", bound=Callable[..., Any])


class Recipe(NamedTuple):
    make: Any  # a class of this package, a `builder`, or one of `_CONTAINERS`
    arguments: tuple[Any, ...] = ()
    state: Any = None


def builder(function: _F) -> _F:
    """Let recipes name this function. It must be harmless with any arguments."""
    _BUILDERS.add(function)
    return function


# Dates and the like, which may name columns or subgroups: the arguments that `scalar` needs.
_SCALARS: dict[str, Callable[[Any], tuple[Any, ...]]] = {
    "datetime.date": lambda value: (value.isoformat(),),
    "datetime.datetime": lambda value: (value.isoformat(),),
    "datetime.time": lambda value: (value.isoformat(),),
    "datetime.timedelta": lambda value: (value.days, value.seconds, value.microseconds),
    "decimal.Decimal": lambda value: (str(value),),
    "pandas.Interval": lambda value: (value.left, value.right, value.closed),
    "pandas.Period": lambda value: (value.start_time, value.freqstr),
    "pandas.Timedelta": lambda value: (value.value,),
    "pandas.Timestamp": lambda value: (value.isoformat(),),
}


@builder
def scalar(name: str, *arguments: Any) -> Any:
    if name not in _SCALARS:
        raise ValueError(f"The file asks for {name!r:.100}, which is no date or number.")
    library, _, kind = name.partition(".")
    make = getattr(import_module(library), kind)
    return (make.fromisoformat if make in (date, datetime, time) else make)(*arguments)


@singledispatch
def recipe_for(value: Any) -> Recipe | None:
    """How to make `value` again; None leaves it to skops."""
    kind = type(value)
    if kind is bytes:  # as an array, so that any opaque blob in a file is someone else's
        return Recipe(bytes, (np.frombuffer(value, np.uint8),))
    if kind in _CONTAINERS.values():
        return Recipe(kind, (list(value.items() if isinstance(value, dict) else value),))
    library = kind.__module__.partition(".")[0]
    if (name := f"{library}.{kind.__name__}") in _SCALARS:
        return Recipe(scalar, (name, *_SCALARS[name](value)))
    if library != PACKAGE:
        return None
    _, (_, *arguments), state, *_ = value.__reduce_ex__(4)
    return Recipe(kind, tuple(arguments), state)


class Portable:
    """Packs its state for skops. Pickling and copying get the state as it is.

    It comes first among the bases, and a ``__setstate__`` of a subclass starts with `unpacked`.
    """

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        token = _is_pickling.set(True)
        try:
            return super().__reduce_ex__(protocol)
        finally:
            _is_pickling.reset(token)

    def __getstate__(self) -> Any:
        state: Any = super().__getstate__()
        return state if _is_pickling.get() else {**_pack(state or {}, {}), _PACKED: True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if hasattr(super(), "__setstate__"):
            super().__setstate__(unpacked(state))  # type: ignore[misc]
        else:
            vars(self).update(unpacked(state))


def plain_state(value: Any) -> Any:
    """Any object's state, not packed."""
    return value.__reduce_ex__(4)[2] if isinstance(value, Portable) else value.__getstate__()


def unpacked(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a `Portable`, whether it came from skops or from a pickle."""
    if _PACKED not in state:
        return state
    return _unpack({name: value for name, value in state.items() if name != _PACKED}, {})


def _pack(value: Any, done: dict[int, tuple[Any, Any]]) -> Any:
    """What was one object stays one. `done` keeps the originals alive, so no id is reused."""
    if id(value) in done:
        return done[id(value)][1]
    if type(value) in (list, tuple):
        result = type(value)(_pack(item, done) for item in value)
    elif type(value) is dict and all(type(key) is str and key != _MAKE for key in value):
        result = {key: _pack(item, done) for key, item in value.items()}
    elif recipe := recipe_for(value):
        result = {
            _MAKE: f"{recipe.make.__module__}:{recipe.make.__name__}",
            "arguments": _pack(recipe.arguments, done),
            "state": _pack(recipe.state, done),
        }
    else:
        return value
    done[id(value)] = value, result
    return result


def _unpack(value: Any, done: dict[int, Any]) -> Any:
    if type(value) not in (list, tuple, dict):
        return value
    if id(value) not in done:
        if type(value) is not dict:
            done[id(value)] = type(value)(_unpack(item, done) for item in value)
        elif _MAKE not in value:
            done[id(value)] = {key: _unpack(item, done) for key, item in value.items()}
        else:
            result = _make(value[_MAKE], _unpack(value["arguments"], done))
            if (state := _unpack(value["state"], done)) is not None:
                getattr(result, "__setstate__", vars(result).update)(state)
            done[id(value)] = result
    return done[id(value)]


def _make(path: str, arguments: tuple[Any, ...]) -> Any:
    from ._compat.names import current_name

    module, _, name = path.partition(":")
    if name in _CONTAINERS and module == _CONTAINERS[name].__module__:
        return _CONTAINERS[name](*arguments)
    if module.partition(".")[0] == PACKAGE:
        module, name = current_name(module, name)
        found: Any = vars(import_module(module)).get(name)
        if getattr(found, "__module__", None) == module:  # not one that it merely imports
            if isinstance(found, type):
                return found.__new__(found, *arguments)
            if found in _BUILDERS:
                return found(*arguments)
    raise ValueError(
        f"The file asks for {path!r:.100}, which this release of {PACKAGE} does not store. "
        "Load it with the release that saved it, or get a fresh copy."
    )
