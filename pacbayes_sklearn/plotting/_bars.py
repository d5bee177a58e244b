"""Bar charts of one certificate, and of per-class certificates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._certificate.core import Certificate, ClassCertificates
from .._certificate.display import BLUE, GREEN, GREY, ORANGE, SKY, Display, heading, literal
from .._certificate.sentences import percent


@dataclass(kw_only=True, eq=False, repr=False)
class CertificateDisplay(Display):
    """What a certificate is made of: observed error, sample size, KL and Monte Carlo.

    Each part is what the bound gains when that cause is added to those before it.

    Parameters
    ----------
    parts : mapping of str to float
        The parts, which sum to the bound.
    risk_bound : float
        The bound.
    baseline_error : float, default=None
        The error of always guessing the largest class.
    title : str, default=None
        The plot's title.
    """

    parts: Mapping[str, float]
    risk_bound: float
    baseline_error: float | None = None
    title: str | None = None

    @classmethod
    def from_certificate(cls, certificate: Certificate, *, ax: Any = None) -> Self:
        """Plot a certificate on an error rate."""
        if certificate.target not in ("error", "class_error", "balanced_error"):
            raise ValueError(
                f"This display is for error rates, not {certificate.target!r}. Use the plot method "
                "of its table, or CertificateTable([certificate]).plot()."
            )
        return cls(
            parts=certificate._breakdown(),
            risk_bound=certificate.risk_bound,
            baseline_error=certificate.baseline_error,
            title=heading(f"Certified {certificate.target.replace('_', ' ')}", certificate),
        ).plot(ax)

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the certificate of a fitted classifier, Pipeline or search."""
        from ..model_selection import get_certificate

        return cls.from_certificate(get_certificate(estimator), ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the parts as a waterfall, on `ax` or a new figure."""
        ax = self._axes(ax, 3.0)
        widths = list(self.parts.values())
        bars = ax.barh(
            [*map(literal, self.parts), "certificate"],
            [*widths, self.risk_bound],
            left=[0, *np.cumsum(widths)[:-1], 0],
            color=[*[GREY, SKY, ORANGE, GREEN][: len(widths)], BLUE],
        )
        labels = [f"{'+' * (i > 0)}{width:.2%}" for i, width in enumerate(widths)]
        ax.bar_label(bars, [*labels, f"≤ {percent(self.risk_bound)}"], padding=4)
        right = self.risk_bound
        if self.baseline_error is not None:
            label = f"always guessing the largest class: {self.baseline_error:.2%}"
            if self.baseline_error < 3 * right:  # further off, it would squeeze the bars
                right = max(right, self.baseline_error)
                ax.axvline(self.baseline_error, color=GREY, linestyle=":", label=label)
            else:
                ax.plot([], [], " ", label=label)
            ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.25), frameon=False)
        ax.set(xlim=(0, 1.2 * right), xlabel="error rate", title=literal(self.title or ""))
        ax.invert_yaxis()
        self._as_percent(ax.xaxis)
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class PerClassDisplay(Display):
    """Each class's certificate beside its observed error.

    Parameters
    ----------
    labels : sequence
        The classes.
    risk_bounds, empirical_risks, n_samples : sequence
        For each class: the bound, the observed error (NaN if none) and the certification rows.
    balanced_bound : float
        The bound on the balanced error. It is a statement by itself, with a delta of its own.
    title : str, default=None
        The plot's title.
    """

    labels: Sequence[Any]
    risk_bounds: Sequence[float]
    empirical_risks: Sequence[float]
    n_samples: Sequence[int]
    balanced_bound: float
    title: str | None = None

    @classmethod
    def from_certificates(cls, certificates: ClassCertificates, *, ax: Any = None) -> Self:
        """Plot what ``certify_per_class`` returned."""
        balanced, parts = certificates.balanced, certificates.values()
        return cls(
            labels=list(certificates),
            risk_bounds=[part.risk_bound for part in parts],
            empirical_risks=np.array([part.empirical_risk for part in parts], float).tolist(),
            n_samples=[part.n_samples for part in parts],
            balanced_bound=balanced.risk_bound,
            title=heading("The classes' bounds hold together", balanced),
        ).plot(ax)

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the per-class certificates of a fitted classifier, Pipeline or search."""
        from ..model_selection import get_certificate

        return cls.from_certificates(get_certificate(estimator, per_class=True), ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw a bar for each class, on `ax` or a new figure."""
        ax = self._axes(ax, min(1.8 + 0.4 * len(self.labels), 40))
        rows = np.arange(len(self.labels))
        bars = ax.barh(rows, self.risk_bounds, color=SKY, label="certificate")
        ax.barh(rows, self.empirical_risks, height=0.35, color=GREY, label="observed error")
        backdrop = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        ax.bar_label(bars, [f"≤ {percent(b)}" for b in self.risk_bounds], padding=4, bbox=backdrop)
        label = f"by itself, balanced error ≤ {percent(self.balanced_bound)}"
        ax.axvline(self.balanced_bound, color=ORANGE, linestyle="--", label=label)
        names = zip(self.labels, self.n_samples, strict=True)
        ax.set_yticks(rows, [f"{literal(name)} (n = {n:,})" for name, n in names])
        right = 1.2 * max(*self.risk_bounds, self.balanced_bound)
        ax.set(xlim=(0, right), xlabel="error rate", title=literal(self.title or ""))
        ax.invert_yaxis()
        self._as_percent(ax.xaxis)
        ax.legend(
            loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4, ncols=3, frameon=False
        )
        return self
