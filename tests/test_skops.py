"""Everything that users store goes through skops.io, with no pickle inside."""

import copy
import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
import skops.io as sio
import torch
from boosted import every_booster, shops
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from support import ROOT, blobs, small
from torch import nn

import pacbayes_sklearn as pb

pytestmark = pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")

NUMBERS, Y = blobs(300)
# JSON has one key for the level "1.5" and for the number 1.5, and none for a gap.
X = pd.DataFrame(NUMBERS).add_prefix("x").assign(code=np.resize(["1.5", "2", None, "a", "b"], 300))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.rest = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2))

    def forward(self, x):
        return self.rest(self.second(self.first(x).relu()))


MODELS = {
    "erm": lambda: small("erm", device=torch.device("cpu")),
    "draw": lambda: small("draw"),
    "stochastic": lambda: small("stochastic", class_weight={False: 1, True: 2}),
    "recursive": lambda: small("recursive"),
    "linear": lambda: pb.CertifiedClassifier(LogisticRegression()),
    "threshold": lambda: pb.CertifiedThresholdClassifier(small("erm"), target=0.8),
    "abstaining": lambda: pb.CertifiedAbstainingClassifier(LogisticRegression(), max_error=0.2),
    "regressor": lambda: pb.CertifiedRegressor(Ridge(), y_range=(0, 1)),
    "search": lambda: pb.CertificateSearch(small("erm"), {"hidden_layer_sizes": [(4, 2), (3, 2)]}),
}


def round_trip(value):
    """The copy, and the types that had to be trusted."""
    data = sio.dumps(value)
    archive = zipfile.ZipFile(io.BytesIO(data))
    for name in set(archive.namelist()) - {"schema.json"}:
        np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
    types = sio.get_untrusted_types(data=data)
    return sio.loads(data, trusted=types), types


def name_of(value):
    return f"{type(value).__module__}.{type(value).__name__}"


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.exhaustive("recursive", "stochastic")
def test_estimators(kind):
    model = MODELS[kind]().fit(X, Y == 1)
    loaded, types = round_trip(model)
    assert types == [name_of(model)]
    for method in ("predict", "predict_proba", "decides"):
        if hasattr(model, method):
            assert np.array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    assert pb.get_certificate(loaded) == model.certificate_ == loaded.certify(X, Y == 1)
    assert getattr(loaded, "certificates_", None) == getattr(model, "certificates_", None)
    assert repr(loaded) == repr(model) and round_trip(MODELS[kind]())[1] == types


def test_other_peoples_classes_are_listed():
    model = pb.SelfCertifiedClassifier(Tied, prior_max_iter=2, max_iter=2).fit(NUMBERS, Y)
    loaded, types = round_trip(model)
    assert types == [name_of(model), "test_skops.Tied"]
    assert np.array_equal(loaded.predict_proba(NUMBERS), model.predict_proba(NUMBERS))
    assert np.array_equal(*(m.sample_predictions(NUMBERS, 2, 0) for m in (loaded, model)))
    assert loaded.history_[:, "train_loss"] == model.history_[:, "train_loss"]


@pytest.mark.slow
def test_the_blend_with_trees():
    model = pb.CertifiedClassifier(random_state=0).fit(X[:60], Y[:60])
    loaded, types = round_trip(model)
    assert [name for name in types if not name.startswith("sklearn.")] == [name_of(model)]
    assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert pb.get_certificate(loaded) == model.certificate_


DAYS = pd.date_range("2020", periods=4)


@pytest.mark.parametrize(
    "columns",
    [
        DAYS,
        DAYS.tz_localize("Asia/Tokyo"),
        DAYS.date,
        DAYS.to_period("D"),
        DAYS - DAYS[0],
        pd.interval_range(0, 4),
        pd.MultiIndex.from_product([["low", "high"], DAYS[:2]]),
    ],
    ids=lambda columns: type(columns).__name__,
)
def test_dates_as_column_names(columns):
    rows = pd.DataFrame(NUMBERS, columns=columns)
    model = pb.CertifiedClassifier(LogisticRegression(), preprocessor=None).fit(rows, Y)
    loaded, types = round_trip(model)
    assert types == [name_of(model)] and loaded.certify(rows, Y) == model.certificate_
    with pytest.raises(ValueError, match="but fit saw"):
        loaded.predict(rows.iloc[:, ::-1])


