"""A fit does not depend on the state that it is called in, and leaves none behind."""

import contextlib
import gc
import io
import pickle
import signal

import numpy as np
import pytest
import sklearn
import torch
from sklearn.model_selection import cross_validate
from skorch.callbacks import Callback
from support import assert_same_fit, blobs, every_kind, small

from pacbayes_sklearn import SelfCertifiedClassifier, SelfCertifiedMLPClassifier

X, y = blobs()
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@contextlib.contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@every_kind
@pytest.mark.parametrize(
    "context",
    [
        torch.no_grad,
        torch.inference_mode,
        float64_by_default,
        lambda: torch.autocast("cpu"),
        lambda: sklearn.config_context(transform_output="pandas", enable_metadata_routing=True),
    ],
)
def test_callers_context(kind, context):
    plain = small(kind).fit(X, y)
    with context():
        model = small(kind).fit(X, y)
        assert_same_fit(plain, model, X)
    assert np.array_equal(plain.predict(X), model.predict(X))


def test_threads_and_workers_do_not_change_the_result():
    X, y = blobs(600, 300)
    model = SelfCertifiedMLPClassifier(prior_max_iter=5, random_state=0)
    torch.set_num_threads(2)
    try:
        serial, parallel = (
            cross_validate(model, X, y, cv=2, n_jobs=n_jobs, return_estimator=True)["estimator"]
            for n_jobs in (1, 2)
        )
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert [m.certificate_ for m in serial] == [m.certificate_ for m in parallel]


def test_a_real_interrupt_stops_the_fit():
    class Interrupt(Callback):
        def on_batch_end(self, net, **kwargs):
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            small("draw", callbacks=[Interrupt()]).fit(X, y)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_hundred_fits_keep_nothing():
    def alive():
        gc.collect()
        objects = gc.get_objects()
        return len(objects), sum(issubclass(type(item), torch.Tensor) for item in objects)

    model = small("draw", prior_max_iter=1, max_iter=1)
    model.fit(X, y).fit(X, y)
    objects, tensors = alive()
    for _ in range(100):
        model.fit(X, y)
    after = alive()
    assert after[1] <= tensors and after[0] < objects + 500


def test_a_pickle_holds_no_rows():
    small_fit, large_fit = (small("draw").fit(*blobs(n, 50)) for n in (200, 5200))
    assert len(pickle.dumps(large_fit)) - len(pickle.dumps(small_fit)) < 5000 * 24


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_without_cuda():
    with pytest.raises(ValueError, match="finds 0 CUDA devices"):
        small("draw", device="cuda").fit(X, y)
    model = small("draw").fit(X, y)
    labels = model.predict(X)
    assert np.array_equal(model.set_params(device="cuda").predict(X), labels)  # as if from a GPU


def tensors_in(model):
    found = []

    class Finder(pickle.Pickler):
        def reducer_override(self, item):
            found.extend([item] if isinstance(item, torch.Tensor) else [])
            return NotImplemented

    Finder(io.BytesIO()).dump(model)
    return found


@needs_gpu
@pytest.mark.parametrize("kind", ["erm", "draw", "stochastic", "recursive", "laplace", "module"])
def test_on_a_gpu(kind):
    if kind == "module":
        layers = torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 2)
        model = SelfCertifiedClassifier(torch.nn.Sequential(*layers), random_state=0)
    elif kind == "laplace":
        model = small("stochastic", weight_distribution="laplace", n_mc_draws=200)
    else:
        model = small(kind)
    state = torch.cuda.get_rng_state()
    labels = model.fit(X, y).predict(X)
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert model.certificate_.record["device"] == "cuda" and model.certificate_.verify()
    assert {tensor.device.type for tensor in tensors_in(model)} == {"cpu"}
    assert np.mean(labels == y) > 0.8
    assert np.array_equal(model.set_params(device="cpu").predict(X), labels)
