"""Declaring an estimator's parameter once, with its type, its default and its valid values."""

from dataclasses import MISSING, dataclass, field, fields
from numbers import Integral, Real
from typing import Any, TypeVar, dataclass_transform

from ._sklearn_private import Interval, StrOptions

_Class = TypeVar("_Class", bound=type[Any])
OPEN_UNIT = Interval(Real, 0, 1, closed="neither")
POSITIVE = Interval(Real, 0, None, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
COUNT = Interval(Integral, 1, None, closed="left")


def parameter(*valid: Any, default: Any = MISSING, kw_only: bool = True) -> Any:
    """`valid` are constraints as scikit-learn writes them, or sets of allowed words."""
    constraints = [StrOptions(own) if isinstance(own, set) else own for own in valid]
    if default == "auto" and not any(isinstance(own, set) or own is str for own in valid):
        constraints.insert(0, StrOptions({"auto"}))
    return field(default=default, kw_only=kw_only, metadata={"constraints": constraints})


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(parameter, field))
def with_parameters(cls: _Class) -> _Class:
    """Make the constructor, and the constraints that scikit-learn checks, from the `parameter`s."""
    dataclass(cls, eq=False, repr=False, match_args=False)
    cls._parameter_constraints = {f.name: f.metadata["constraints"] for f in fields(cls) if f.init}
    return cls
