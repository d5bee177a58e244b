"""Choosing a device, and fitting on a GPU: a pretend one everywhere, a real one if there is one."""

import contextlib
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ClassVar
from unittest import mock

import numpy as np
import pytest
import torch
from pretend_gpu import is_on_gpu, pretend_gpu
from scipy import sparse
from sklearn.base import clone
from skorch.callbacks import EpochScoring
from support import assert_same_fit, blobs, small
from torch import nn

from examples import check_gpu
from pacbayes_sklearn import (
    ERMTestBoundClassifier,
    SelfCertifiedClassifier,
    SelfCertifiedMLPClassifier,
)
from pacbayes_sklearn._fit.protocol import Schema
from pacbayes_sklearn._nn import replay
from pacbayes_sklearn._nn.train import adapter, runtime
from pacbayes_sklearn.preprocessing import PretrainedEncoder

X, y = blobs(120)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
either_gpu = pytest.mark.parametrize(
    "gpu", [pretend_gpu, pytest.param(contextlib.nullcontext, marks=needs_gpu)]
)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.last = nn.GRU(2, 6, batch_first=True), nn.Linear(6, 2)

    def forward(self, x):
        return self.last(self.memory(x.view(-1, 2, 2))[1][0])


def convolutional():
    layers = nn.Conv1d(1, 4, 2), nn.BatchNorm1d(4), nn.Dropout(0.1), nn.Flatten(), nn.Linear(12, 2)
    network = nn.Sequential(nn.Unflatten(1, (1, 4)), *layers)
    network.cuda_graph = True
    return network


def with_a_frozen_body():
    return nn.Sequential(nn.Linear(4, 16).requires_grad_(False), nn.Linear(16, 2))


def own(module):
    quick = {"prior_max_iter": 8, "prior_learning_rate_init": 0.1, "n_mc_draws": 20}
    return SelfCertifiedClassifier(module, predictor="stochastic", random_state=0, **quick)


MODELS = {
    "blend": lambda: SelfCertifiedMLPClassifier(class_weight="balanced", random_state=0),
    "blend, groups": lambda: ERMTestBoundClassifier(random_state=0),
    "sparse": lambda: small("erm", callbacks=[EpochScoring("accuracy", on_train=True)]),
    "draw": lambda: small("draw", prior_scale=0.02, kl_weight=0.1, class_weight="balanced"),
    "stochastic": lambda: small("stochastic"),
    "laplace": lambda: small("stochastic", weight_distribution="laplace", n_mc_draws=50),
    "recursive": lambda: small("recursive", learning_rate_init=0.1, batch_size=60, max_iter=8),
    "convolutional": lambda: own(convolutional),
    "recurrent": lambda: own(Recurrent),
    "frozen body": lambda: own(with_a_frozen_body).set_params(classes=[1, 0]),
}


def tensors_in(model):
    found = []

    class Finder(pickle.Pickler):
        def reducer_override(self, item):
            found.extend([item] if isinstance(item, torch.Tensor) else [])
            return NotImplemented

    Finder(io.BytesIO()).dump(model)
    return found


def fit(name, device="cuda"):
    rows = sparse.csr_array(X) if name == "sparse" else X
    groups = np.arange(len(y)) // 2 if "groups" in name else None
    return MODELS[name]().set_params(device=device).fit(rows, y, groups)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@either_gpu
@pytest.mark.exhaustive("pretend_gpu-(blend,|recur|conv|laplace)")
def test_on_a_gpu(gpu, name):
    with gpu():
        model = fit(name)
        probabilities = model.predict_proba(X)
        labels = model.set_params(device="cuda:7").predict(X)  # as if from a larger machine
    assert model.certificate_.record["device"] == "cuda" and model.certificate_.verify()
    assert not any(tensor.is_cuda or is_on_gpu(tensor) for tensor in tensors_in(model))
    assert np.mean(labels == y) > 0.7
    assert model.set_params(device="cpu").predict_proba(X) == pytest.approx(probabilities, abs=1e-5)


def test_the_pretend_gpu_notices_a_tensor_left_behind():
    with pretend_gpu(), pytest.raises(AssertionError, match="mixes devices"):
        nn.Linear(2, 2).to(torch.device("cuda"))(torch.ones(1, 2))


@needs_gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_seed_repeats_on_a_gpu(name):
    state = torch.cuda.get_rng_state()
    assert fit(name).certificate_ == fit(name).certificate_
    assert torch.equal(torch.cuda.get_rng_state(), state)


