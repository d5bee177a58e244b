"""A fit does not depend on the state that it is called in, and leaves none behind."""

import gc
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import numpy as np
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.model_selection import cross_validate
from skorch.callbacks import Callback, EpochTimer
from support import assert_same_fit, blobs, every_kind, float64_by_default, small

from pacbayes_sklearn import SelfCertifiedMLPClassifier

X, y = blobs()


@pytest.mark.slow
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
@pytest.mark.exhaustive("recursive", "stochastic")
def test_callers_context(kind, context):
    plain = small(kind).fit(X, y)
    with context():
        model = small(kind).fit(X, y)
        assert_same_fit(plain, model, X)
    assert np.array_equal(plain.predict(X), model.predict(X))


@pytest.mark.slow
@pytest.mark.exhaustive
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


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_fits_in_threads_leave_other_threads_their_cores():
    seen = []

    class Look(Callback):
        def on_train_begin(self, net, **kwargs):
            seen.append((torch.get_num_threads(), in_a_new_thread(torch.get_num_threads)))

    torch.set_num_threads(2)
    try:
        small("erm", max_iter=1, callbacks=[Look()]).fit(X, y)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda n: small("erm", max_iter=n).fit(X, y), [2, 6, 12]))
        assert seen == [(1, 2)] and in_a_new_thread(torch.get_num_threads) == 2
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("switch", "value"),
    [("", "tf32"), ("cuda.matmul", "tf32"), ("mkldnn.matmul", "bf16"), ("cudnn.conv", "ieee")],
)
def test_precision_switches(switch, value):
    switch, during = attrgetter(switch)(torch.backends) if switch else torch.backends, []

    class Look(Callback):
        def on_train_begin(self, net, **kwargs):
            during.append(torch.backends.mkldnn.matmul.fp32_precision)

    def settings():
        return torch.backends.mkldnn.matmul.fp32_precision, switch.fp32_precision

    model, rows = small("draw", callbacks=[Look()]), np.tile(X, (2, 1))
    plain, before = clone(model).fit(X, y), settings()
    switch.fp32_precision = value
    try:
        chosen = settings()
        assert_same_fit(plain, model.fit(X, y), X)
        assert np.array_equal(model.predict(rows), plain.predict_proba(rows).argmax(1))
        assert settings() == chosen and set(during) <= {"none", "ieee"}
    finally:
        switch.fp32_precision = before[1]
    assert settings() == before


def test_callbacks_are_copied():
    class Logger(Callback):
        lock = None

        def on_epoch_end(self, net, **kwargs):
            self.net = net

    timer, logger = EpochTimer(), Logger()
    logger.lock = threading.Lock()  # which cannot be copied
    before = pickle.dumps(timer)
    model = small("draw", callbacks=[("mine", timer), logger]).fit(X, y)
    assert pickle.dumps(timer) == before and vars(logger).keys() == {"lock"}
    assert model.callbacks[0][1] is timer
    with pytest.raises(TypeError, match=r"skorch callbacks.*got 1"):
        small("draw", callbacks=[1]).fit(X, y)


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


@pytest.mark.slow
@pytest.mark.exhaustive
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
