"""The certificate as a record: frozen, verifiable, storable and readable."""

import dataclasses
import json
import pickle
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.dummy import DummyClassifier
from support import ROOT, blobs, small, tampered

from pacbayes_sklearn import (
    Certificate,
    CertificateTable,
    CertificateVerificationError,
    CertifiedClassifier,
    certify_predictions,
)
from pacbayes_sklearn._certificate import sentences
from pacbayes_sklearn.metrics._costs import Cost

STORED = Path(__file__).parents[1] / "stored"
X, y = blobs()


@pytest.fixture(scope="module", params=["erm", "draw", "stochastic", "recursive", "per class"])
def certificate(request):
    if request.param == "per class":
        return small("stochastic").fit(X, y).certify_per_class().balanced
    return small(request.param).fit(X, y).certificate_


def test_round_trips(certificate):
    text = certificate.to_json()
    assert json.loads(text)["format_version"] == 4
    reformatted = json.dumps(json.loads(text), sort_keys=True)
    for copy in (text, text.encode(), "\ufeff" + text.replace("\n", "\r\n"), reformatted):
        assert Certificate.from_json(copy) == certificate
    assert hash(pickle.loads(pickle.dumps(certificate))) == hash(certificate)
    assert float(certificate) == certificate.risk_bound


def test_it_is_frozen(certificate):
    with pytest.raises(dataclasses.FrozenInstanceError):
        certificate.risk_bound = 0.0
    with pytest.raises(TypeError):
        certificate.record["parameters"]["delta"] = 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda c: {"risk_bound": c.risk_bound * (1 - 1e-8)},
        lambda c: {"risk_bound": float("nan")},
        lambda c: {"delta": c.delta / 2},
        lambda c: {"n_samples": c.n_samples + 1},
        lambda c: {"n_candidates": 2},
        lambda c: {"empirical_risk": 0.4},
        lambda c: {"method": "magic"},
        lambda c: {"unit": "planet"},
        lambda c: {"delta_spent": {**c.delta_spent, "extra": 0.01}},
    ],
)
def test_verify_notices_changes(certificate, change):
    assert certificate.verify()
    with pytest.raises(CertificateVerificationError):
        tampered(certificate, **change(certificate)).verify()


def test_verify_names_the_stage():
    certificate = small("recursive").fit(X, y).certificate_
    first, second = certificate.stages
    for t, stages in enumerate(
        [
            (dataclasses.replace(first, kl=0.0), second),
            (first, dataclasses.replace(second, kl=0.0)),
        ],
        1,
    ):
        with pytest.raises(CertificateVerificationError, match=f"stage {t}"):
            tampered(certificate, stages=stages).verify()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"risk_bound": 0.001}, "edited"),
        ({"assumptions": []}, "edited"),
        ({"record": {}}, "edited"),
        ({"checksum": None}, "edited"),
        ({"format_version": 5}, "newer.*Upgrade"),
        ({"format_version": "1"}, "malformed"),
        ({"n_samples": "many"}, "n_samples: expected int"),
        ({"risk_bound": float("nan")}, "risk_bound: expected float"),
        ({"surprise": 1}, "unknown fields"),
    ],
)
def test_edited_json(certificate, edit, message):
    with pytest.raises(ValueError, match=message):
        Certificate.from_json(json.dumps({**json.loads(certificate.to_json()), **edit}))


@pytest.mark.parametrize(
    "text", ["", "[1]", "{}", '{"a": 1, "a": 2}', "out.json", Path("a"), b"\xff"]
)
def test_malformed_json(text):
    with pytest.raises(ValueError, match="to_json"):
        Certificate.from_json(text)


def test_the_record_identifies_the_run():
    record = small("draw").fit(X, y).certificate_.record
    assert record["seed"] == 0 and record["parameters"]["hidden_layer_sizes"] == (8,)
    assert record["versions"]["numpy"] == np.__version__
    reseeded = small("draw", random_state=1).fit(X, y).certificate_.record
    assert reseeded["data_sha256"] == record["data_sha256"]
    assert reseeded["weights_sha256"] != record["weights_sha256"]
    nudged = X.copy()
    nudged[0, 0] = np.nextafter(X[0, 0], 9)
    assert small("draw").fit(nudged, y).certificate_.record["data_sha256"] != record["data_sha256"]


@pytest.mark.parametrize(
    ("bound", "shown"),
    [(0.12341, "12.35%"), (0.05, "5.00%"), (1.0, "100.00%"), (3.01e-6, "0.00031%")],
)
def test_displayed_bounds_round_up(bound, shown):
    assert sentences.percent(bound) == shown


