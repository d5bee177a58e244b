"""The commands and their options. Each command's code loads only when it is run."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from .._version import __version__

_CERTIFICATE_FILE = "the JSON of a certificate or of a table of them, or a file from to_onnx"


class _Once(argparse.Action):
    """argparse would keep the last of two values, and drop the first in silence."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: Any, value: Any, option: str | None = None
    ) -> None:
        if getattr(args, self.dest) != self.default:
            parser.error(f"{option} is given twice, but takes one value.")
        setattr(args, self.dest, value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m pacbayes_sklearn",
        description="Check, explain or issue a model's certificate.",
        epilog="The exit status is 0 on success, 1 on failure, and 2 for a wrong option.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, file: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=purpose, description=purpose)
        own.add_argument("file", metavar="FILE", type=Path, help=file)
        return own

    command(
        "verify",
        "Check that a certificate follows from its evidence and was not edited, and that an ONNX "
        "file's graph is the one that was exported.",
        _CERTIFICATE_FILE,
    )
    command(
        "report",
        "Verify a certificate, and explain it on one HTML page for a reader with no statistics.",
        _CERTIFICATE_FILE,
    ).add_argument("-o", "--output", type=Path, help="the page (default: FILE, ending in .html)")
    _add_certify_options(
        command(
            "certify",
            "Certify any system from its predictions on labelled rows that played no part in "
            "building or choosing it.",
            "a CSV or Parquet file with a row for each case",
        )
    )
    return parser


def _add_certify_options(parser: argparse.ArgumentParser) -> None:
    parser.register("action", None, _Once)
    parser.add_argument("-o", "--output", type=Path, help="write the certificate here, as JSON")

    add = parser.add_argument_group("columns").add_argument
    add("--label", metavar="COLUMN", help="the true labels (default: a name like label or y_true)")
    add("--prediction", metavar="COLUMN", help="the predicted ones (default: a name like y_pred)")
    add("--by", metavar="COLUMN", help="also certify each subgroup in this column")
    add("--groups", metavar="COLUMN", help="rows with one value here count once, as a patient's do")

    add = parser.add_argument_group("what to certify").add_argument
    add(
        "--metric",
        "--metrics",
        dest="metrics",
        metavar="NAME",
        nargs="+",
        action="extend",
        default=[],
        help="error (the default), balanced_error, recall, specificity, precision, npv or f1",
    )
    add("--pos-label", metavar="LABEL", help="the positive class, unless it is 1 or true")
    add(
        "--cost",
        nargs=3,
        action="append",
        default=[],
        metavar=("TRUE", "PREDICTED", "COST"),
        help="certify the mean cost; repeat it for each outcome that costs anything",
    )
    add("--loss", metavar="COLUMN", help="certify the mean of this column of losses")
    add(
        "--loss-range",
        nargs=2,
        type=float,
        metavar=("LOWER", "UPPER"),
        help="limits that no row's loss can ever pass, chosen without looking at the file",
    )
    add(
        "--mean-bound",
        choices=["gaffke", "chernoff"],
        default="gaffke",
        help="for costs, losses and groups: gaffke is tighter, chernoff has the older proof",
    )
    add("--delta", type=float, default=0.05, help="the chance that any claim is wrong (0.05)")
    add("--candidates", type=int, default=1, help="how many models you compare on these rows (1)")

    add = parser.add_argument_group("reading the file").add_argument
    add("--encoding", default="utf-8", help="such as utf-16 or cp1252 (utf-8)")
    add("--decimal", choices=[".", ","], default=".", metavar="MARK", help="in the losses (.)")
    add(
        "--spellings",
        choices=["same", "distinct"],
        help="what Yes and yes, or 1 and 1.0, are when one column holds both (default: stop)",
    )


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels that a console cannot show
    try:
        import_module(f".{args.command}", __package__).run(args)
    except (ValueError, OverflowError, OSError, ImportError) as error:
        print(f"{args.command} failed: {error}", file=sys.stderr)
        return 1
    return 0
