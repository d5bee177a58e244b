"""What was seen that limits a certificate, and what follows from it.

A *remark* is worth knowing, and has no effect. A *doubt* means that the rows suggest that an
assumption is broken: the bound stands, but no verdict passes unless its requirements accept that
doubt by name. A caveat that is *void* means that an assumption is known to be broken, so the
certificate has the trivial bound.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack

from .._version import PACKAGE
from ..exceptions import CertificateWarning, DataLeakageWarning

REMARK, DOUBT, VOID = "remark", "doubt", "void"

# From each name to its kind, and to the warning that goes with it.
NAMES: dict[str, tuple[str, type[Warning] | None]] = {
    "note": (REMARK, None),
    "warning": (REMARK, CertificateWarning),
    "possible_leak": (REMARK, DataLeakageWarning),  # from a file that gave its caveats no kinds
    "repeated_cases": (DOUBT, DataLeakageWarning),
    "labels_not_random": (DOUBT, DataLeakageWarning),
    "drift": (DOUBT, CertificateWarning),
    "training_overlap": (DOUBT, DataLeakageWarning),
    "unknown_challenger": (DOUBT, DataLeakageWarning),
    "limit_from_rows": (DOUBT, DataLeakageWarning),
    "depends_on_batch": (DOUBT, CertificateWarning),
    "leaked_steps": (VOID, DataLeakageWarning),
    "uncounted_search": (VOID, DataLeakageWarning),
    "groups_ignored": (VOID, DataLeakageWarning),
}
DOUBTS = tuple(name for name, (kind, _) in NAMES.items() if kind == DOUBT)


@dataclass(frozen=True)
class Caveat:
    name: str  # one of `NAMES`
    text: str

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise ValueError(f"Malformed caveat: its name {self.name!r:.60} is unknown.")

    @property
    def kind(self) -> str:
        return NAMES[self.name][0]


def warn(text: str, category: type[Warning] = CertificateWarning) -> None:
    """The warning points at the line that called this package."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(currentframe()))
    n_inside = len([*takewhile(lambda name: name.startswith(f"{PACKAGE}."), modules)])
    warnings.warn(text, category, stacklevel=n_inside + 1)


def warn_of(caveats: Iterable[Caveat]) -> None:
    for caveat in dict.fromkeys(caveats):
        if category := NAMES[caveat.name][1]:
            warn(caveat.text, category)
