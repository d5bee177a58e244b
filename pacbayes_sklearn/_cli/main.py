"""The commands and their options. Each command's code loads only when it is run."""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from .._version import __version__
from ..metrics._names import NAMES
from .files import show

_CERTIFICATE_FILE = "the JSON of a certificate, a table or a verdict, or a file from to_onnx"
_CASES_FILE = "CSV, JSON Lines, Parquet or .xlsx with a row for each case; - is standard input"
_KEYWORD = re.compile(
    r"\b(by|groups|judge|classes|pos_label|prevalence|y_range)(?:=| (?=must|is the))"
)


class _Once(argparse.Action):
    """argparse would keep the last of two values, and drop the first in silence."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: Any, value: Any, option: str | None = None
    ) -> None:
        given = vars(args).setdefault("_given", set())
        if self.dest in given:
            parser.error(f"{option} is given twice, but takes one value.")
        given.add(self.dest)
        setattr(args, self.dest, value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pacbayes-sklearn",
        description="Issue, verify or explain a model's certificate, or check its requirements.",
        epilog="The exit status is 0 on success, 1 on failure, and 2 for a wrong option.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, **files: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=purpose, description=purpose)
        for file, content in files.items():
            own.add_argument(file, metavar=file.upper(), type=Path, help=content)
        return own

    command(
        "verify",
        "Check that a certificate follows from its evidence and was not edited, and that an ONNX "
        "file's graph is the one that was exported.",
        file=_CERTIFICATE_FILE,
    )
    command(
        "report",
        "Verify a certificate or a verdict, and explain it on one HTML page.",
        file=_CERTIFICATE_FILE,
    ).add_argument("-o", "--output", type=Path, help="the page (default: FILE, ending in .html)")
    _add_certify_options(
        command(
            "certify",
            "Certify any system from its predictions on labelled rows that played no part in "
            "building or choosing it.",
            file=_CASES_FILE,
        )
    )
    _add_file_options(
        command(
            "check",
            "Test such predictions against requirements. The exit status is 0 for a pass, 3 for a "
            "fail, 4 if undecided, and 1 for a bad file.",
            requirements="a TOML file of limits, which also fixes delta and the positive class",
            file=_CASES_FILE,
        )
    )
    return parser


def _add_file_options(parser: argparse.ArgumentParser) -> None:
    parser.register("action", None, _Once)
    parser.add_argument("-o", "--output", type=Path, help="write the result here, as JSON")

    add = partial(parser.add_argument_group("columns").add_argument, metavar="COLUMN")
    add("--label", help="the true labels or values (default: a name like label or y_true)")
    add("--prediction", help="the predicted ones (default: a name like y_pred)")
    add("--scores", "--score", help="for the positive class (default: a name like score)")
    add("--incumbent", help="the predictions of the model to compare with")
    add("--incumbent-scores", help="its scores")
    add("--judge", help="cheap labels for all rows, if only a random few have a true one")
    add("--decided", help="true or false, for a model that may abstain")
    add("--by", action="append", default=[], help="the subgroups; repeat it to cross columns")
    add("--groups", help="rows with one value here count once, as a patient's do")
    add("--sample-weight", help="each row's weight, such as its exposure")
    add("--strata", help="each row's stratum, if a fixed number was drawn from each")
    add("--loss", help="each row's loss, or 1 for a failure and 0 for a pass")
    add(
        "--loss-range",
        nargs=2,
        type=float,
        metavar=("LOWER", "UPPER"),
        help="limits that no row's loss can ever pass, chosen without looking at the file",
    )

    add = partial(parser.add_argument_group("reading the file").add_argument)
    add("--encoding", help="such as cp1252 (default: UTF-8 or UTF-16)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="in numbers (.)")
    add(
        "--spellings",
        choices=["same", "distinct"],
        help="what Yes and yes, or 1 and 1.0, are when one column holds both (default: stop)",
    )


def _add_certify_options(parser: argparse.ArgumentParser) -> None:
    _add_file_options(parser)
    add = parser.add_argument_group("what to certify").add_argument
    add(
        "--metric",
        "--metrics",
        dest="metrics",
        metavar="NAME",
        nargs="+",
        action="extend",
        default=[],
        help=f"by default error; any of {', '.join(NAMES)}; or one like 'gap(recall)', "
        "'ratio(selection_rate)', 'worst(error)', 'difference(error)', 'calibration(5)', "
        "'top_precision(0.1)' or 'error_quantile(0.9)'",
    )
    add("--pos-label", metavar="LABEL", help="the positive class, unless it is 1 or true")
    add("--classes", nargs="+", metavar="LABEL", help="all classes, if the true labels lack some")
    add(
        "--prevalence",
        nargs="+",
        metavar="SHARE",
        help="the positive class's share in use, or the two ends of its range; with --by, a share "
        "for each subgroup, as in north=0.1",
    )
    add(
        "--y-range",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="the values that a quantity can take, for absolute_error and squared_error",
    )
    add(
        "--cost",
        nargs=3,
        action="append",
        default=[],
        metavar=("TRUE", "PREDICTED", "COST"),
        help="certify the mean cost; repeat it for each outcome that costs anything",
    )
    add("--max-weight", type=float, help="the largest weight that a row can ever have")
    add(
        "--population",
        nargs="+",
        action="extend",
        metavar="STRATUM=SIZE",
        help="each stratum's size or share in the population",
    )
    add("--two-sided", action="store_true", help="bound each metric from both sides")
    add(
        "--joint",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="whether the claims share delta and hold together, or each holds by itself",
    )
    add(
        "--mean-bound",
        choices=["gaffke", "chernoff"],
        default="gaffke",
        help="for costs, losses and groups: gaffke is tighter, chernoff has the older proof",
    )
    add("--delta", type=float, default=0.05, help="the chance that any claim is wrong (0.05)")
    add("--candidates", type=int, default=1, help="how many models you compare on these rows (1)")


def _in_own_words(message: str, args: argparse.Namespace) -> str:
    """With options where the library's message names Python's keywords."""

    def option(match: re.Match[str]) -> str:
        name = f"--{match[1].replace('_', '-')}" if match[1] in args else match[1]
        return name if re.match(r"$|[\s.,]", message[match.end() :]) else f"{name} "

    return _KEYWORD.sub(option, message)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels that a console cannot show
    older_output = None
    try:
        older_output = _older_output(args)
        return import_module(f".{args.command}", __package__).run(args)
    except KeyboardInterrupt:
        status, problem = 130, "It was interrupted."
    except (ValueError, OverflowError, OSError, ImportError) as error:
        status, problem = 1, _in_own_words(str(error), args)
    except Exception as error:
        status, problem = 1, f"{type(error).__name__}: {error}"
    show(f"{args.command} failed: {problem}", sys.stderr)
    if older_output and args.output.exists() and os.path.samestat(older_output, args.output.stat()):
        show(f"An older {args.output} is still there. It is not from this run.", sys.stderr)
    return status


def _older_output(args: argparse.Namespace) -> os.stat_result | None:
    """The file that the output will replace, which must not be an input."""
    if args.command == "report":
        args.output = args.output or args.file.with_suffix(".html")
    if not getattr(args, "output", None) or not args.output.is_file():
        return None
    older = args.output.stat()
    for source in args.file, getattr(args, "requirements", args.file):
        for file in [source, *source.rglob("*.parquet")] if str(source) != "-" else [0]:
            with suppress(OSError):  # the reader reports an input that is missing
                if os.path.samestat(older, os.stat(file)):
                    raise ValueError(f"The output would overwrite {source}. Name another with -o.")
    return older
