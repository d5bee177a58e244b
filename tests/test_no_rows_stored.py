"""No training row can be read back from a stored model or from its ONNX file."""

import io
import pickle

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as with_sampler
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from pacbayes_sklearn import (
    CertifiedClassifier,
    ERMTestBoundClassifier,
    SelfCertifiedMLPClassifier,
    to_onnx,
)
from pacbayes_sklearn._nn.blend.network import RadialUnits
from pacbayes_sklearn.preprocessing import TableEncoder

pytestmark = pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")


def stored_vectors(model, width):
    """Every row and column, of this length, of every array and tensor in the model's pickle."""
    arrays = []

    class Collector(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, torch.Tensor):
                arrays.append(value.detach().double().numpy())
            elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
                arrays.append(value)
            return NotImplemented

    Collector(io.BytesIO()).dump(model)
    matrices = [side for a in arrays if a.ndim <= 2 for side in (np.atleast_2d(a), np.c_[a].T)]
    return np.vstack([matrix for matrix in matrices if matrix.shape[1] == width])


def training(model, X):
    return np.delete(X, model.certification_indices_, axis=0)


def kernels(model):
    found = [m for m in model._fitted_.predictor.network.modules() if isinstance(m, RadialUnits)]
    assert found
    return found


def ring(n_rows, width):
    X = np.random.default_rng(0).normal(size=(n_rows, width))
    return X, (np.square(X[:, :3]).sum(1) > 2.4).astype(int)


def awkward(kind):
    X, y = ring(*{"tiny": (26, 8), "wide": (80, 100)}.get(kind, (200, 8)))
    if kind == "wide":
        X += 0.7 * np.outer(y, np.ones(100))
    if kind == "copies":
        X, y = np.repeat(X[:40], 8, axis=0), np.repeat(y[:40], 8)
    if kind == "lone classes":
        y[:6] = np.arange(2, 8)
    return X, y


@pytest.mark.parametrize("kind", ["plain", "tiny", "wide", "copies", "lone classes"])
def test_no_centre_is_near_a_row(kind):
    X, y = awkward(kind)
    model = ERMTestBoundClassifier(random_state=0).fit(X, y)
    inputs = torch.from_numpy(model.preprocessor_.transform(np.unique(training(model, X), axis=0)))
    features = model._fitted_.predictor.network.features(inputs.double())
    for kernel in kernels(model):
        scale = kernel.metric.sqrt()
        rows, centres = features[:, : scale.shape[1]] * scale, kernel.pull / (2 * scale)
        to_other_rows = np.sort(cdist(rows, rows))[:, 1]
        assert np.all(cdist(rows, centres).min(1) > 0.2 * to_other_rows)


@pytest.mark.slow
def test_the_onnx_file_holds_no_row(tmp_path):
    """Its inputs are used as they come, so a row's cells would be in it as they are."""
    X, y = ring(200, 8)
    model = SelfCertifiedMLPClassifier(preprocessor=None, random_state=0).fit(X, y)
    to_onnx(model, tmp_path / "model.onnx")
    graph = onnx.load(tmp_path / "model.onnx").graph
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer]
    ramps, kernel = model._fitted_.predictor.network.features, kernels(model)[-1]
    assert any(
        np.array_equal(array, side) for array in arrays for side in (kernel.pull, kernel.pull.T)
    )
    centres = ((kernel.pull / (2 * kernel.metric))[:, :8] - ramps.offset[:8]) / ramps.slope[:8]
    assert cdist(centres, training(model, X), "chebyshev").min() > 0.05
    ends = (torch.stack([ramps.low, ramps.high]) - ramps.offset) / ramps.slope
    gaps = np.abs(ends.numpy()[:, None] - training(model, X)[:, ramps.column]).min(1)
    assert np.mean(gaps < 1e-5) < 0.05  # a few fall on a cell by chance


