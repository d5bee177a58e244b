"""What the files in ``stored/v3_files.zip`` need, and the figures that were recorded from them.

Those files name the classes and the function below, so this module keeps its name and theirs.
The archive also holds ``record.py``, the script that wrote it with release c3834ba.
"""

import io

import numpy as np
import pandas as pd
from scipy import sparse
from torch import nn


class Plain(nn.Sequential):
    def __init__(self, width=4):
        layers = nn.Linear(3, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1)
        super().__init__(*layers, nn.Linear(width, 2))


class FrozenFront(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 8).requires_grad_(False), nn.Tanh(), nn.Linear(8, 2))


class TwoArguments(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(3, 2)

    def forward(self, first, rest):
        return self.dense.bias + first * self.dense.weight[:, 0] + rest @ self.dense.weight.T[1:]


def capped_miss(true, predicted):
    return np.minimum(abs(true - predicted), 2)


def read_table(data):
    return pd.read_csv(io.BytesIO(data))


def inputs(table, form):
    """The X of a model that was fitted on this form of the table."""
    numbers = table[["a", "b", "c"]].to_numpy()
    if form == "numbers":
        return numbers
    if form == "arguments":
        return {"first": numbers[:, :1].astype("f4"), "rest": numbers[:, 1:].astype("f4")}
    if form == "images":
        pixels = np.clip(128 + 30 * numbers, 0, 255).astype(np.uint8)
        return np.tile(pixels[:, None, None, :], (1, 5, 5, 1))
    if form == "sparse":
        return sparse.hstack([numbers, sparse.csr_matrix((len(table), 5000))], format="csr")
    if form == "spellings":
        return table[["a"]].assign(code=table["code"].replace({"a": "2.0", "b": "N/A"}))
    if form == "texts":
        return table["note"].tolist()
    if form == "repeats":
        return np.sign(numbers)
    if form == "dated columns":
        return pd.DataFrame(numbers, columns=pd.date_range("2020", periods=3))
    more = {"table": [], "messy": ["day", "price", "code"], "table with text": ["note"]}[form]
    return table[["a", "b", "age", "shop", *more]]


def claim(certificate):
    """The numbers that a certificate states."""
    names = "bound", "observed", "n_samples", "delta", "n_candidates"
    return {name: getattr(certificate, name) for name in names}


def feed(watcher, table, columns):
    """Give a batch to a monitor or a test. `columns` maps its arguments to the table's columns."""
    y, predicted, *_ = (table[name].to_numpy() for name in columns.values())
    more = {argument: table[name].to_numpy() for argument, name in [*columns.items()][2:]}
    return watcher.update(y, predicted, **more)


def monitor_state(monitor):
    return {
        name: getattr(monitor, name) for name in ("alarm_", "alarm_row_", "evidence_", "n_rows_")
    }


def batch_test_state(test):
    return {"outcome_": test.outcome_, "n_rows_": test.n_rows_}
