"""A wide sparse table costs what its entries do."""

import pickle

import numpy as np
import pytest
import skops.io as sio
from scipy import sparse
from sklearn.base import clone
from support import small
from torch import nn

from pacbayes_sklearn import SelfCertifiedClassifier, to_onnx
from pacbayes_sklearn._data.preprocessing import ColumnMerge


def documents(n_rows, width, seed=0):
    """Each has ten words at random, and one of the last two, which tells its class."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n_rows)
    words = np.c_[rng.integers(width - 2, size=(n_rows, 10)), width - 1 - y]
    places = np.repeat(np.arange(n_rows), 11), words.ravel()
    return sparse.csr_matrix((rng.uniform(1, 2, words.size), places), (n_rows, width)), y


def test_columns_of_a_single_row_are_dropped_and_the_others_kept():
    (seen, _), (new, _) = documents(300, 5000), documents(50, 5000, seed=1)
    merge, recurring = ColumnMerge.learn(seen), np.flatnonzero(seen.getnnz(axis=0) > 1)
    assert merge.columns.tolist() == recurring.tolist() and merge.width < 1000
    assert np.allclose(merge(new).toarray(), new[:, recurring].toarray())


def test_what_is_left_alone():
    rows = documents(50, 5000)[0]
    for table in rows.toarray(), rows[:, :4000], rows * 0, rows[:0]:
        assert ColumnMerge.learn(table) is None
    model = SelfCertifiedClassifier(nn.Linear(5000, 2), prior_max_iter=1, max_iter=1)
    assert model.fit(*documents(50, 5000)).posterior_["weight"].mean.shape == (2, 5000)


@pytest.mark.parametrize("prior", ["learned", "random"])
def test_the_network_does_not_grow_with_the_width(prior):
    (X, y), (new, truth) = documents(200, 100_000), documents(100, 100_000, seed=1)
    model = pickle.loads(pickle.dumps(small("draw", prior=prior, batch_size=50).fit(X, y)))
    assert sum(layer.mean.size for layer in model.posterior_.values()) < 40_000
    assert model.certify(X, y) == model.certificate_
    assert model.predict_proba(new[:3].toarray()) == pytest.approx(model.predict_proba(new)[:3])
    assert prior == "random" or model.score(new, truth) > 0.9


def test_skops_stores_it_and_onnx_refuses_it(tmp_path):
    X, y = documents(100, 5000)
    model = small("erm", max_iter=2).fit(X, y)
    stored = sio.dumps(model)
    loaded = sio.loads(stored, trusted=sio.get_untrusted_types(data=stored))
    assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match="thousands of sparse columns"):
        to_onnx(model, tmp_path / "model.onnx")


def test_bound_rows_choose_no_columns():
    X, y = documents(100, 5000)
    a, changed = small("erm", max_iter=2).fit(X, y), X.tolil()
    changed[a.certification_indices_] = documents(100, 5000, seed=1)[0][a.certification_indices_]
    assert np.array_equal(a.predict_proba(X), clone(a).fit(changed, y).predict_proba(X))
