"""An ONNX file answers as `predict` does and holds the paid certificate, or is not written."""

import locale
import pickle
import resource
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from support import ROOT, SHARED, blobs, needs_shared, small
from torch import nn

import pacbayes_sklearn as pb
from pacbayes_sklearn._export import parts, trees
from pacbayes_sklearn._export.onnx_record import read_onnx

pytestmark = pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")

NUMBERS, CODES = blobs(400, gap=1.5)
Y = np.array(["no", "yes"])[CODES]


def messy(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "size": np.where(rng.random(400) < 0.1, np.nan, NUMBERS[:, 0]),
            "label": (10 * NUMBERS[:, 1]).round(),  # many ties, under the name of an output
            "place": rng.choice([" New York", "a.b", "Straße", " ?", "7", None], 400),
            "code": pd.Categorical(rng.choice([0.1, 2, 300], 400)),
            "charges": rng.choice([" ", "19.5", "2e3", "-4", "100"], 400),
            "id": [f"row {seed}-{i}" for i in range(400)],
        }
    )


TABLE = messy(0)


def linear(**params):
    return pb.CertifiedClassifier(LogisticRegression(), random_state=0, **params)


def boosting():
    return ensemble.HistGradientBoostingClassifier(max_iter=8, max_bins=16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def run(path, X):
    """The file's outputs for X, fed as the manual says."""
    session, X = onnxruntime.InferenceSession(path), pd.DataFrame(X)
    inputs = {
        given.name: X[[name]].to_numpy(object if given.type == "tensor(string)" else float)
        for given, name in zip(session.get_inputs(), X, strict=True)
    }
    return session.run(None, inputs)


def assert_agrees(path, model, X, atol=1e-4):
    methods = [m for m in ("predict", "predict_proba", "decides") if hasattr(model, m)]
    for method, got in zip(methods, run(path, X), strict=True):
        expected = getattr(model, method)(X)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, atol=atol, rtol=0)
        else:
            assert got.tolist() == expected.tolist()


def own_pipeline():
    numbers = make_pipeline(SimpleImputer(), StandardScaler()), ["size", "label"]
    words = OneHotEncoder(handle_unknown="ignore"), ["place"]
    return make_pipeline(make_column_transformer(numbers, words), LogisticRegression())


