"""The command line. It imports neither scikit-learn, pandas nor torch, which are slow to load."""

import re
from typing import TextIO

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class InputError(ValueError):
    """A bad file or option. Unlike the library's messages, its own names no Python keyword."""


def show(text: str, stream: TextIO | None = None) -> None:
    """Print text that may come from a file, with its control characters spelt out."""
    print(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text), file=stream, flush=True)