@needs_gpu
@pytest.mark.parametrize("name", ["blend", "stochastic", "recursive", "convolutional"])
def test_real_graphs_train_as_plain_steps_do(name, monkeypatch, caplog):
    capture = mock.create_autospec(replay.CudaGraphs.capture, side_effect=replay.CudaGraphs.capture)
    monkeypatch.setattr(replay.CudaGraphs, "capture", capture)
    with caplog.at_level("INFO", "pacbayes_sklearn"):
        replayed = fit(name)
    monkeypatch.setattr(replay, "graphs_on", lambda device: None)
    assert capture.called and not caplog.text
    assert replayed.predict_proba(X) == pytest.approx(fit(name).predict_proba(X), abs=0.02)


@needs_gpu
def test_a_capture_that_cuda_aborts_leaves_the_gpu_usable():
    total = torch.zeros((), device="cuda")

    def step():
        torch.cuda.current_stream().synchronize()
        return (total.add_(1),)

    with replay.repeating(step, lambda: [total], replay.graphs_on(total.device)) as run:
        assert [float(run(1)[0]) for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    torch.cuda.empty_cache()
    assert fit("convolutional").certificate_.verify()


@needs_gpu
def test_fits_in_threads_share_a_gpu():
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(fit, ["stochastic", "recursive"] * 3))
    assert models[0].certificate_ == models[4].certificate_ == fit("stochastic").certificate_


@pytest.mark.parametrize("name", ["convolutional", "stochastic"])
def test_torchs_default_device_plays_no_part(name):
    plain = fit(name, "cpu")
    torch.set_default_device("meta")
    try:
        model = fit(name, "cpu")
        assert_same_fit(model, plain, X)
        assert np.array_equal(*(m.sample_predictions(X, 2, 0) for m in (model, plain)))
        assert np.array_equal(model.predict_mean(X), plain.predict_mean(X))
        assert model.posterior_.keys() == plain.posterior_.keys()
    finally:
        torch.set_default_device(None)


@pytest.mark.parametrize(
    ("model", "n_rows", "width", "expected"),
    [
        (SelfCertifiedMLPClassifier(), 4601, 57, "cpu"),
        (SelfCertifiedMLPClassifier(), 10**6, 50, "cuda"),
        (SelfCertifiedMLPClassifier(callbacks=[EpochScoring("f1")]), 10**5, 50, "cpu"),
        (ERMTestBoundClassifier((4000, 4000)), 500, 10, "cuda"),
        (SelfCertifiedClassifier(convolutional), 10**5, 4, "cpu"),
        (SelfCertifiedClassifier(nn.Conv2d(3, 64, 7)), 500, 3 * 224 * 224, "cuda"),
    ],
)
def test_auto_fits_on_a_gpu_only_if_the_work_repays_it(model, n_rows, width, expected):
    schema = Schema(n_rows, n_rows, np.arange(2), None, True, width)
    with pretend_gpu():
        assert clone(model)._parts(schema)[0].device.type == expected


@pytest.mark.parametrize(
    ("started", "work", "expected"),
    [(False, 1e9, "cpu"), (False, 1e12, "cuda"), (True, 1e4, "cpu"), (True, 1e9, "cuda")],
)
def test_auto_predicts_on_a_gpu_only_if_the_work_repays_it(started, work, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: started)
    with pretend_gpu():
        assert runtime.device_for_prediction("auto", lambda: work).type == expected
        assert runtime.device_for_prediction("cuda:1", lambda: work) == torch.device("cuda")


