"""The names of groups of rows: which are the same, and which are probably a mistake."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..exceptions import CertificateWarning
from ..metrics._spellings import value_of
from .cells import as_number, is_date

_FEW_GROUPS = 30  # a third of them, with no error at all, still certify only 26%
_HUGE_GROUP = 10  # rows


def warn_of_odd_groups(names: Sequence[Any], sizes: NDArray[np.intp]) -> None:
    """`sizes` has the number of rows in each group."""
    n_rows, n_groups, problems = sizes.sum(), np.count_nonzero(sizes), []
    if fraction := next((name for name in names if isinstance(name, float) and name % 1), None):
        problems.append(
            f"groups holds fractions such as {fraction:.4g}, which look like weights. The "
            "argument after y is groups, not sample_weight: rows with equal values are counted "
            "as one. To weight classes, use class_weight."
        )
    is_lopsided = np.sort(sizes)[-5:].sum() > 0.8 * n_rows
    if n_groups < _FEW_GROUPS * (3 if is_lopsided else 1) and n_rows >= _HUGE_GROUP * n_groups:
        problems.append(
            f"groups puts the {n_rows:,} rows in only {n_groups} group(s), the largest of "
            f"{sizes.max():,} rows. A bound counts groups, not rows, so almost nothing is left to "
            "certify on. Pass the smallest units that are independent, such as patients rather "
            "than hospitals. (If these are weights: the argument is not sample_weight.)"
        )
    if problems:
        warnings.warn(" ".join(problems), CertificateWarning, stacklevel=5)


def group_key(group: Any) -> Any:
    """What the forms of an ID share, such as 7 and "007", or a date and its text."""
    text = str(group).strip()
    return (is_date(text) and as_number(text)) or value_of(text).casefold().lstrip("0")
