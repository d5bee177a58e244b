"""What the displays share."""

from __future__ import annotations

from typing import Any

from .._extras import needs_extra

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, SKY, ORANGE, GREEN, GREY = "#0072b2", "#56b4e9", "#e69f00", "#009e73", "#555555"


def literal(text: Any) -> str:
    """A user's text, which matplotlib would read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")


def heading(certificate: Any, words: str) -> str:
    """A plot's title, which must not call a void certificate valid."""
    if certificate._is_void:
        return "NOT GUARANTEED: an assumption is known to be broken"
    return f"{words} at δ = {certificate.delta:g}"


class Display:
    def _axes(self, ax: Any, height: float = 4.0) -> Any:
        with needs_extra("plot"):
            from matplotlib import pyplot
        if ax is None:
            _, ax = pyplot.subplots(figsize=(7, height), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
        self.ax_, self.figure_ = ax, ax.figure
        return ax

    def _as_percent(self, axis: Any) -> None:
        from matplotlib.ticker import PercentFormatter

        axis.set_major_formatter(PercentFormatter(1))
