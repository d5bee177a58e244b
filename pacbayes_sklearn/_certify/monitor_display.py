"""A monitor's evidence over time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._certificate.display import BLUE, GREY, ORANGE, Display, literal


@dataclass(kw_only=True, eq=False, repr=False)
class EvidenceDisplay(Display):
    """The evidence against a certificate as rows arrived. ``CertificateMonitor.plot`` makes it.

    Parameters
    ----------
    n_rows, log_evidence : sequence
        The rows seen, and the natural logarithm of the evidence, at each point.
    alpha : float
        The alarm level is ``1 / alpha``.
    alarm_row : int, default=None
        The rows seen when the alarm was raised.
    title : str, default=None
        The plot's title.
    """

    n_rows: Sequence[int]
    log_evidence: Sequence[float]
    alpha: float
    alarm_row: int | None = None
    title: str | None = None

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax` or a new figure. Evidence far past the alarm level runs off the top."""
        ax, level = self._axes(ax), 1 / self.alpha
        top = 1000 * level
        evidence = np.exp(np.minimum(self.log_evidence, math.log(100 * top)))
        (self.line_,) = ax.plot(self.n_rows, evidence, color=BLUE, label="evidence")
        ax.axhline(level, color=GREY, linestyle="--", label=f"alarm level (α = {self.alpha:g})")
        if self.alarm_row is not None:
            ax.axvline(self.alarm_row, color=ORANGE, label=f"alarm after {self.alarm_row:,} rows")
        ax.set(yscale="log", ylim=(evidence.min() / 2, top), xlim=(0, None))
        ax.set(xlabel="labelled rows seen", ylabel="evidence against the certificate")
        ax.set_title(literal(self.title or ""), loc="left")
        ax.legend(loc="upper left", frameon=False)
        return self
