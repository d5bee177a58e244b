"""Files that release c3834ba wrote still open and give what they gave. Never regenerate them.

These tests use public behaviour only, so they hold however the package is arranged inside.
"""

import json
import pickle
import runpy
import sys
import zipfile

import format_3
import numpy as np
import onnxruntime
import pytest
import skops.io
from format_3 import claim, feed, inputs
from support import ROOT

import pacbayes_sklearn as pb

quiet = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
    "ignore::pacbayes_sklearn.CertificateWarning",
    "ignore:.*older version of XGBoost",
)
pytestmark = [quiet, pytest.mark.slow]
FILES = zipfile.ZipFile(ROOT / "tests/stored/v3_files.zip")
RECORDED = json.loads(FILES.read("recorded.json"))
FIT, NEW = (format_3.read_table(FILES.read(f"{name}.csv")) for name in ("fit", "new"))
JSON_READERS = {
    "verdicts": pb.Verdict,
    "monitors": pb.CertificateMonitor,
    "tests": pb.SequentialTest,
}


def every(folder, suffixes=("pickle", "skops", "json")):
    paths = [p for p in FILES.namelist() if p.startswith(f"{folder}/") and p.endswith(suffixes)]
    assert paths
    return pytest.mark.parametrize("path", paths)


def recorded(path):
    folder, name = path.partition(".")[0].split("/")
    return RECORDED[folder][name]


def opened(path):
    data = FILES.read(path)
    if path.endswith(".pickle"):
        return pickle.loads(data)
    if path.endswith(".skops"):
        return skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
    if path.startswith("certificates/"):
        kind = pb.CertificateTable if "keys" in recorded(path) else pb.Certificate
        return kind.from_json(data.decode())
    return JSON_READERS[path.partition("/")[0]].from_json(data.decode())


def roughly(values):
    return {k: pytest.approx(v, rel=1e-6) if type(v) is float else v for k, v in values.items()}


def assert_claims(certificates, expected):
    assert [claim(one) for one in certificates] == [roughly(one) for one in expected]


def assert_outputs(found, expected):
    assert np.ravel(found).tolist() == pytest.approx(np.ravel(expected).tolist(), abs=1e-4)


@every("models")
@pytest.mark.exhaustive("(blend|module).*skops")
def test_models_predict_as_they_did(path):
    model, expected = opened(path), recorded(path)
    rows = inputs(NEW[:30], expected["form"])
    for stored in model, pickle.loads(pickle.dumps(model)):
        for method, outputs in expected["outputs"].items():
            assert_outputs(getattr(stored, method)(rows), outputs)
    assert type(model).__name__ in repr(model) and model.get_params()


@every("models")
@pytest.mark.exhaustive("skops")
def test_models_certify_as_they_did(path):
    model, expected = opened(path), recorded(path)
    certificate = pb.get_certificate(model)
    assert certificate.verify() and certificate.summary()
    if "pipeline" in path:  # its first step saw the certification rows, so the bound may be void
        assert certificate.leaked_steps and certificate.bound >= expected["claim"]["bound"] - 1e-9
    else:
        assert_claims([certificate], [expected["claim"]])
    if "claims" in expected:
        assert_claims(model.certificates_.values(), expected["claims"])
    if "classes" in expected:  # a later release may tighten these, but has the same rows to count
        for one, was in zip(model.certify_per_class().values(), expected["classes"], strict=True):
            assert one.verify() and one.n_samples == was["n_samples"]
            assert was["observed"] - 1e-9 <= one.bound <= was["bound"] + 1e-6

    for which, table in ("again", FIT[: expected["n_rows"]]), ("new", NEW):
        # The release weighted a group by its share of the rows that count for a recall.
        if which in expected and (which, path) != ("new", "models/threshold_groups.pickle"):
            X, y = inputs(table, expected["form"]), table[expected["y"]]
            groups = {"groups": table[expected["groups"]]} if expected["groups"] else {}
            if hasattr(model, "certify"):
                assert_claims([model.certify(X, y, **groups)], [expected[which]])
            else:
                assert_claims([pb.certify_classifier(model, X, y)], [expected[which]])


@pytest.mark.parametrize("suffix", ["pickle", "skops"])
def test_models_remember_the_rows_and_groups_of_their_fit(suffix):
    with pytest.raises(ValueError):
        opened(f"models/linear.{suffix}").certify(inputs(FIT[:99], "table"), FIT.label[:99])
    grouped = opened(f"models/linear_groups.{suffix}")
    with pytest.raises(ValueError, match="group"):
        grouped.certify(inputs(NEW[:300], "table"), NEW.label[:300], groups=FIT.ward)


