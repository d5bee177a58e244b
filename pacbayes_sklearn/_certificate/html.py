"""Filling the HTML templates. Every value is escaped, so that users' text stays text."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from . import sentences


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
