"""The commands' options, and what happens when a command fails."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from .._version import __version__
from ..metrics._names import NAMES, WITH_ARGUMENTS
from . import InputError, show

_PURPOSES = {
    "certify": "Certify any system from its predictions on labelled rows that played no part in "
    "building or choosing it.",
    "check": "Test such predictions against requirements. The exit status is 0 for a pass, 3 for a "
    "fail, 4 if undecided, and 1 for a bad file.",
    "verify": "Check that a certificate follows from its evidence and was not edited, and that an "
    "ONNX file's graph is the one that was exported.",
    "report": "Verify a certificate or a verdict, and explain it on one HTML page.",
}
_KEYWORDS = (
    "(A Python keyword in a message stands for an option: pos_label= is --pos-label. For check, "
    "one that names no column is a key in the requirements file.)"
)
_TERMS_OF_A_CHECK = (
    ". The terms of a check are fixed beforehand, at the top of the requirements file: write "
    "max_weight = 5 or population = {high = 1200, low = 8800} there, and likewise delta, "
    "pos_label and the others. Metrics go under [at_least] or [at_most], each with its limit."
)


class _Once(argparse.Action):
    """argparse would keep the last of two values, and drop the first in silence."""

    def __call__(self, parser: Any, args: Any, value: Any, option: str | None = None) -> None:
        if self.dest in (given := vars(args).setdefault("_given", set())):
            parser.error(f"{option} is given twice. Give it once.")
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
    for name, purpose in _PURPOSES.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.register("action", None, _Once)
        add = partial(command.add_argument, type=Path, metavar="FILE")
        if name == "check":
            add("requirements", metavar="REQUIREMENTS", help="a TOML file of limits and terms")
        if name in ("certify", "check"):
            add("file", help="CSV, JSON Lines, Parquet or .xlsx of cases; - is standard input")
            add("-o", "--output", help="write the result here, as JSON")
            _add_file_options(command)
        else:
            add("file", help="a certificate or a verdict as JSON, or a file from to_onnx")
        if name == "report":
            add("-o", "--output", help="the page (default: the input's name, ending in .html)")
    _add_certify_options(commands.choices["certify"])
    return parser


def _add_file_options(parser: argparse.ArgumentParser) -> None:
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
    add("--loss", help="each row's loss; or 1 or true for a failure, and 0 or false for a pass")
    add("--loss-range", nargs=2, type=float, metavar="LIMIT", help="limits that no loss can pass")

    add = partial(parser.add_argument_group("reading the file").add_argument)
    add("--encoding", help="such as cp1252 (default: UTF-8 or UTF-16)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="in numbers (.)")
    add("--spellings", choices=["same", "distinct"], help="what Yes and yes in one column are")


def _add_certify_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to certify").add_argument
    words, number = partial(add, nargs="+", action="extend"), partial(add, type=float)
    names = ", ".join([*NAMES, *(f"'{name}({of})'" for name, of in WITH_ARGUMENTS.items())])
    words("--metrics", "--metric", metavar="NAME", default=[], help=f"error, or any of {names}")
    add("--pos-label", metavar="LABEL", help="the positive class, unless it is 1 or true")
    add("--classes", nargs="+", metavar="LABEL", help="all classes, if the true labels lack some")
    add(
        "--prevalence",
        nargs="+",
        metavar="SHARE",
        help="the positive class's share in use, or the two ends of its range; with --by, a share "
        "or a range for each subgroup, as in north=0.1 south=0.2:0.3",
    )
    number("--y-range", nargs=2, metavar="LIMIT", help="limits that no true quantity can pass")
    outcome = "TRUE", "PREDICTED", "COST"
    add("--cost", nargs=3, action="append", metavar=outcome, help="an outcome's price; repeat it")
    number("--max-weight", help="the largest weight that a row can ever have")
    words("--population", metavar="STRATUM=SIZE", help="each stratum's size or share")
    add("--two-sided", action="store_true", help="bound each metric from both sides")
    add("--no-joint", action="store_true", help="let each claim hold by itself, with all of delta")
    add("--mean-bound", choices=["gaffke", "chernoff"], help="for costs, losses and groups")
    number("--delta", default=0.05, help="the chance that any claim is wrong (0.05)")
    add("--candidates", "--n-candidates", type=int, help="how many models these rows compare (1)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = _parser()
    args, unknown = parser.parse_known_args(argv)
    if unknown:
        cure = _TERMS_OF_A_CHECK if args.command == "check" else f". See {args.command} --help."
        parser.error(f"{args.command} does not take {' '.join(unknown)}{cure}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels that a console cannot show
    older_output = None
    try:
        older_output = _older_output(args)
        from . import commands  # here, so that Ctrl-C is handled while pyarrow loads

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: show(f"Warning: {message}", sys.stderr)
            return getattr(commands, args.command)(args)
    except KeyboardInterrupt:
        status, problem = 130, "It was interrupted."
    except (InputError, OverflowError, OSError, ImportError) as error:
        status, problem = 1, str(error)
    except ValueError as error:
        status, problem = 1, f"{error}\n{_KEYWORDS}" if "label" in args else str(error)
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
                    raise InputError(f"The output would overwrite {source}. Name another with -o.")
    return older
