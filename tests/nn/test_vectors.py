"""The default network on word counts and on embeddings."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize
from support import SHARED, needs_shared

from pacbayes_sklearn import CertifiedClassifier, ERMTestBoundClassifier, SelfCertifiedMLPClassifier
from pacbayes_sklearn._nn.blend import members
from pacbayes_sklearn._nn.blend.sample import FoldedLabels

pytestmark = pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")


def word_counts(n_rows, n_classes, seed=0):
    """Each row has ten words out of 1,500, of which three come from its class's own twenty."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    own, others = rng.integers(20, size=(n_rows, 3)), rng.integers(1500, size=(n_rows, 7))
    words = np.c_[20 * y[:, None] + own, others].ravel()
    entries = np.ones(len(words)), (np.arange(len(words)) // 10, words)
    return sparse.csr_matrix(entries, shape=(n_rows, 1500)), y


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "vectoriser", "model"),
    [
        ("banking77", TfidfVectorizer, CertifiedClassifier()),
        ("sst2", CountVectorizer, SelfCertifiedMLPClassifier()),
    ],
)
def test_real_text_is_learnt_at_least_as_well_as_by_logistic_regression(name, vectoriser, model):
    table = pd.read_csv(SHARED / f"data/{name}.csv.gz", nrows=4000)
    X, y = table[["text"]], table.label
    settings = {"preprocessor": make_column_transformer((vectoriser(), "text")), "random_state": 0}
    ours, peer = (
        clone(one).set_params(**settings).fit(X[:600], y[:600]).score(X[600:], y[600:])
        for one in (model, CertifiedClassifier(LogisticRegression(C=10)))
    )
    assert ours >= peer > 0.5


@pytest.mark.slow
def test_a_single_network_learns_from_short_sparse_rows():
    (X, y), (new, labels) = word_counts(400, 5), word_counts(500, 5, seed=1)
    model = ERMTestBoundClassifier(effort="fast", preprocessor=None, random_state=0)
    assert model.fit(normalize(X), y).score(normalize(new), labels) > 0.9


def test_words_ignore_the_bound_rows_and_score_dense_rows_alike():
    X, y = word_counts(400, 3)
    model = ERMTestBoundClassifier(random_state=0).fit(X, y)
    assert model.score(*word_counts(500, 3, seed=1)) > 0.9
    expected = model.predict_proba(X)
    assert model.predict_proba(X.toarray()) == pytest.approx(expected, abs=1e-6)
    rows, changed = model.certification_indices_, X.toarray()
    changed[rows], y[rows] = 7 * word_counts(len(rows), 3, seed=2)[0].toarray(), 0
    again = pickle.loads(pickle.dumps(clone(model).fit(sparse.csr_matrix(changed), y)))
    assert np.array_equal(again.predict_proba(X), expected)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_words_and_an_interaction_of_unscaled_columns_both_count():
    """The words tell the class's parity, and two amounts together tell the rest."""

    def table(n_rows, seed):
        words, parity = word_counts(n_rows, 2, seed)
        amounts = np.random.default_rng(seed + 9).normal(size=(n_rows, 2))
        y = parity + 2 * (amounts.prod(axis=1) > 0)
        return sparse.hstack([words, 1000 * amounts + 5000], format="csr"), y

    model = CertifiedClassifier(preprocessor=None, random_state=0).fit(*table(700, 0))
    assert model.estimator_.trees_
    assert model.score(*table(500, 1)) > 0.8


@pytest.mark.parametrize("grouped", [False, True])
def test_cosines_for_unseen_rows_equal_those_with_the_other_rows_means(grouped):
    X, y = normalize(np.random.default_rng(0).normal(size=(24, 5))), np.arange(24) % 3
    folds, directions = np.arange(24) % 4, torch.tensor(X, dtype=torch.float32)
    rows = FoldedLabels(torch.tensor(y), torch.tensor(folds), 3, 4, grouped)
    cosines = members._unseen_cosines(rows, directions, rows.targets.T @ directions)
    for i in range(24):
        seen = folds != folds[i] if grouped else np.arange(24) != i
        means = NearestCentroid().fit(X[seen], y[seen]).centroids_
        assert np.allclose(cosines[i], cosine_similarity(X[[i]], means)[0], atol=1e-5)


@pytest.mark.slow
def test_few_embeddings_of_many_classes_do_about_as_well_as_their_nearest_mean():
    """That rule is the best one here, where each class is a round cloud."""
    rng = np.random.default_rng(0)
    y = rng.integers(60, size=1300)
    X = normalize(rng.normal(size=(60, 128))[y] + 1.5 * rng.normal(size=(1300, 128)))
    model = ERMTestBoundClassifier(random_state=0).fit(X[:300], y[:300])
    seen = np.setdiff1d(np.arange(300), model.certification_indices_)
    peer = NearestCentroid().fit(X[seen], y[seen]).score(X[300:], y[300:])
    assert model.score(X[300:], y[300:]) > peer - 0.01 > 0.6