def test_a_column_that_one_row_has_is_not_used():
    X, y = awkward("wide")
    X = np.c_[X, np.eye(len(y))]
    model = ERMTestBoundClassifier(random_state=0).fit(X, y)
    without = X * (np.arange(X.shape[1]) < 100)
    assert np.array_equal(model.predict_proba(X), model.predict_proba(without))


@pytest.mark.parametrize("preprocessor", ["auto", None])
def test_a_row_that_is_extreme_in_every_column_leaves_no_trace_in_the_statistics(preprocessor):
    X, y = ring(100, 8)
    model = ERMTestBoundClassifier(preprocessor=preprocessor, random_state=0)
    outlier = training(model.fit(X, y), np.arange(100))[0]
    found = []
    for values in np.linspace(4, 5, 8), np.linspace(5, 4, 8):
        X[outlier] = values
        fitted = model.fit(X, y)._fitted_
        ramps = fitted.predictor.network.features
        found.append(np.r_[fitted.profile.high, ramps.slope[:8], ramps.offset[:8]])
    assert np.array_equal(*found)


def test_no_embedding_is_stored_even_for_a_class_with_one_row():
    rng = np.random.default_rng(0)
    y = np.r_[rng.integers(3, size=100), 3:13, np.repeat([13, 14], 6)]
    X = normalize(rng.normal(size=(15, 128))[y] + 1.5 * rng.normal(size=(len(y), 128)))
    X[-12:] = np.repeat(X[[-12, -1]], 6, axis=0)
    model = ERMTestBoundClassifier(random_state=0).fit(X, y)
    rows = model.preprocessor_.transform(training(model, X))
    cosines = normalize(stored_vectors(model, 128)) @ normalize(rows - rows.mean(0)).T
    assert 0.7 < cosines.max() < 0.9


def test_weights_do_not_tell_which_rare_words_share_a_row():
    y = np.arange(100) % 2
    X = sparse.hstack([sparse.random(100, 300, 0.03, random_state=0), sparse.eye(100)], "csr")
    model = ERMTestBoundClassifier(random_state=0).fit(X + sparse.eye(2, 400).tocsr()[y], y)
    weights = model._fitted_.predictor.network.members[-1].weight[300:]
    assert len(weights.unique(dim=0)) == 3  # for each class, and for the certification rows


@pytest.mark.slow
def test_no_tree_has_a_leaf_for_one_row():
    X = np.random.default_rng(0).integers(2, size=(300, 8))
    model = CertifiedClassifier(random_state=0).fit(X, X[:, :3].sum(1) % 2)
    (forest,) = (one for one in model.estimator_.trees_ if isinstance(one, ExtraTreesClassifier))
    assert min(tree.tree_.n_node_samples.min() for tree in forest) > 1


def notes(n_rows=120):
    """Each has a name, and a pair of common words that no other has. Some are sent twice."""
    words = ["red", "green", "blue", "old", "new", "big", "small", "cold", "hot", "wet", "dry"]
    names = [f"zq{a}{b}" for a in "abcdefghijk" for b in "abcdefghijk"]
    pairs = [f"{a} {b}" for a in words for b in words]
    texts = [f"{name} wants a {pair} card" for name, pair in zip(names, pairs, strict=True)]
    texts = texts[: n_rows - 40] + texts[:20] + [text.upper() for text in texts[20:40]]
    return texts, names, pairs


@pytest.mark.parametrize("in_a_table", [False, True])
def test_no_word_or_pair_of_words_that_one_text_has_is_stored(in_a_table):
    texts, names, pairs = notes()
    X = pd.DataFrame({"note": texts, "n": np.arange(120) % 7}) if in_a_table else texts
    model = ERMTestBoundClassifier(random_state=0).fit(X, ["red" in text for text in texts])
    stored = pickle.dumps(model).lower()
    assert b"wants a" in stored
    assert [term for term in names + pairs if term.encode() in stored] == []