class WithAPlainTensor(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.offset = torch.ones(4)  # which `to` does not move

    def forward(self, x):
        return super().forward(x + self.offset)


@either_gpu
@pytest.mark.parametrize("predictor", ["draw", "stochastic"])
def test_auto_falls_back_to_the_cpu(gpu, predictor, monkeypatch):
    model = own(WithAPlainTensor).set_params(predictor=predictor)
    on_cpu = clone(model).set_params(device="cpu").fit(X, y)
    module = WithAPlainTensor()
    vectors = PretrainedEncoder(module, device="cpu").transform(X)
    for name in "_FIT_STEP_BY_STEP", "_PREDICT_COLD", "_PREDICT_WARM":
        monkeypatch.setattr(runtime, name, 0)
    with gpu():
        assert_same_fit(model.fit(X, y), on_cpu, X)
        assert np.array_equal(PretrainedEncoder(module).transform(X), vectors)
        assert own(convolutional).fit(X, y).certificate_.record["device"] == "cuda"
    assert model.certificate_.record["device"] == "cpu"


@either_gpu
def test_a_module_that_came_on_a_gpu_is_stored_on_the_cpu(gpu):
    with gpu():
        module = WithAPlainTensor().to(torch.device("cuda"))
        module.offset = module.offset.to(torch.device("cuda"))
        model = own(module).set_params(preprocessor=None, device="cpu").fit(X, y)
        encoded = small("erm", preprocessor=PretrainedEncoder(module, device="cpu")).fit(X, y)
        for stored in model, encoded, clone(model):
            assert {tensor.device.type for tensor in tensors_in(stored)} == {"cpu"}
        assert model.module is module and module.weight.device.type == "cuda"
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


class Attention(nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.words, self.last, self.fused = nn.Embedding(5000, 8), nn.Linear(8, 2), fused
        self.layer = nn.TransformerEncoderLayer(8, 4, 8, batch_first=True)

    def forward(self, x):
        x = self.words(x)
        if not self.fused:
            return self.last(self.layer(x)[:, 0])
        heads = x.unflatten(2, (4, 2)).transpose(1, 2)
        mixed = nn.functional.scaled_dot_product_attention(heads, key=heads, value=heads)
        return self.last(mixed[:, :, 0].flatten(1))


@pytest.mark.parametrize("fused", [False, True])
def test_chunks_follow_the_attention_matrix(fused):
    scorer = adapter.adapt(Attention(fused), (512,), None, [0, 1])
    matrix = 4 * 512 * 512
    assert scorer.numbers_per_row == matrix
    assert 1 < runtime.rows_per_chunk(scorer, 512, torch.device("cuda")) < 2**28 / (8 * matrix) + 1


class Hungry(nn.Linear):
    """It makes 2²² numbers for each row, as a view that takes no memory."""

    batches: ClassVar[list[int]] = []

    def forward(self, x):
        self.batches.append(len(x))
        return super().forward(x[:, :, None].expand(-1, -1, 2**20)[:, :, 0])


@pytest.mark.parametrize("bound", ["binomial", "catoni"])
@pytest.mark.exhaustive
def test_no_step_of_a_fit_takes_more_rows_than_fit_in_memory(bound):
    Hungry.batches.clear()
    model = own(partial(Hungry, 4, 2)).set_params(predictor="draw", prior="pretrained", bound=bound)
    model.set_params(learning_rate_init=0.1).fit(X, y)
    assert model.history_[-1]["share_kept"] < 1 and max(Hungry.batches) <= 2**26 // 2**22


class ShortOfMemory(nn.Linear):
    def forward(self, x):
        if len(x) > 20 and x.dtype == torch.float64:
            raise torch.OutOfMemoryError
        return super().forward(x)


@pytest.mark.parametrize("predictor", ["draw", "stochastic"])
def test_chunks_are_halved_when_memory_runs_out(predictor):
    short, ample = (
        own(partial(kind, 4, 2)).set_params(predictor=predictor, n_mc_draws=2).fit(X, y)
        for kind in (ShortOfMemory, nn.Linear)
    )
    assert short.predict_proba(X) == pytest.approx(ample.predict_proba(X))


@pytest.mark.parametrize("name", ["draw", "convolutional"])
def test_adam_on_the_cpu_does_not_start_cuda(name, monkeypatch):
    stream = mock.Mock(side_effect=RuntimeError("this starts CUDA"))
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", stream)
    assert fit(name, "cpu").certificate_.verify() and not stream.called


@pytest.mark.parametrize("products", ["highest", "high", "medium"])
def test_both_interfaces_to_precision_agree(products, monkeypatch):
    backends = torch.backends
    switches = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul

    def settings():
        older = backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32
        return *older, torch.get_float32_matmul_precision(), [s.fp32_precision for s in switches]

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    at_first = settings()
    torch.set_float32_matmul_precision(products)
    try:
        before = settings()
        with runtime.full_precision_for(torch.float32):
            with backends.cudnn.flags(enabled=False), runtime.full_precision_for(torch.float32):
                pass
            *older, newer = settings()
            assert older == [False, False, "highest"] and set(newer) <= {"none", "ieee"}
        assert settings() == before
    finally:
        torch.set_float32_matmul_precision("highest")
        for switch, value in zip(switches[2:], at_first[-1][2:], strict=True):
            switch.fp32_precision = value


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
def test_the_command_that_checks_a_gpu_runs_on_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["check_gpu", "--device", "cpu", "--quick"])
    monkeypatch.setattr(check_gpu, "device_tests_pass", lambda quick: False)  # they are this file
    with pytest.raises(SystemExit, match="FAILED"):
        check_gpu.main()
    output = capsys.readouterr().out
    assert "apart: ok" in output and "| a dense image network |" in output


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_without_cuda():
    with pytest.raises(ValueError, match="finds 0 CUDA devices"):
        fit("draw")
    model = fit("draw", "auto")
    labels = model.predict(X)
    assert np.array_equal(model.set_params(device="cuda").predict(X), labels)  # as if from a GPU