@every_booster
def test_boosters(make):
    rows, y = shops(300)
    model = pb.CertifiedClassifier(make(early_stopping_rounds=2)).fit(rows, y)
    data = sio.dumps(model)
    loaded = sio.loads(data, trusted=sio.get_untrusted_types(data=data))
    assert np.array_equal(loaded.predict_proba(rows), model.predict_proba(rows))
    assert pb.get_certificate(loaded) == model.certificate_


def test_a_loaded_model_still_notices_a_change():
    model = pb.CertifiedClassifier(RandomForestClassifier(3)).fit(X, Y)
    loaded, _ = round_trip(model)
    assert pb.get_certificate(loaded) == model.certificate_
    loaded.estimator_.estimators_.pop()
    with pytest.raises(ValueError, match="changed after fit"):
        pb.get_certificate(loaded)


def test_a_search_is_still_paid_for():
    inner = pb.CertifiedClassifier(LogisticRegression())
    search = pb.CertificateSearch(inner, {"estimator__C": [1, 2]}).fit(NUMBERS, Y)
    winner = round_trip(search)[0].best_estimator_
    again = GridSearchCV(winner, {"estimator__C": [3, 4]}, cv=2).fit(NUMBERS, Y)
    assert pb.get_certificate(round_trip(again)[0]).n_candidates == 4


def test_certificates():
    model = pb.CertifiedClassifier(LogisticRegression()).fit(X, Y)
    metrics = ["recall", pb.metrics.Cost({(0, 1): 1, (1, 0): 5})]
    table = pb.certify_metrics(model, X, Y, metrics, by=np.resize(["a", "b"], 300))
    for value in model.certificate_, model.certify_per_class(), table:
        loaded, types = round_trip(value)
        assert (loaded, loaded.summary(), types) == (value, value.summary(), [name_of(value)])


def test_a_cost():
    cost = pb.metrics.Cost({(0, 1): 1, (1, 0): 5})
    assert round_trip(cost) == (cost, [name_of(cost)])


def test_a_monitor_goes_on_where_it_stopped():
    model = pb.CertifiedClassifier(LogisticRegression()).fit(X, Y)
    monitor = pb.CertificateMonitor(model.certificate_).update(Y[:50], Y[:50])
    loaded, types = round_trip(monitor)
    assert types == [name_of(monitor)] and not loaded.alarm_
    assert loaded.update(Y, 1 - Y).to_json() == monitor.update(Y, 1 - Y).to_json()
    assert loaded.alarm_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_released_pickle_can_be_moved_to_skops():
    model = pickle.loads((ROOT / "tests/stored/v1_stochastic.pickle").read_bytes())
    rows = pd.read_csv(ROOT / "tests/stored/v1_table.csv")[list(model.feature_names_in_)]
    assert np.array_equal(round_trip(model)[0].predict_proba(rows), model.predict_proba(rows))


def test_pickles_and_copies_are_not_packed():
    model = small("erm").fit(X, Y)
    assert b"__make__" not in pickle.dumps(model)
    assert copy.copy(model)._fitted_.predictor is model._fitted_.predictor


@pytest.mark.parametrize(
    "make, arguments",
    [
        ("fractions:Fraction", ()),
        ("pacbayes_sklearn._portable:scalar", ("fractions.Fraction",)),
        ("pacbayes_sklearn._portable:ContextVar", ("imported, not ours",)),
        ("pacbayes_sklearn.bounds:required_sample_size", (0.1,)),
        ("pacbayes_sklearn._nn.recipes:layer", ("Parameter",)),
        ("pacbayes_sklearn._nn.recipes:dtype", ("zeros",)),
    ],
)
def test_trusting_our_class_trusts_nothing_else(make, arguments):
    state = small("erm").__getstate__()
    state["callbacks"] = {"__make__": make, "arguments": arguments, "state": None}
    with pytest.raises(ValueError, match="The file asks"):
        small("erm").__setstate__(state)
