"""Filling the HTML templates. Every value is escaped, so that users' text stays text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from ..metrics._derived import innermost
from . import sentences
from .statement import Statement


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
