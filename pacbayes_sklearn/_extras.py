"""Importing what only an optional extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'This needs {error.name}, from the "{extra}" extra. '
            f'Run: pip install "pacbayes_sklearn[{extra}]"',
            name=error.name,
        ) from error
