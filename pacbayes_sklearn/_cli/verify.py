"""The ``verify`` command."""

from __future__ import annotations

from argparse import Namespace

from .._certificate import one_or_many
from .files import VerifiedFile, show


def with_trivial_claims(text: str, certified: one_or_many.Certified) -> str:
    """`text`, followed by those of the claims that say nothing."""
    trivial = filter(one_or_many.is_trivial, one_or_many.members(certified))
    notes = [
        f"Trivial, since it is true of any model: {one_or_many.full_claim(c)}." for c in trivial
    ]
    return "\n\n".join([text, *notes])


def run(args: Namespace) -> int:
    file = VerifiedFile.read(args.file)
    if file.certified is not None:
        show(with_trivial_claims(file.certified.summary(), file.certified) + "\n")
    if file.verdict is not None:
        show(file.verdict.summary() + "\n")
    if reason := one_or_many.why_void(file.certificates):
        raise ValueError(
            f"NOT GUARANTEED. The figures add up, but they promise nothing, because {reason}. Ask "
            "for a certificate on rows that played no part in building the model."
        )
    print("Verified: the figures follow from the evidence, and the checksum matches.")
    if file.has_graph:
        print("The graph is the one that was exported with this certificate.")
    if file.verdict is not None:
        print(f"The verdict that it holds is {file.verdict.outcome.upper()}.")
    print("Not checked: that the evidence is true, that the assumptions hold, or who issued it.")
    if n_caveats := len({caveat for c in file.certificates for caveat in c.caveats}):
        print(f"Read the {n_caveats} caveat(s) above before you rely on it.")
    return 0
