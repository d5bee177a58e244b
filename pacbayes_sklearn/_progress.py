"""Progress bars."""

from typing import Any

import tqdm


def progress_bar(name: str, total: int, unit: str, verbose: int) -> Any:
    if not verbose:
        return tqdm.tqdm(disable=True)
    from tqdm.auto import tqdm as bar  # in a notebook without widgets, importing this warns

    return bar(desc=name, total=total, unit=unit)
