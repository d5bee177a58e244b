"""Showing certificates, as plots and as HTML pages. Users' text stays text in both."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from .._evidence.caveats import DOUBT
from .._extras import needs_extra
from ..metrics._derived import AtPrevalence, innermost, prevalence_text
from ..metrics._scores import Calibration
from . import sentences
from .statement import Statement

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, SKY, ORANGE, GREEN, GREY = "#0072b2", "#56b4e9", "#e69f00", "#009e73", "#555555"
_LIMITS = {"color": BLUE, "markersize": 14, "mew": 3, "label": "certified"}
_CALIBRATION_HEIGHT = 9  # in rows
_LABEL_WIDTH = 50  # in characters


def literal(text: Any) -> str:
    """A user's text, which matplotlib would read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")


def heading(words: str, *certificates: Statement) -> str:
    """A plot's title, which must not call a void certificate valid, or hide a doubt."""
    if any(c._is_void for c in certificates):
        return "NOT GUARANTEED: an assumption is known to be broken"
    has_doubt = any(caveat.kind == DOUBT for c in certificates for caveat in c.limitations)
    return f"{words} at δ = {certificates[0].delta:g}" + ",\nbut see the caveats" * has_doubt


class Display:
    def _axes(self, ax: Any, height: float = 4.0, width: float = 7.0) -> Any:
        with needs_extra("plot"):
            from matplotlib import pyplot
        if ax is None:
            _, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
        self.ax_, self.figure_ = ax, ax.figure
        return ax

    def _as_percent(self, *axes: Any) -> None:
        from matplotlib.ticker import PercentFormatter

        for axis in axes:
            axis.set_major_formatter(PercentFormatter(1))


@dataclass(kw_only=True, eq=False, repr=False)
class MetricsDisplay(Display):
    """A forest plot of certified limits and observed values. ``CertificateTable.plot`` makes it.

    Parameters
    ----------
    panels : mapping
        From each metric's description to its rows. A row has a ``name``, a ``bound``, the
        ``observed`` value or None, the ``text`` of its claim, ``is_rate``, and if it is two-sided,
        an ``interval``. A calibration's one row has ``bins`` too, which are drawn in its place.
    title : str, default=None
        The plot's title.
    """

    panels: Mapping[str, Sequence[Mapping[str, Any]]]
    title: str | None = None

    def plot(self, ax: Any = None) -> Self:
        """Draw the panels one above another, in the place of `ax` or on a new figure."""
        heights = [
            _CALIBRATION_HEIGHT if "bins" in rows[0] else len(rows) + 1
            for rows in self.panels.values()
        ]
        ax = self._axes(ax, min(1.0 + 0.6 * len(heights) + 0.25 * sum(heights), 40), width=8.5)
        self.axes_ = [ax]
        if len(heights) > 1:
            grid = ax.get_subplotspec().subgridspec(len(heights), 1, height_ratios=heights)
            ax.set_subplotspec(grid[0])
            self.axes_ += [self.figure_.add_subplot(grid[i]) for i in range(1, len(heights))]
        for panel, (name, rows) in zip(self.axes_, self.panels.items(), strict=True):
            panel.spines[["top", "right"]].set_visible(False)
            (self._draw_bins if "bins" in rows[0] else self._draw)(panel, name, rows)
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
        ax.set_title(literal(self.title or ""), loc="left", pad=26)
        return self

    def _draw(self, ax: Any, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        places, observed = range(len(rows)), np.array([row["observed"] for row in rows], float)
        ends = np.array([row.get("interval") or [row["bound"]] * 2 for row in rows]).T
        ax.hlines(places, np.fmin(ends[0], observed), np.fmax(ends[1], observed), color=BLUE)
        ax.plot(observed, places, "o", color=GREY, label="observed")
        ax.plot(ends.ravel(), [*places] * 2, "|", **_LIMITS)
        ax.set_yticks(places, [literal(row["name"]) for row in rows])
        claims = ax.secondary_yaxis("right")
        claims.set_yticks(places, [literal(row["text"]) for row in rows])
        ax.set(xlabel=literal(textwrap.fill(name, _LABEL_WIDTH)), ylim=(len(rows) - 0.4, -0.6))
        ax.locator_params("x", nbins=6)
        if rows[0]["is_rate"]:
            self._as_percent(ax.xaxis)

    def _draw_bins(self, ax: Any, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        scores, observed, low, high = (
            [own[key] for own in rows[0]["bins"] if own["n_samples"]]
            for key in ("mean_score", "observed", "low", "high")
        )
        ax.axline((0, 0), (1, 1), color=GREY, linestyle=":")
        ax.vlines(scores, low, high, color=BLUE)
        ax.plot(scores, observed, "o", color=GREY, label="observed")
        ax.plot(scores * 2, low + high, "_", **_LIMITS)
        claim = textwrap.fill(f"{name}: {rows[0]['text']}", _LABEL_WIDTH)
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), ylabel="rate in the bin")
        ax.set_xlabel(literal(f"mean score in the bin\n{claim}"))
        self._as_percent(ax.xaxis, ax.yaxis)


def plot_table(certificates: Sequence[Any], ax: Any) -> MetricsDisplay:
    panels: dict[str, list[dict[str, Any]]] = {}
    for c in certificates:
        metric, panel = c._metric, sentences.described(c).rstrip(",")
        name = "overall" if c.subgroup is None else c.subgroup
        more: dict[str, Any] = {"interval": c.interval} if c.two_sided else {}
        if isinstance(metric, Calibration):
            panel, more["bins"] = sentences.subject(c), metric._bins(c.evidence, c.delta_spent)
        elif isinstance(metric, AtPrevalence) and c.subgroup is not None:  # each has its own
            panel = "weighted " * (c.sampling == "weighted") + metric.of.describe()
            name += f", at {prevalence_text(metric.low, metric.high)}"
        row = {"name": name, "bound": c.bound, "observed": c.observed, "is_rate": metric.is_rate}
        panels.setdefault(panel, []).append({**row, "text": sentences.limit(c), **more})
    words = "All lines hold together" if c.joint else "Each line holds by itself, not jointly,"
    return MetricsDisplay(panels=panels, title=heading(words, *certificates)).plot(ax)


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
        ax.set(xlabel="rows seen", ylabel="evidence against the certificate")
        ax.set_title(literal(self.title or ""), loc="left")
        ax.legend(loc="upper left", frameon=False)
        return self


@cache
def _environment() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["finite"] = math.isfinite
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values, sentences=sentences)


def notebook(headline: str, facts: sentences.Facts, certificate: Any) -> str:
    """A headline and a table of facts, followed by the certificate's caveats and assumptions."""
    return render("notebook.html", headline=headline, facts=facts, certificate=certificate)


def report(certificates: Sequence[Statement], verdict: Any = None, file: Any = None) -> str:
    """The report of a `verdict`, or else of `certificates`. `file` is a `VerifiedFile`."""
    template = "certificate.html" if verdict is None else "verdict.html"
    return render(template, members=certificates, verdict=verdict, file=file, innermost=innermost)
