"""The ``check`` command: a gate that opens only for a model that is proved good enough."""

from __future__ import annotations

from argparse import Namespace

from .._certify.requirements.requirements import Requirements
from .cases import read_cases
from .files import show, write

_EXIT_STATUS = {"pass": 0, "fail": 3, "undecided": 4}  # every command gives 1 and 2 for errors


def run(args: Namespace) -> int:
    needs = Requirements.from_toml(args.requirements)
    verdict = needs._decide(read_cases(args, needs._study()))
    show(repr(verdict) + "\n")
    write(verdict.to_json(), args.output)
    return _EXIT_STATUS[verdict.outcome]
