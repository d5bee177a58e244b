"""Upper bounds on a true error rate or mean loss, each holding with probability 1 - δ or more.

A bound on a rate broadcasts over arrays, returns a float for scalars and is capped at 1. A
bound on a mean, or on two rates, returns one float. All err only on the safe side.
Arguments out of range, or NaN, raise :class:`ValueError`.
The formulas and their sources are in ``docs/maths.md``.
"""

from ._public import *  # noqa: F403
from ._public import __all__ as __all__
