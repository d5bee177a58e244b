"""Writes the tables of combinations.md from the package's own lists: python docs/combinations.py"""

import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path

from pacbayes_sklearn.metrics import _refusals
from pacbayes_sklearn.metrics._names import NAMES, WITH_ARGUMENTS, as_metric

PAGE = Path(__file__).with_suffix(".md")
MARK = "<!-- combinations.py writes the rest of this page. -->"

METRICS = {name: name for name in NAMES} | {
    name: f"{name}({argument})" for name, argument in WITH_ARGUMENTS.items()
}
CIRCUMSTANCES = {
    "groups": _refusals.GROUPS,
    "weights": _refusals.WEIGHTS,
    "strata": _refusals.STRATA,
    "judge": _refusals.JUDGE,
    "prevalence": _refusals.PREVALENCE,
    "batches": _refusals.BATCHES,
    "monitor": _refusals.MONITOR,
}
WRAPPERS = {"Gap, Ratio": "gap", "Worst": "worst", "Difference": "difference"}


def _table(columns: Mapping[str, str], attempt: Callable[[str, str], object]) -> str:
    """Metrics that get the same answers share a row."""

    def answer(metric: str, column: str) -> str:
        try:
            attempt(metric, column)
        except ValueError:
            return "no"
        return "yes"

    rows: dict[tuple[str, ...], list[str]] = {}
    for name, text in METRICS.items():
        answers = tuple(answer(text, column) for column in columns.values())
        rows.setdefault(answers, []).append(f"`{name}`")
    lines = [("metric", *columns), ("---",) * (len(columns) + 1)]
    lines += [(", ".join(names), *answers) for answers, names in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _item(what: str, others: tuple[str, ...], cure: str) -> str:
    either = " or ".join(filter(None, [", ".join(others[:-1]), others[-1]]))
    text = f"**{what[0].upper()}{what[1:]}**, with {either}. {cure}"
    return textwrap.fill(text, 104, initial_indent="- ", subsequent_indent="  ")


def page() -> str:
    """The page as it should be, with its hand-written head."""
    sections = {
        "Metrics and options": _table(
            CIRCUMSTANCES, lambda text, own: _refusals.refuse([as_metric(text)], own)
        ),
        "Metrics that are made from another": _table(
            WRAPPERS, lambda text, outer: as_metric(f"{outer}({text})")
        ),
        "Metrics that are refused, and what to do instead": "\n".join(
            _item(own.metrics, own.circumstances, own.cure) for own in _refusals.REFUSALS
        ),
        "Options that cannot be combined": "\n".join(_item(*own) for own in _refusals.CLASHES),
    }
    head = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return f"{head}{MARK}\n" + "".join(
        f"\n## {name}\n\n{text}\n" for name, text in sections.items()
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
