"""The four commands. Each returns its exit status."""

from __future__ import annotations

import hashlib
import re
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from .._certificate import html, sentences
from .._certificate.table import Certified, members_of
from .._certify import certify as certifying
from .._certify.requirements.verdict import Verdict, from_any_json
from .._files import write_whole
from ..metrics._base import Metric
from ..metrics._costs import Cost, GivenLoss
from ..metrics._names import as_metric
from ..metrics._study import Study
from . import InputError, show
from .cases import read_cases

_EXIT_STATUS = {"pass": 0, "fail": 3, "undecided": 4}  # every command gives 1 and 2 for errors


def certify(args: Namespace) -> int:
    sides = {"two_sided": args.two_sided, "joint": not args.no_joint}
    terms = certifying.Terms.of(args.delta, args.candidates, args.mean_bound, **sides)
    declared = {name: getattr(args, name) for name in Study.DECLARED}
    declared |= {name: _numbers(name, declared[name]) for name in ("prevalence", "population")}
    table = certifying.certify(read_cases(args, Study(metrics=_metrics(args), **declared)), terms)
    _show_claims(repr(table), table)
    _write((table if len(table) > 1 else next(iter(table.values()))).to_json(), args.output)
    return 0


def _numbers(option: str, words: list[str] | None) -> Any:
    """Plain numbers; or a dict, from words such as high=1200, or north=0.1:0.2 for a range."""
    if words is None:
        return None
    names, _, texts = zip(*(word.rpartition("=") for word in words), strict=True)
    try:
        numbers = [[*map(float, text.split(":"))] if ":" in text else float(text) for text in texts]
    except ValueError:
        raise InputError(f"--{option} takes numbers, as in north=0.1; got {words}.") from None
    if (any(names) or option == "population") and len(set(names) - {""}) < len(names):
        raise InputError(f"--{option} must name each number once, as in north=0.1; got {words}.")
    return dict(zip(names, numbers, strict=True)) if any(names) else numbers


def _metrics(args: Namespace) -> list[Metric]:
    texts: list[str] = []
    for gap, piece in re.findall(r"([,\s]*)([^,\s]+)", " ".join(args.metrics)):
        is_in_brackets = texts and texts[-1].count("(") > texts[-1].count(")")
        texts.append(texts.pop() + gap + piece if is_in_brackets else piece)
    metrics = list(dict.fromkeys(map(as_metric, texts)))
    if args.cost:
        try:
            costs = {(true, predicted): float(cost) for true, predicted, cost in args.cost}
        except ValueError:
            raise InputError("--cost takes two labels and then a finite number.") from None
        if len(costs) < len(args.cost):
            raise InputError("--cost prices an outcome twice. List each outcome once.")
        metrics.append(Cost(costs))
    if args.loss and not any("loss" in metric.columns for metric in metrics):
        metrics.append(GivenLoss._from_text(name=args.loss if args.loss_range else "failure rate"))
    return metrics or [as_metric("error")]


def check(args: Namespace) -> int:
    from .._certify.requirements.requirements import Requirements  # slow to import

    needs = Requirements.from_toml(args.requirements)
    verdict = needs._decide(read_cases(args, needs._study()))
    show(repr(verdict) + "\n")
    _write(verdict.to_json(), args.output)
    return _EXIT_STATUS[verdict.outcome]


class VerifiedFile:
    """JSON holds what is `certified` or a `verdict`, and the other is None. ONNX may hold both."""

    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        self.name, self.sha256 = path.name, hashlib.sha256(content).hexdigest()
        self.command = f"python -m pacbayes_sklearn verify {shlex.quote(self.name)}"
        self.has_graph = content[:1] == b"\x08" or path.suffix.lower() == ".onnx"  # as ONNX starts
        self.certified: Any
        if self.has_graph:
            from .._export.onnx_record import read_onnx

            self.certified, self.verdict = read_onnx(path)
        elif isinstance(read := from_any_json(content), Verdict):
            self.certified, self.verdict = None, read
        else:
            self.certified, self.verdict = read, None
        self.certificates = [] if self.certified is None else members_of(self.certified)
        self.certificates += [] if self.verdict is None else self.verdict.certificates


def verify(args: Namespace) -> int:
    file = VerifiedFile(args.file)
    if file.certified is not None:
        _show_claims(file.certified.summary(), file.certified)
    if file.verdict is not None:
        show(file.verdict.summary() + "\n")
    if reason := sentences.why_void(file.certificates):
        raise InputError(
            f"NOT GUARANTEED. The figures add up, but they promise nothing, because {reason}. Ask "
            "for a certificate on rows that played no part in building the model."
        )
    show("Verified: the figures follow from the evidence, and the checksum matches.")
    if file.has_graph:
        show("The graph is the one that was exported with this certificate.")
    if file.verdict is not None:
        show(f"The verdict that it holds is {file.verdict.outcome.upper()}.")
    show("Not checked: that the evidence is true, that the assumptions hold, or who issued it.")
    if n_caveats := len({caveat for c in file.certificates for caveat in c.caveats}):
        show(f"Read the {n_caveats} caveat(s) above before you rely on it.")
    return 0


def report(args: Namespace) -> int:
    file = VerifiedFile(args.file)
    certificates = file.certificates if file.verdict is None else file.verdict.certificates
    _write(html.report(certificates, file.verdict, file), args.output)
    if sentences.why_void(file.certificates):
        show("The certificate is NOT GUARANTEED, and the page says so.")
    return 0


def _show_claims(text: str, certified: Certified) -> None:
    show(text + "\n")
    for claim in filter(sentences.is_trivial, members_of(certified)):
        show(f"Trivial, since it is true of any model: {sentences.full_claim(claim)}.\n")


def _write(text: str, path: Path | None) -> None:
    if path is not None:
        write_whole(path, f"{text}\n".encode(errors="backslashreplace"))
    show(f"Wrote {path}" if path else "Pass -o FILE to keep it as JSON.")
