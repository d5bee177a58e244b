"""The report of a certificate, or of a table of them, for a reader with no statistics."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from . import one_or_many, sentences
from .core import Certificate
from .html import render


def certificate_page(certified: one_or_many.Certified, file: Any) -> str:
    """`file` is where it was read from, as the command line's `VerifiedFile`."""
    members = one_or_many.members(certified)
    delta = Decimal(repr(members[0].delta))
    return render(
        "certificate.html",
        file=file,
        members=members,
        why_void=one_or_many.why_void(members),
        confidence=f"{((1 - delta) * 100).normalize():f}%",
        delta=f"{(delta * 100).normalize():f}%",
        cases=sentences.cases(members[0]),
        claims=[f"the model's {one_or_many.full_claim(c)}" for c in members],
        explanations=[c._metric.explain() for c in members],
        caveats=[caveat for c in members for caveat in (*c.caveats, *_weaknesses(c))],
        evidence=[
            (sentences.subject(part).rstrip(","), sentences.observed(part), sentences.limit(part))
            for c in members
            for part in (c, *c.parts)
        ],
        baselines=[sentences.baseline(c) for c in members if c.baseline_error is not None],
        remarks=[remark for c in members for remark in sentences.remarks(c)],
        method=sentences.methods(members)[1],
    )


def _weaknesses(c: Certificate) -> Iterator[str]:
    """What makes a valid claim worth little."""
    if one_or_many.is_trivial(c):
        yield f"The claim that the {one_or_many.full_claim(c)} is trivial: it is true of any model."
    elif c.baseline_error is not None and c.risk_bound >= c.baseline_error:
        yield (
            f"The claim that the {one_or_many.full_claim(c)} shows no skill: always giving one "
            "and the same answer would meet it too."
        )