@every("models", "onnx")
def test_onnx_files_predict_as_they_did(path):
    expected = recorded(path.replace("_with_verdict", ""))
    session = onnxruntime.InferenceSession(FILES.read(path))
    rows = NEW[:30].rename(columns={"a": "x0", "b": "x1", "c": "x2"}).join(NEW[["a", "b"]])
    columns = {
        one.name: rows[[one.name]].fillna("").to_numpy(object)
        if one.type == "tensor(string)"
        else rows[[one.name]].to_numpy(float)
        for one in session.get_inputs()
    }
    outputs = [values for name, values in expected["outputs"].items() if name != "predict_mean"]
    for found, values in zip(session.run(None, columns), outputs, strict=True):
        assert_outputs(found, values)


@every("models", "onnx")
def test_the_command_verifies_onnx_files(path, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["pacbayes_sklearn", "verify", FILES.extract(path, tmp_path)])
    with pytest.raises(SystemExit) as stop:
        runpy.run_module("pacbayes_sklearn", run_name="__main__")
    assert stop.value.code == 0


@every("certificates")
@pytest.mark.exhaustive("skops", "pickle")
def test_certificates(path):
    stored, expected = opened(path), recorded(path)
    if hasattr(stored, "balanced"):
        assert stored.balanced.verify() and stored.balanced.summary()
        assert_claims([stored.balanced], [expected["balanced"]])
    certificates = [*stored.values()] if "keys" in expected else [stored]
    assert_claims(certificates, expected["claims"])
    assert [len(one.caveats) for one in certificates] == expected["n_caveats"]
    assert stored.summary() and all(one.verify() for one in certificates)
    assert [pb.Certificate.from_json(one.to_json()) for one in certificates] == certificates
    if "keys" in expected:
        keys = [tuple(key) if isinstance(key, list) else key for key in expected["keys"]]
        assert [stored[key] for key in keys] == certificates
    if "keys" in expected and "balanced" not in expected:
        assert pb.CertificateTable.from_json(stored.to_json()) == stored
        assert len(stored.to_frame()) == len(certificates)


@every("verdicts")
@pytest.mark.exhaustive("skops")
def test_verdicts(path):
    stored, expected = opened(path), recorded(path)
    for verdict in stored, pb.Verdict.from_json(stored.to_json()):
        assert (verdict.outcome, verdict.purpose) == (expected["outcome"], expected["purpose"])
        assert len(verdict.caveats) == expected["n_caveats"]
        assert_claims(verdict.certificates, expected["claims"])
        assert verdict.verify() and verdict.summary() and verdict.purpose in verdict.to_html()


@every("requirements")
def test_requirements(path):
    columns = {argument: NEW[name] for argument, name in recorded(path)["columns"].items()}
    verdict = opened(path).check_predictions(NEW.label, NEW.answer, **columns)
    assert verdict.outcome == recorded(path)["outcome"]


def assert_goes_on_where_it_stopped(path, state):
    stored, expected = opened(path), recorded(path)
    for watcher in type(stored).from_json(stored.to_json()), stored:
        assert state(watcher) == roughly(expected["before"])
        watcher = feed(watcher, NEW[expected["n_rows"] :], expected["next_columns"])
        assert state(watcher) == roughly(expected["after"])
        assert watcher.summary()


@every("monitors")
def test_monitors(path):
    assert_goes_on_where_it_stopped(path, format_3.monitor_state)


@every("tests")
def test_tests_in_batches(path):
    assert_goes_on_where_it_stopped(path, format_3.batch_test_state)


@every("encoders")
def test_encoders(path):
    found = opened(path).transform(inputs(NEW[:3], recorded(path)["form"]))
    found = found.toarray() if hasattr(found, "toarray") else found
    assert_outputs(found, recorded(path)["output"])


@every("metrics")
def test_metrics(path):
    expected = recorded(path)
    columns = {argument: NEW[name] for argument, name in expected["columns"].items()}
    table = pb.certify_predictions(metrics=[opened(path)], **columns, **expected["options"])
    assert [one.observed for one in table.values()] == pytest.approx(expected["observed"])


@every("displays")
def test_displays(path):
    from matplotlib import pyplot

    assert opened(path).plot().figure_.axes[0].has_data()
    pyplot.close("all")