@pytest.mark.parametrize("text", ["auto", "dense"])
def test_texts_that_share_no_word_can_still_be_encoded(text):
    vectors = TableEncoder(text).fit_transform(["abc", "xyz"])
    assert abs(vectors).sum() == 0


def test_no_identifier_or_parsed_cell_is_stored():
    X = pd.DataFrame({"id": [f"Person{i}x" for i in range(60)]})
    X["pay"] = [f"{73_000 + 11 * i:,}.25" for i in np.random.default_rng(0).permutation(60)]
    stored = pickle.dumps(ERMTestBoundClassifier(random_state=0).fit(X, np.arange(60) % 2))
    assert b"Person" not in stored
    assert sum(cell.encode() in stored for cell in X.pay) == 1  # the median


def test_a_samplers_copies_do_not_make_names_into_levels():
    rare, names = np.arange(300) % 10 == 0, [f"person{i}x" for i in range(300)]
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=300), "name": names})
    model = CertifiedClassifier(LogisticRegression(), random_state=0)
    both = RandomOverSampler(sampling_strategy=0.5), RandomUnderSampler()
    for fitted in (
        with_sampler(RandomOverSampler(), model).fit(table, rare)[-1],
        clone(model).set_params(preprocessor=RandomOverSampler()).fit(table, rare),
        with_sampler(*both, clone(model)).fit(table, rare)[-1],
    ):
        stored = pickle.dumps(fitted)
        assert not any(name.encode() in stored for name in names)


def test_no_centre_is_one_patients_mean():
    rng = np.random.default_rng(0)
    people, patient = rng.normal(size=(60, 30)), np.repeat(np.arange(60), 8)
    X = people[patient] + 0.3 * rng.normal(size=(480, 30))
    y = (np.square(people[:, :3]).sum(axis=1) > 2.4)[patient]
    model = ERMTestBoundClassifier(preprocessor=None, random_state=0).fit(X, y, groups=patient)
    network = model._fitted_.predictor.network
    features = network.features(torch.as_tensor(X)).numpy()[:, :30]
    means = features.reshape(60, 8, 30).mean(axis=1)
    for units in kernels(model):
        centres = (units.pull / units.metric).numpy()[:, :30]
        assert np.nanmax(1 - cdist(means, centres, "correlation")) < 0.95


@pytest.mark.parametrize("estimator", [LogisticRegression(), LGBMClassifier(verbose=-1)])
def test_a_column_of_group_names_leaves_none_in_the_model(estimator):
    rng, names = np.random.default_rng(0), [f"person{i // 6}x" for i in range(360)]
    table = pd.DataFrame({"x": rng.normal(size=360), "name": names, "ward": ["A&E", "ICU"] * 180})
    model = CertifiedClassifier(estimator, random_state=0).fit(table, table["x"] > 0, names)
    stored = pickle.dumps(model)
    assert b"ICU" in stored
    assert not any(name.encode() in stored for name in names)


@pytest.mark.parametrize(
    "steps",
    [[RandomUnderSampler()], [TableEncoder()], [RandomOverSampler(), TableEncoder()]],
    ids=["sampler", "encoder", "both"],
)
@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.exhaustive("True-(encoder|both)")
def test_no_step_ahead_makes_a_groups_name_into_a_level(steps, inside):
    rng, groups = np.random.default_rng(0), np.arange(600) // 10
    X = pd.DataFrame({"name": [f"patient {g}" for g in groups], "dose": rng.normal(size=600)})
    y, steps = X.dose + rng.normal(size=600) > 1, clone(steps)
    model = CertifiedClassifier(LogisticRegression(), random_state=0)
    if inside:
        model.set_params(preprocessor=with_sampler(*steps)).fit(X, y, groups=groups)
    else:
        model = with_sampler(*steps, model).fit(X, y, certifiedclassifier__groups=groups)
    assert b"patient" not in pickle.dumps(model) and model.score(X, y) > 0.65