MODELS = {
    "erm": lambda: small("erm", activation="tanh"),
    "auto": lambda: pb.CertifiedClassifier(),
    "pipeline": lambda: pb.CertifiedClassifier(own_pipeline()),
    "recall": lambda: pb.CertifiedThresholdClassifier(linear(), pos_label="no"),
    "margins": lambda: pb.CertifiedThresholdClassifier(SVC(), metric="specificity"),
    "confidence": lambda: pb.CertifiedAbstainingClassifier(LogisticRegression(), max_error=0.15),
    "elimination": lambda: pb.CertifiedAbstainingClassifier(boosting(), max_error={"yes": 0.1}),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.exhaustive("erm")
def test_classifiers(kind, path):
    model = MODELS[kind]().set_params(random_state=0).fit(TABLE, Y)
    pb.to_onnx(model, path)
    onnx.checker.check_model(path, full_check=True)
    assert [given.name for given in onnx.load(path).graph.input] == list(TABLE)
    assert_agrees(path, model, pd.concat([TABLE, messy(1)]))
    assert all(len(output) == 0 for output in run(path, TABLE[:0]))
    is_table = len(model.certificates_) > 1
    assert read_onnx(path)[0] == (model.certificates_ if is_table else model.certificate_)


@pytest.mark.parametrize(
    "estimator",
    [
        boosting(),
        ensemble.RandomForestClassifier(4),  # with tied votes
        ensemble.GradientBoostingClassifier(n_estimators=3),
        ensemble.HistGradientBoostingRegressor(max_iter=4, loss="poisson"),
        ensemble.ExtraTreesRegressor(2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_trees_take_every_branch_as_in_python(estimator, path):
    """Few bins and many ties put thresholds exactly on values, after the encoder's logarithm."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(60, size=(1000, 12))).add_prefix("n").assign(text="a")
    X.loc[::20, "n0"], y = None, rng.integers(3, size=1000)
    wrapper = (
        pb.CertifiedClassifier if hasattr(estimator, "predict_proba") else pb.CertifiedRegressor
    )
    model = wrapper(estimator, random_state=0).fit(X, y)
    pb.to_onnx(model, path)
    assert_agrees(path, model, X, atol=1e-12)


def test_cells_are_read_as_predict_reads_them(path):
    model = linear().fit(TABLE, Y)
    pb.to_onnx(model, path)
    odd = {
        "place": [
            "new  YORK\u00a0",
            "axb",
            "STRASSE",
            "n/a",
            "7.0",
            "+7",
            "",
            np.nan,
            None,
            "Oslo",
        ],
        "charges": ["", " 12 ", ".5", "1E-2", "N/A", "free", "12 kg", "TRUE", None, "1e300"],
        "code": [0.1, np.float32(0.1), 2, 5, np.nan, 300, -1, 0, 2.0000001, 1e9],
        "size": [1e300, -1e300, 0, np.nan, 1e-320, 1, 2, 3, 4, 5],
    }
    assert_agrees(path, model, TABLE[:10].assign(**odd), atol=1e-6)
    for column, cell, message in [
        ("charges", "1,234.5", "charges as plain numerals"),
        ("charges", "2024-01-31", "charges as plain numerals"),
        ("size", np.inf, "Replace infinity"),
    ]:
        with pytest.raises(Exception, match=message):
            run(path, TABLE[:1].assign(**{column: cell}))


def test_arrays_booleans_and_a_regressors_range(path):
    model = linear().fit(NUMBERS, CODES == 1)
    pb.to_onnx(model, path)
    assert_agrees(path, model, np.where(NUMBERS > 2, np.nan, NUMBERS), atol=1e-12)
    model = pb.CertifiedRegressor(Ridge(), y_range=(0, 1)).fit(NUMBERS, CODES)
    pb.to_onnx(model, path)
    assert_agrees(path, model, 10 * NUMBERS, atol=1e-12)


@pytest.mark.parametrize(
    "estimator",
    [
        TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=np.array([0.497, 0.503])),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.2, pos_label="no"),
        FixedThresholdClassifier(boosting(), threshold=0.4, response_method="decision_function"),
        FixedThresholdClassifier(
            LogisticRegression(), threshold=1, pos_label="no", response_method="decision_function"
        ),
        FixedThresholdClassifier(SVC()),
    ],
)
def test_scikit_learns_thresholds(estimator, path):
    model, new = pb.CertifiedClassifier(estimator, random_state=0).fit(NUMBERS, Y), blobs(5000)[0]
    pb.to_onnx(model, path)
    assert_agrees(path, model, new / 2)


NUMERALS = ["0.25", "-.5", "5.", "+1.25E-1", " 0.0625e1\t", "0.3 ", "1e-1", "0." + 30 * "9", "-0.0"]


def test_numerals_are_read_alike_where_decimals_have_a_comma(path, tmp_path, monkeypatch):
    X = pd.DataFrame({"ratio": [" "] * 6 + [f"{x:.4f}" for x in NUMBERS[6:, 0]]})
    model, new = linear().fit(X, Y), pd.DataFrame({"ratio": NUMERALS})
    pb.to_onnx(model, path)
    assert_agrees(path, model, new, atol=1e-6)
    command = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de_DE"]
    if not shutil.which("localedef") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs the sources of the German locale")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "de_DE")
    try:
        assert_agrees(path, model, new, atol=1e-6)
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.out = nn.GRU(2, 3, batch_first=True), nn.Linear(6, 2)

    def forward(self, x):
        return self.out(self.gru(x.view(len(x), -1, 2))[0].reshape(len(x), -1))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_recurrent_module_that_measures_its_batch(path):
    model = pb.SelfCertifiedClassifier(Recurrent, prior_max_iter=2, max_iter=1, random_state=0)
    pb.to_onnx(model.fit(NUMBERS, Y), path)
    assert_agrees(path, model, NUMBERS[:1])
    assert [output.shape for output in run(path, NUMBERS[:0])] == [(0,), (0, 2)]


def test_a_failed_write_leaves_the_good_file(path):
    pb.to_onnx(model := linear().fit(NUMBERS, Y), path)
    good, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            pb.to_onnx(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == good and list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_module_on_images(path):
    layers = nn.Sequential(nn.Conv2d(1, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(3, 2))
    images = NUMBERS.reshape(-1, 1, 2, 2)
    model = pb.SelfCertifiedClassifier(layers, prior_max_iter=3, max_iter=1, random_state=0)
    pb.to_onnx(model.fit(images, Y), path, X=images)
    labels, _ = onnxruntime.InferenceSession(path).run(None, {"X": images})
    assert labels.tolist() == model.predict(images).tolist()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_released_pickle(path):
    model = pickle.loads((ROOT / "tests/stored/v1_draw.pickle").read_bytes())
    pb.to_onnx(model, path)
    rows = pd.read_csv(ROOT / "tests/stored/v1_table.csv")
    assert_agrees(path, model, rows[list(model.feature_names_in_)])


@needs_shared
@pytest.mark.slow
def test_raw_telco(path):
    X = pd.read_csv(SHARED / "data/telco_churn.csv.gz")
    y = X.pop("Churn")
    model = pb.CertifiedThresholdClassifier(LogisticRegression(), pos_label="Yes", random_state=0)
    pb.to_onnx(model.fit(X, y), path)
    assert_agrees(path, model, X)


def test_searches_are_paid_for(path):
    grid = {"estimator__C": [0.1, 1, 10]}
    search = pb.CertificateSearch(linear(), grid).fit(NUMBERS, Y)
    pb.to_onnx(search, path)
    assert_agrees(path, search, NUMBERS)
    assert read_onnx(path)[0] == search.certificate_ and read_onnx(path)[0].n_candidates == 3
    inner = pb.CertifiedThresholdClassifier(LogisticRegression(), random_state=0)
    search = GridSearchCV(inner, grid, cv=2).fit(NUMBERS, CODES)
    pb.to_onnx(search, path)
    alone = inner.set_params(**search.best_params_).fit(NUMBERS, CODES)
    paid, unpaid = read_onnx(path)[0], alone.certificates_
    assert [c.n_candidates for c in paid.values()] == [3, 3]
    assert paid["recall"].bound == unpaid["recall"].bound == 0.9  # by a lower threshold
    assert paid["specificity"].bound < unpaid["specificity"].bound


def test_a_verdict_travels_with_its_own_model_only(path):
    needs, (new, codes) = pb.Requirements(at_most={"error": 0.3}), blobs(400, gap=1.5, seed=1)
    search = pb.CertificateSearch(linear(), {"estimator__C": [0.1, 1]}).fit(NUMBERS, CODES)
    pb.to_onnx(search, path, verdict=(verdict := needs.check(search, new, codes)))
    assert verdict and read_onnx(path) == (search.certificate_, verdict)
    stripped = onnx.load(path)
    del stripped.metadata_props[2]
    onnx.save(stripped, path)
    with pytest.raises(ValueError, match="verdict was added, changed or removed"):
        read_onnx(path)
    model = search.best_estimator_
    shifted = FixedThresholdClassifier(FrozenEstimator(model), threshold=0.9).fit(NUMBERS, CODES)
    for other in (
        needs.check(linear(holdout_fraction=0.3).fit(NUMBERS, CODES), new, codes),
        needs.check(shifted, new, codes),
        needs.check_predictions(codes, model.predict(new)),
    ):
        with pytest.raises(ValueError, match="not known to be about this model"):
            pb.to_onnx(model, path, verdict=other)
    pb.to_onnx(model, path)
    assert read_onnx(path)[1] is None


def changed():
    model = linear().fit(NUMBERS, Y)
    model.estimator_.coef_ *= 2
    return model


def with_column(values):
    return linear().fit(TABLE.assign(extra=np.resize(values, 400)), Y)


REFUSED = {
    'stochastic predictor.*predictor="draw"': lambda: small("stochastic").fit(NUMBERS, Y),
    "'extra'.*dates": lambda: with_column(pd.date_range("2020", periods=400)),
    "'extra'.*decimal comma": lambda: with_column(["1,5", "2,25"]),
    "'extra'.*'1,111.1'.*thousands": lambda: with_column(["1,200.5", "3"]),
    "'extra'.*free text": lambda: with_column([f"it came {i} days late" for i in range(400)]),
    "FixedThresholdClassifier inside VotingClassifier": lambda: pb.CertifiedClassifier(
        ensemble.VotingClassifier([("only", FixedThresholdClassifier(SVC(), threshold=0.01))])
    ).fit(NUMBERS, Y),
    "changed after fit": changed,
    "DummyClassifier.*skops": lambda: pb.CertifiedClassifier(DummyClassifier()).fit(NUMBERS, Y),
    "preprocessor=": lambda: make_pipeline(StandardScaler(), linear()).fit(NUMBERS, Y),
    "not fitted": linear,
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message, path):
    with pytest.raises(ValueError, match=message):
        pb.to_onnx(REFUSED[message](), path)
    assert not path.exists()


def test_float32_thresholds_are_noticed(path, monkeypatch):
    exact = trees._histogram_trees

    def rounded(model):
        return [[column, limit.astype(np.float32), *rest] for column, limit, *rest in exact(model)]

    monkeypatch.setattr(trees, "_histogram_trees", rounded)
    model = pb.CertifiedClassifier(boosting(), random_state=0).fit(NUMBERS, Y)
    with pytest.raises(ValueError, match=r"differ on .* the model's thresholds"):
        pb.to_onnx(model, path)
    assert not path.exists()


def test_a_wrong_converter_is_noticed(path, monkeypatch):
    other, convert = LogisticRegression(C=0.01).fit(NUMBERS, Y), parts.convert_sklearn
    monkeypatch.setattr(parts, "convert_sklearn", lambda _, **options: convert(other, **options))
    with pytest.raises(ValueError, match=r"differ on .* made-up rows"):
        pb.to_onnx(linear().fit(NUMBERS, Y), path)


def test_given_rows_are_checked(path):
    """The file does not know that full-width letters spell the same level."""
    model = linear().fit(TABLE.assign(place=Y), Y)
    with pytest.raises(ValueError, match=r"differ on .* rows of X"):
        pb.to_onnx(model, path, X=TABLE.assign(place="ｙｅｓ"))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("onnx") / "model.onnx" for _ in range(2)]
    for depth, path in enumerate(paths, 1):
        model = pb.CertifiedClassifier(DecisionTreeClassifier(max_depth=depth), random_state=0)
        pb.to_onnx(model.fit(NUMBERS, Y), path)
    return paths


def reverse_labels(model, other):
    next(t for t in model.graph.initializer if t.string_data).string_data.reverse()


def swap_certificate(model, other):
    model.metadata_props[0].value = other.metadata_props[0].value


def edit_certificate(model, other):
    model.metadata_props[0].value = model.metadata_props[0].value.replace('"row"', '"group"')


@pytest.mark.parametrize(
    "edit, message",
    [
        (reverse_labels, "graph is not the one"),
        (lambda m, _: m.graph.input.reverse(), "graph is not the one"),
        (lambda m, _: setattr(m.opset_import[0], "version", 21), "graph is not the one"),
        (lambda m, _: m.functions.add(name="Gather"), "graph is not the one"),
        (lambda m, other: m.graph.CopyFrom(other.graph), "graph is not the one"),
        (lambda m, _: m.graph.initializer[0].external_data.add(key="location"), "other files"),
        (swap_certificate, "certificate is not the one"),
        (edit_certificate, "edited"),
        (lambda m, other: m.metadata_props.append(other.metadata_props[0]), "repeated or missing"),
        (lambda m, _: m.ClearField("metadata_props"), "holds no certificate"),
    ],
)
def test_an_edited_file_is_refused(edit, message, exported, path):
    model, other = map(onnx.load, exported)
    edit(model, other)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match=message):
        read_onnx(path)


def test_a_file_may_be_tagged_but_not_cut_short(exported, path):
    model = onnx.load(exported[0])
    model.metadata_props.add(key="stage", value="production")
    onnx.save(model, path)
    assert read_onnx(path) == read_onnx(exported[0])
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match="cut short"):
        read_onnx(path)


@pytest.mark.slow
def test_reading_needs_only_onnx(exported):
    code = f"""
import sys
sys.modules.update(torch=None, sklearn=None, onnxruntime=None)
from pacbayes_sklearn._export.onnx_record import read_onnx
print(read_onnx({str(exported[0])!r})[0].risk_bound)
"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT)
    assert float(output) == read_onnx(exported[0])[0].risk_bound


def test_a_missing_package_names_the_extra(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "pacbayes_sklearn._export.graph")
    with pytest.raises(ImportError, match=r"onnxruntime.*pacbayes_sklearn\[onnx\]"):
        pb.to_onnx(linear(), path)
