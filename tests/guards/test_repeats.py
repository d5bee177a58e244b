"""Cases or batches that were counted twice are noticed, and natural repeats are left alone."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from support import SHARED, needs_shared

from pacbayes_sklearn._certify.batch import remember_batch, rows_sent_before
from pacbayes_sklearn._data.identity import identify
from pacbayes_sklearn._guards.sampling import (
    could_matter,
    drift_in_column,
    repeated_ids,
    repeats_in_table,
)

N = 1000
rng = np.random.default_rng(0)
DETAILED, SURVEY = rng.normal(size=(N, 4)), rng.integers(4, size=(N, 5))
Y, RARE = rng.integers(2, size=N), (rng.random(N) < 0.08).astype(int)


def names(X, y):
    found = repeats_in_table(X, identify(X, y).exact, y, np.arange(len(y)))
    return [caveat.name for caveat in found]


@pytest.mark.parametrize(
    ("X", "times"),
    [
        (DETAILED, 2),
        (SURVEY, 3),
        (DETAILED, rng.integers(1, 4, N)),
        (DETAILED, 1 + (rng.random(N) < 0.3)),
    ],
)
def test_a_join_is_a_doubt(X, times):
    assert names(X.repeat(times, axis=0), Y.repeat(times)) == ["repeated_cases"]


@pytest.mark.parametrize("X", [DETAILED, DETAILED[:, :1], pd.DataFrame(DETAILED).astype(str)])
def test_oversampling_is_a_doubt_even_after_a_split(X):
    X, y = RandomOverSampler(random_state=0).fit_resample(X, RARE)
    half = np.random.default_rng(0).permutation(len(y))[:N]
    assert names(X, y) == names(np.asarray(X)[half], y[half]) == ["repeated_cases"]


@pytest.mark.parametrize("y", [Y, RARE, SURVEY[:, 0] // 2])
@pytest.mark.parametrize("X", [SURVEY, SURVEY[:, :3], DETAILED[:, :2].round(1)])
def test_a_table_with_few_possible_rows_gets_a_remark(X, y):
    assert names(X, y) in ([], ["warning"])


@needs_shared
@pytest.mark.parametrize("name", ["spambase", "mammography"])
def test_natural_duplicates_are_no_doubt(name):
    data = np.load(SHARED / "data" / f"{name}.npz")
    X, y = data["X"], data["y"].astype(int)
    assert "repeated_cases" not in names(X, y)
    assert names(*RandomOverSampler(random_state=0).fit_resample(X, y)) == ["repeated_cases"]


@pytest.mark.parametrize("name", ["id", "customerID", "question", "loan_id", "Patient No."])
def test_a_repeated_id_is_a_doubt_whatever_the_answers(name):
    ids = rng.integers(200, size=N)
    assert names(pd.DataFrame({name: ids, "x": DETAILED[:, 0]}), Y) == ["repeated_cases"]
    mostly_empty = np.where(np.arange(N) < 300, np.arange(N), np.nan)
    assert names(pd.DataFrame({name: mostly_empty, "x": DETAILED[:, 0]}), Y) == []


@pytest.mark.parametrize("name", ["age", "zip", "store_id", "months_as_customer", "paid", "day"])
def test_a_feature_is_no_id(name):
    for codes in rng.integers(200, size=N), np.arange(N) // 5:
        assert not repeated_ids(name, codes, Y) and not repeated_ids(name, codes, Y, is_text=True)


def test_a_column_of_any_name_that_settles_the_answers():
    codes = rng.integers(200, size=N)
    assert repeated_ids("ref", codes, Y[codes], is_text=True)
    assert repeated_ids("amount", np.arange(N) // 5, Y[np.arange(N) // 5])
    assert not repeated_ids("rounded score", codes, (codes > 100).astype(int))
    assert not repeated_ids("name of the label", codes, codes, is_text=True)


def test_which_columns_are_worth_reading():
    scores = DETAILED[:, 0].astype(str).tolist()
    assert could_matter("user_id", ["1"]) and could_matter("when", ["", "31.01.2024"])
    assert could_matter("ref", [f"c{i}" for i in range(N)])
    assert could_matter("amount", np.repeat(scores, 3).tolist()[:N])
    assert not could_matter("amount", scores) and not could_matter("sex", ["f", "m"] * 500)
    assert not could_matter("date_of_birth", ["1970-01-31"])


def test_drift_in_one_column():
    days, codes = np.datetime64("2024-01-01") + np.arange(100), np.arange(N) // 10
    late = {"errors": (np.arange(N), np.where(codes > 80, Y, RARE))}
    for column in (days[codes], None), (days.astype(str).tolist(), codes - 1):
        (caveat,) = drift_in_column("day", *column, late)
        assert "errors change clearly with the dates in column 'day'" in caveat.text
        assert not drift_in_column("day", *column, {"errors": (np.arange(N), RARE)})


def sent(*batches, **options):
    memory = ()
    for rows in batches:
        memory = remember_batch(memory, [Y[rows], (Y ^ RARE)[rows]], **options)
    return json.loads(json.dumps(memory))


@pytest.mark.parametrize(
    ("earlier", "again", "n_known"),
    [
        ([np.r_[:100], np.r_[100:300]], np.r_[:100], 100),
        ([np.r_[:100], np.r_[100:300]], np.r_[100:500], 200),
        ([np.r_[i : i + 5] for i in range(0, 100, 5)], np.r_[:150], 100),
        ([np.r_[:600]], np.r_[:300], 200),
        ([np.r_[500:600]], np.r_[300:600], 100),
        ([np.r_[:100], np.r_[100:300]], np.r_[300:600], 0),
    ],
)
def test_rows_that_were_sent_before(earlier, again, n_known):
    columns = [Y[again].astype(float), (Y ^ RARE)[again].astype(np.int8)]
    assert rows_sent_before(sent(*earlier), columns) == n_known


@pytest.mark.parametrize(
    "labels", [Y[:12], np.sort(Y), np.arange(N) % 2, np.arange(N) % 50, np.arange(N) // 20, 0 * Y]
)
def test_batches_that_can_be_equal_by_chance(labels):
    columns = [labels, np.where(np.arange(len(labels)) == 7, 1, labels)]
    assert rows_sent_before(remember_batch((), columns), columns) == 0


def test_a_monitors_memory_is_bounded():
    assert len(sent(*np.arange(N).reshape(100, 10), most_batches=3)) <= 7


def test_a_batch_stored_in_format_3():
    labels = np.array(["no", "yes"])[Y]
    stored = (hashlib.sha256(str([labels.tolist()]).encode()).hexdigest()[:16],)
    memory = remember_batch(stored, [labels[:10]])
    assert rows_sent_before(memory, [labels]) == N and not rows_sent_before(memory, [labels[::-1]])
