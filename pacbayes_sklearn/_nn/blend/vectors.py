"""Members that compare whole rows, for columns that mean little alone: words and embeddings."""

from __future__ import annotations

import threading
import warnings

import numpy as np
import torch
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from torch import Tensor
from torch.nn import functional as F

from ..._data.split import Indices
from ..._fit.protocol import TrainingRows
from ...bounds._numerics import Floats
from .joining import learn_weights
from .network import Embedding, Words, word_vectors
from .radial import blurred, doubtful_rows, fit_kernel
from .sample import FoldedLabels, Member

_CAP = 30  # times the median entry
_RARITY_POWER = 0.75
_LIBLINEAR = threading.Lock()  # it shuffles rows with one generator for the whole process


def _linear_models(vectors: sparse.csr_matrix, labels: Indices, n_classes: int) -> Floats:
    """A support vector machine, class means and naive Bayes, each as weights above a bias row."""
    machine, means, bayes = models = np.zeros((3, vectors.shape[1] + 1, n_classes))
    machine[-1] = -1
    if len(present := np.unique(labels)) > 1:
        with _LIBLINEAR, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svm = LinearSVC(dual=True, tol=0.1, random_state=0).fit(vectors, labels)
        signs = np.array([-1, 1]) if len(present) == 2 else 1  # two classes share one score
        machine[:, present] = np.vstack([svm.coef_.T, svm.intercept_]) * signs

    one_hot = sparse.eye_array(n_classes, format="csr")[labels]
    means[:-1] = normalize((vectors.T @ one_hot).toarray(), axis=0)

    counts = vectors.maximum(0)
    sums, total = (counts.T @ one_hot).toarray(), counts.sum() + 1e-9
    # Every word gets two made-up uses, so that no logarithm is of zero.
    logs = np.log(sums * total / (sums.sum(0) + 1e-3) + 2 * total / max(counts.nnz, 1))
    bayes[:-1] = (logs - logs.mean(1, keepdims=True)) * len(labels) / total
    return models


def _combine(rows: FoldedLabels, scores: Tensor, expected: list[float]) -> tuple[Floats, Tensor]:
    """A factor for each model's out-of-fold `scores`, and their sum under those factors."""
    gains = np.array([rows.gain(own) for own in scores])
    logits = scores.cpu().numpy() * gains[:, None, None]
    factors = gains * learn_weights(logits, rows.labels.cpu().numpy(), expected)[0]
    return factors, (scores.new_tensor(factors)[:, None, None] * scores).sum(0)


def fit_words(
    rows: FoldedLabels, every: TrainingRows, folds: Indices, sample: Indices, columns: Indices
) -> Member:
    """Three linear models of the sparse `columns`, as one. `rows` are ``every[sample]``."""
    inputs, labels = every.inputs, every.codes
    uses = inputs.indices[is_used := np.isin(inputs.indices, columns) & (inputs.data != 0)]
    counts = np.bincount(uses, minlength=inputs.shape[1])
    rarity = (1 + np.log((1 + len(every)) / (1 + counts))) ** _RARITY_POWER * (counts > 0)
    cap = _CAP * np.median(np.abs(inputs.data[is_used])) if len(uses) else 1.0
    vectors = word_vectors(inputs, cap, rarity)
    vectors.eliminate_zeros()
    vectors.indices, vectors.indptr = sparse.safely_cast_index_arrays(vectors)  # for liblinear

    scores = np.zeros((3, rows.n_rows, rows.n_classes))
    for fold in np.unique(folds[sample]):
        models = _linear_models(vectors[folds != fold], labels[folds != fold], rows.n_classes)
        is_held = folds[sample] == fold
        scores[:, is_held] = [vectors[sample[is_held]] @ own[:-1] + own[-1] for own in models]

    tensor = rows.targets.new_tensor
    factors, unseen = _combine(rows, tensor(scores), [0.5, 0.3, 0.3])
    model = np.einsum("m,mwc->wc", factors, _linear_models(vectors, labels, rows.n_classes))
    weight, bias = model[:-1], model[-1]
    # The weights of words that only one row has would show which of them are in the same row. So
    # each gets the mean of all such words in its class.
    lone = (vectors[:, counts == 1] != 0).T @ sparse.eye_array(rows.n_classes, format="csr")[labels]
    weight[counts == 1] = lone @ (lone.T @ weight[counts == 1] / np.c_[lone.sum(0).T].clip(min=1))
    module = Words(
        cap=tensor([cap]), rarity=tensor(rarity), weight=tensor(weight), bias=tensor(bias)
    )
    return Member(module, unseen, 1.0)


def _unseen_cosines(rows: FoldedLabels, directions: Tensor, sums: Tensor) -> Tensor:
    """Each row's cosine with each class's sum, without that row or, in groups, its fold."""
    if not rows.grouped:
        products, own = directions @ sums.T, rows.targets * directions.square().sum(1, keepdim=True)
        squares = sums.square().sum(1) - 2 * rows.targets * products + own
        return (products - own) / squares.clamp(min=1e-4).sqrt()
    cosines = torch.empty_like(rows.targets)
    for fold in range(rows.n_folds):
        out = rows.folds == fold
        cosines[out] = directions[out] @ F.normalize(rows.targets[~out].T @ directions[~out]).T
    return cosines


def fit_embedding(rows: FoldedLabels, vectors: Tensor, n_centres: int) -> Member:
    """The nearest class mean and a kernel, both by the cosine between centred `vectors`."""
    centre = vectors.mean(0)
    directions = F.normalize(vectors - centre)
    sums = rows.targets.T @ directions
    cosines = _unseen_cosines(rows, directions, sums)
    chosen = doubtful_rows(rows, rows.gain(cosines) * cosines, n_centres)
    kernel = fit_kernel(rows, directions, torch.ones_like(centre), chosen, 0.7)
    scores = torch.stack([cosines, kernel.unseen_scores])
    (by_means, by_kernel), unseen = _combine(rows, scores, [0.4, kernel.expected_weight])
    for name in ("weight", "bias"):
        kernel.module.get_buffer(name).mul_(by_kernel)
    # Only a single row, or copies of it, add up to a vector as long as their number.
    means = by_means * blurred(sums, sums.norm(dim=1) > 0.98 * rows.targets.sum(0))
    return Member(Embedding(centre, means, [kernel.module] if by_kernel else []), unseen, 1.0)
