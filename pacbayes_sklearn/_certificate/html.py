"""Filling the HTML templates. Every value is escaped, so that users' text stays text."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment


@cache
def _environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def notebook(headline: str, facts: list[tuple[str, str]], certificate: Any) -> str:
    """A headline and a table of facts, followed by the certificate's caveats and assumptions."""
    return render("notebook.html", headline=headline, facts=facts, certificate=certificate)
