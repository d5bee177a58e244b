"""A table of certificates as a chart, with a panel for each metric."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ..metrics._scores import Calibration
from . import sentences
from .display import BLUE, GREY, Display, heading, literal

_CALIBRATION_HEIGHT = 9  # in rows


@dataclass(kw_only=True, eq=False, repr=False)
class MetricsDisplay(Display):
    """Each certified bound beside the observed value. ``CertificateTable.plot`` makes it.

    Parameters
    ----------
    panels : mapping
        From each metric's description to its rows. A row has a ``name``, a ``bound``, the
        ``observed`` value or None, the ``text`` of its claim, and ``is_rate``. For a calibration
        the panel has one row, with ``bins`` too, and shows each bin's rate against its score.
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
        ax = self._axes(ax, min(1.0 + 0.5 * len(heights) + 0.3 * sum(heights), 40))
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
        places, bounds = range(len(rows)), [row["bound"] for row in rows]
        observed = [float("nan") if row["observed"] is None else row["observed"] for row in rows]
        ax.hlines(places, observed, bounds, color=BLUE)
        ax.plot(observed, places, "o", color=GREY, label="observed")
        ax.plot(bounds, places, "|", color=BLUE, markersize=14, mew=3, label="certified")
        ax.set_yticks(places, [literal(f"{row['name']}: {row['text']}") for row in rows])
        ax.set(xlabel=literal(name), ylim=(len(rows) - 0.4, -0.6))
        if rows[0]["is_rate"]:
            self._as_percent(ax.xaxis)

    def _draw_bins(self, ax: Any, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        (row,) = rows
        scores, observed, low, high = (
            [own[key] for own in row["bins"] if own["n_samples"]]
            for key in ("mean_score", "observed", "low", "high")
        )
        ax.axline((0, 0), (1, 1), color=GREY, linestyle=":")
        ax.vlines(scores, low, high, color=BLUE)
        ax.plot(scores, observed, "o", color=GREY, label="observed")
        ax.plot(scores * 2, low + high, "_", color=BLUE, markersize=14, mew=3, label="certified")
        claim = textwrap.fill(f"{name}: {row['text']}", sentences.WIDTH)
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), ylabel="rate in the bin")
        ax.set_xlabel(literal(f"mean score in the bin\n{claim}"))
        self._as_percent(ax.xaxis)
        self._as_percent(ax.yaxis)


def plot_table(certificates: Sequence[Any], ax: Any) -> MetricsDisplay:
    panels: dict[str, list[dict[str, Any]]] = {}
    for c in certificates:
        metric = c._metric
        row = {
            "name": "all rows" if c.subgroup is None else c.subgroup,
            "bound": c.bound,
            "observed": c.observed,
            "text": sentences.limit(c),
            "is_rate": metric.is_rate,
        }
        if isinstance(metric, Calibration):
            panels[sentences.subject(c)] = [
                {**row, "bins": metric._bins(c.evidence, c.delta_spent)}
            ]
        else:
            panels.setdefault(metric.describe(), []).append(row)
    first = next((c for c in certificates if c.leaked_steps), certificates[0])
    return MetricsDisplay(panels=panels, title=heading(first, "Valid together")).plot(ax)
