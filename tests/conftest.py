"""Test workers run side by side, so each keeps to one core."""

import gc
import math
import os
import re
from itertools import groupby

import pytest

# Before any library loads. Idle threads of theirs spin, and would halve the other worker's speed.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_collection_finish():
    gc.freeze()  # or every collection walks through torch, transformers and thousands of tests


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the longest tests")
    parser.addoption("--max-cases", type=int, help="run so many cases of each test, evenly spaced")


@pytest.hookimpl(trylast=True)  # after -k and -m have chosen
def pytest_collection_modifyitems(config, items):
    """``exhaustive("recursive")`` marks the cases whose name matches; ``exhaustive`` marks all."""
    for item in () if config.getoption("--exhaustive") else items:
        for marker in item.iter_markers("exhaustive"):
            if re.search("|".join(marker.args), item.name):
                item.add_marker(pytest.mark.skip(reason="needs --exhaustive"))
    if most := config.getoption("--max-cases"):
        tests = [list(cases) for _, cases in groupby(items, lambda i: i.nodeid.partition("[")[0])]
        items[:] = [case for cases in tests for case in cases[:: math.ceil(len(cases) / most)]]