def test_class_names_stay_text_in_html():
    names = np.array(["<script>alert(1)</script>", "R&D <b>"])
    html = small("erm").fit(X, names[y]).certify_per_class()._repr_html_()
    tags, words, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), words.append
    parser.feed(html)
    words = [word for word in words if word.strip()]
    assert "script" not in tags
    assert all(f"Class {name}" in words for name in names)
    assert "With probability at least 95%" in words[0] and "independently" in words[0]


@pytest.mark.slow
def test_an_auditor_needs_no_torch():
    code = (
        "import sys, pacbayes_sklearn.bounds; from pacbayes_sklearn import Certificate;"
        "c = Certificate.from_json(open(sys.argv[1]).read()); c.summary(); c._repr_html_();"
        "assert not {'torch', 'sklearn', 'skorch'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, STORED / "v1_draw.json"]).returncode == 0


TARGETS = {
    "mnist-dense-draw": 0.016,
    "mnist-convolutional-draw": 0.008,
    "mnist-random-stochastic": 0.24,
    "mnist-recursive": 0.15,
    "fashion_mnist-convolutional-draw": 0.09,
    "mnist-binary-random": 0.5,
}


@pytest.mark.parametrize(
    "name", sorted({*TARGETS, *(p.stem for p in (ROOT / "docs/certificates").glob("*.json"))})
)
def test_published_certificates(name):
    certificate = Certificate.from_json((ROOT / f"docs/certificates/{name}.json").read_text())
    assert (certificate.delta, certificate.record["n_rows"]) == (
        0.035,
        4000 if "cifar" in name else 60_000,
    )
    assert certificate.risk_bound <= TARGETS.get(name, 1)
    manual = (ROOT / "docs/reproductions.md").read_text(encoding="utf-8")
    assert f"[{sentences.ceiling(certificate.risk_bound)}](certificates/{name}.json)" in manual


def test_json_as_other_tools_rewrite_it(certificate):
    floats = json.dumps(json.loads(certificate.to_json(), parse_int=float))
    assert '"format_version": 4.0' in floats
    for text in (floats, certificate.to_json().encode("utf-16")):
        assert Certificate.from_json(text) == certificate


@pytest.mark.parametrize("junk", ["[" * 400 + "]" * 400, "[" * 9000 + "]" * 9000, "1" * 5000])
def test_outlandish_json_gets_a_short_error(certificate, junk):
    text = certificate.to_json().replace('"record": {', f'"record": {{"a": {junk},', 1)
    with pytest.raises(ValueError, match="certificate") as caught:
        Certificate.from_json(text)
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize(
    "change",
    [
        {"target": "error", "label": None},
        {"target": "error", "label": None, "n_classes_sharing": 1, "delta": 0.025},
        {"target": "balanced_error", "label": None},
        {"label": "0"},
        {"label": None},
        {"predictor": "deterministic"},
        {"predictor": "stochastic"},
    ],
)
def test_one_class_cannot_pass_for_something_else(change):
    one_class = small("draw").fit(X, y).certify_per_class()[1]
    with pytest.raises(CertificateVerificationError):
        tampered(one_class, **change).verify()


def test_per_class_json_grows_in_step_with_the_classes():
    def size(n_classes):
        labels = np.arange(4 * n_classes) % n_classes
        rows = np.random.default_rng(0).normal(size=(len(labels), 1))
        model = CertifiedClassifier(DummyClassifier(), random_state=0).fit(rows, labels)
        return len(model.certify_per_class().balanced.to_json())

    assert size(100) < 10 * size(10)


@pytest.mark.slow
@settings(derandomize=True, max_examples=10, deadline=None)
@given(
    labels=st.lists(st.text(min_size=1), min_size=2, max_size=4, unique=True),
    costs=st.lists(st.floats(-1e6, 1e6).filter(lambda c: abs(c) > 1e-6), min_size=2, max_size=2),
    delta=st.floats(1e-12, 0.999),
    n_rows=st.integers(1, 30),
    grouped=st.booleans(),
)
@pytest.mark.exhaustive
def test_any_table_survives_json(labels, costs, delta, n_rows, grouped):
    rng, labels = np.random.default_rng(n_rows), np.array(labels, dtype=object)
    true, predicted, by = rng.choice(labels, (3, n_rows))
    groups = rng.integers(5, size=n_rows) if grouped else None
    cost = Cost({(labels[0], labels[1]): costs[0], (labels[1], labels[0]): costs[1]})
    options = {"classes": labels, "pos_label": labels[0], "by": by, "groups": groups}
    table = certify_predictions(
        true, predicted, ["balanced_error", "f1", cost], delta=delta, **options
    )
    assert CertificateTable.from_json(table.to_json()) == table
    assert Certificate.from_json(table["cost"].to_json()) == table["cost"]
