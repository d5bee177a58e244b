"""What users stored with a release still opens. Never regenerate the files in ``stored/``."""

import pickle

import pandas as pd
import pytest
from support import ROOT, blobs, small

from pacbayes_sklearn import Certificate, CertificateMonitor, CertificateTable, get_certificate

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
STORED = ROOT / "tests/stored"
TABLE = pd.read_csv(STORED / "v1_table.csv").join(pd.read_csv(STORED / "v1_more_scores.csv"))


def unpickled(name):
    return pickle.loads((STORED / f"v1_{name}.pickle").read_bytes())


def from_json(name):
    return Certificate.from_json((STORED / f"v1_{name}.json").read_bytes())


@pytest.mark.parametrize("kind", ["erm", "draw", "stochastic", "recursive", "module", "groups"])
def test_estimators(kind):
    model = unpickled(kind)
    rows = TABLE[list(model.feature_names_in_)]
    assert model.predict_proba(rows)[:, 1] == pytest.approx(TABLE[kind].to_numpy(), abs=1e-5)
    assert model.certificate_ == from_json(kind) == model.certify(rows, TABLE["label"])
    assert model.certify_per_class().balanced.verify()
    assert model.get_params()["random_state"] == 0 and type(model).__name__ in repr(model)


def test_a_search():
    search = unpickled("search")
    rows = TABLE[list(search.feature_names_in_)]
    assert search.predict_proba(rows)[:, 1] == pytest.approx(TABLE["search"].to_numpy(), abs=1e-5)
    assert search.certificate_ == from_json("search") == get_certificate(search)
    assert min(search.results_["risk_certificate"]) == search.risk_certificate_
    assert search.certify_per_class().balanced.n_candidates == 4


@pytest.mark.parametrize("kind", ["erm", "draw", "stochastic", "recursive"])
def test_per_class_certificates(kind):
    classes, balanced = unpickled("classes")[kind], from_json(f"classes_{kind}")
    assert classes.balanced == balanced
    reissued = unpickled(kind).certify_per_class().values()
    assert [*map(float, reissued)] == pytest.approx([*map(float, classes.values())], rel=1e-10)
    assert tuple(classes.values()) == balanced.parts and list(classes) == ["no", "yes"]
    assert Certificate.from_json(balanced.to_json()) == balanced


def test_a_newer_model_is_refused():
    model = small("erm").fit(*blobs())
    model._format_ += 1
    with pytest.raises(ValueError, match=r"newer format.*Upgrade"):
        pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("kind", ["blend", "stock", "threshold", "abstaining", "regressor"])
def test_estimators_in_format_2(kind):
    model = pickle.loads((STORED / "v2_models.pickle").read_bytes())[kind]
    rows, recorded = TABLE[["size", "age", "shop"]], pd.read_csv(STORED / "v2_predictions.csv")
    assert model.predict(rows).tolist() == pytest.approx(recorded[kind].tolist(), abs=1e-5)
    assert model.certify(rows, TABLE["erm" if kind == "regressor" else "label"]).verify()
    if kind == "blend":
        assert model.predict_proba(rows)[:, 1] == pytest.approx(recorded["blend_score"], abs=1e-5)


def test_json_in_format_2():
    table, certificate, monitor = (
        kind.from_json((STORED / f"v2_{name}.json").read_bytes())
        for name, kind in [
            ("table", CertificateTable),
            ("certificate", Certificate),
            ("monitor", CertificateMonitor),
        ]
    )
    assert len(table) == 9 and table["cost", True].method == "gaffke"
    assert certificate.unit == "group" and (monitor.alarm_, monitor.n_rows_) == (True, 60)
