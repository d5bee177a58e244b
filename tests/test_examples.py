"""The examples, the notebook, the manual's code and the docstrings all run."""

import doctest
import json
import os
import pkgutil
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
from importlib import import_module
from inspect import ismodule
from operator import attrgetter

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from sklearn.datasets import load_digits
from support import ROOT

import pacbayes_sklearn
from pacbayes_sklearn import Certificate

ENV = {**os.environ, "OMP_NUM_THREADS": "1", "MPLBACKEND": "agg"}


def python(*args, cwd=ROOT, **env):
    done = subprocess.run(
        [sys.executable, *args], cwd=cwd, env=ENV | env, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_wheel_runs_the_quickstart_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "pacbayes_sklearn", source / "pacbayes_sklearn")
    for name in ("pyproject.toml", "setup.cfg", "README.md", "LICENSE", "examples/quickstart.py"):
        shutil.copy(ROOT / name, source)
    python("-m", "build", "--wheel", "--no-isolation", cwd=source)
    shutil.unpack_archive(next((source / "dist").glob("*.whl")), site, "zip")
    assert (site / "pacbayes_sklearn" / "py.typed").exists()
    assert list(site.glob("*.dist-info/licenses/LICENSE"))
    # -S hides an editable install, so only the wheel can supply the package.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    script = shutil.copy(source / "quickstart.py", tmp_path)
    output = python("-S", script, cwd=tmp_path, PYTHONPATH=path)
    assert "Read back and verified" in output

    # The README shows this output. A network's last digits can differ between machines.
    shown = re.search(r"```text\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.S)[1]
    number = re.compile(r"\d[\d.e-]*")
    assert doctest.OutputChecker().check_output(
        *(number.sub("0", text) for text in (shown, output)),
        doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
    )
    bounds = [float(re.search(r"at most\s([\d.]+)%", text)[1]) for text in (shown, output)]
    assert bounds[0] == pytest.approx(bounds[1], abs=0.8)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_notebook(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "messy_table.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 5
    assert "true balanced error rate" in outputs[-1].text


@pytest.fixture
def real_data(monkeypatch):
    """The examples' loader, as they import it. Nothing is downloaded."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("MPLBACKEND", "agg")
    module = import_module("real_data")
    if not module.FOLDER.exists():
        pytest.skip("needs ../shared/data")
    return module


def run_cells(name, **parameters):
    """Run a notebook's code in this process, and return its variables."""
    names = {}
    for cell in nbformat.read(ROOT / "examples" / name, as_version=4).cells:
        if cell.cell_type == "code":
            exec(compile(cell.source, name, "exec"), names)
            names.update(parameters if "parameters" in cell.metadata.get("tags", ()) else {})
    return names


@pytest.mark.slow
def test_the_screening_notebook_tells_the_truth(real_data):
    names = run_cells("screening.ipynb")
    assert names["screen"].certificates_["recall"].bound == 0.9
    assert names["stricter"].certificates_["recall"].bound < 0.99
    assert "not reached" in str(names["caught"][0].message)
    assert names["triage"].certificates_["error", "case"].bound == 0.1
    assert 0.1 < names["triage"].certificates_["coverage"].bound < 1

    # The journal's table counts each patient once, and its predictive values follow Bayes' rule.
    images = pd.DataFrame({name: names[name] for name in ("patient", "clinic", "truth")})
    images["is_right"] = names["answers"] == names["truth"]
    patients = images.groupby(["clinic", "truth", "patient"]).is_right.mean()
    for clinic, share in ("hospital", 0.1), ("mobile", 0.005):
        found, cleared = (patients[clinic, truth].mean() for truth in ("case", "clear"))
        ppv = found * share / (found * share + (1 - cleared) * (1 - share))
        for metric, value in {"sensitivity": found, "specificity": cleared, "ppv": ppv}.items():
            lower, upper = names["study"][metric, clinic].interval
            assert 0 < lower < value < upper < 1
            assert names["journal"][metric][clinic].startswith(f"{100 * value:.1f} (")
    assert names["study"]["ppv", "mobile"].interval[1] < 0.5


@pytest.mark.slow
def test_a_stratified_review_is_about_all_customers(real_data):
    names = runpy.run_path(str(ROOT / "examples" / "stratified_review.py"))
    recall, profit = names["table"].values()
    assert names["true_recall"] - 0.1 < recall.bound < names["true_recall"]
    assert names["true_profit"] - 10 < profit.bound < names["true_profit"]
    assert [n_rows for *_, n_rows in recall.record["strata"]] == [300] * 3


@pytest.mark.slow
def test_the_churn_notebook_tells_the_truth(real_data):
    names = run_cells("churn.ipynb")
    assert names["by_contract"]["recall", "Month-to-month"].observed > 0.85
    assert names["by_contract"]["recall", "Two year"].observed == 0
    assert names["saving"] > 0 and names["offers"]["ratio"].bound > 0.8
    assert names["scores"]["roc_auc"].bound > 0.8
    assert names["scores"]["calibration"].evidence.floor(0.01) > 0.1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.exhaustive
def test_the_prior_scale_notebook_tells_the_truth(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    digits = load_digits(return_X_y=True)
    quick = {"X": digits[0][:500], "y": digits[1][:500], "n_splits": 1, "epochs": 3}
    results = run_cells("prior_scale.ipynb", scales=[0.001, 0.3], **quick)["results"]
    assert results["learned"]["KL"][0.001] < 0.01 and results["learned"]["certificate"][0.001] < 0.2
    assert results["learned"]["test error"].idxmin() == 0.001
    assert results["random"]["test error"].idxmin() == 0.3


@pytest.mark.slow
def test_adult(real_data, monkeypatch, capsys):
    X, y = real_data.load_raw("adult")
    monkeypatch.setattr(real_data, "load_raw", lambda name: (X[:600], y[:600]))
    models = runpy.run_path(str(ROOT / "examples" / "adult.py"))["models"]
    assert [model.certificate_.n_candidates for model in models.values()] == [2, 2]
    assert capsys.readouterr().out.count("Certificate(risk_bound=0.") == 2


@pytest.mark.slow
@pytest.mark.exhaustive
def test_telco_pipeline(real_data, monkeypatch):
    X, y = real_data.load_raw("telco_churn")
    monkeypatch.setattr(real_data, "load_raw", lambda name: (X[:800], y[:800]))
    names = runpy.run_path(str(ROOT / "examples" / "telco_pipeline.py"))
    search, winner = names["search"], names["winner"]
    assert winner.certificate_ == pacbayes_sklearn.get_certificate(search)
    assert winner.certificate_.n_candidates == 3
    assert 1 - search.score(X[800:], y[800:]) < min(winner.risk_certificate_, 0.26)


@pytest.mark.slow
def test_concrete(real_data, capsys):
    runpy.run_path(str(ROOT / "examples" / "concrete.py"))
    output = " ".join(capsys.readouterr().out.split())
    assert re.search(r"mean absolute error is at most \d\.\d+ on new groups, each", output)


@pytest.fixture
def quick(monkeypatch, capsys, tmp_path):
    """Runs an example's quick mode in this process, which saves importing torch again."""

    def run(module, *args):
        options = ["--quick", "--threads", "1", "--out", str(tmp_path)]
        monkeypatch.setattr(sys, "argv", [module, *args, *options])
        monkeypatch.setenv("MPLBACKEND", "agg")
        runpy.run_module(f"examples.{module}", run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.slow
@pytest.mark.exhaustive
def test_quick_sizes(quick):
    assert "per-class JSON" in quick("benchmarks.sizes")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "line"),
    [
        ("peers", "| with trees |"),
        ("price", "| every row |"),
        ("published", "| stochastic |"),
        ("speed", "MLPClassifier"),
    ],
)
@pytest.mark.exhaustive("speed", "published", "peers")
def test_quick_benchmarks(suite, line, quick):
    assert line in quick("benchmarks", suite)


@pytest.mark.slow
def test_quick_exact_bounds(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["exact", "--quick", "designs", "classes", "auc"])
    runpy.run_module("examples.benchmarks.exact", run_name="__main__")
    assert "| recall, 3 strata of 300 rows | 0.0" in capsys.readouterr().out


@pytest.mark.slow
def test_quick_doubts(quick):
    assert "| breast_cancer | 0 | 0 | 0 |" in quick("benchmarks.doubts")


@pytest.mark.slow
def test_quick_fashion_control(quick):
    assert "Error on the 597 test images" in quick("reproduce.fashion_control")


def test_quick_thresholds_beside_mapie(quick):
    assert "MAPIE, fixed sequence" in quick("benchmarks.metrics")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_quick_figures(quick):
    assert "binomial, bound rows" in quick("reproduce.figures")


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "count"), [("targets", 9), ("table", 12), ("binary", 1)])
@pytest.mark.exhaustive("table", "targets")
def test_quick_image_runs(suite, count, quick, tmp_path):
    quick("reproduce.images", suite)
    files = list((tmp_path / "quick").glob("*mnist-*.json"))
    assert len(files) == count
    assert all(Certificate.from_json(file.read_text()).delta == 0.035 for file in files)


def test_an_interrupted_run_resumes(tmp_path):
    from examples.runs import resume

    def run(i):
        calls.append(i)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return {"square": i * i}

    calls, cases = [], [{"i": i} for i in range(4)]
    with pytest.raises(KeyboardInterrupt):
        resume(tmp_path / "run.json", cases, run)
    assert len(json.loads((tmp_path / "run.json").read_text())) == 2
    assert resume(tmp_path / "run.json", cases, run)["square"].tolist() == [0, 1, 4, 9]
    assert calls == [0, 1, 2, 2, 3]


def test_sharing_a_prior_equals_fitting_alone():
    from support import assert_same_fit, blobs, small

    from examples.reproduce.shortcut import fit_on_one_prior

    X, y = blobs()
    settings = [("draw", {}), ("stochastic", {"bound": "kl"}), ("erm", {})]
    models = [small(kind, **params) for kind, params in settings]
    fit_on_one_prior(X, y, *models)
    for model, (kind, params) in zip(models, settings, strict=True):
        assert_same_fit(model, small(kind, **params).fit(X, y), X)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_pretrained_head():
    pytest.importorskip("transformers")
    assert "pretrained weights" in python("examples/pretrained_head.py")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
def test_docstrings():
    modules = pkgutil.walk_packages(pacbayes_sklearn.__path__, "pacbayes_sklearn.")
    as_user = {"__name__": "__main__"}  # or a class in an example would count as the package's
    results = [doctest.testmod(import_module(m.name), extraglobs=as_user) for m in modules]
    assert sum(result.attempted for result in results) > 30
    assert not any(result.failed for result in results)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(pycon|python)\n(.*?)^```", re.S | re.M)


def run_page(page):
    """Run a page's blocks in order, in one fresh namespace; return the reports of wrong output.

    Blocks marked ``pycon`` are doctests, ``python`` must only run, and ``py`` are sketches.
    """
    text, names, reports = page.read_text(encoding="utf-8"), {"__name__": "__main__"}, []
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    for block in CODE_BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            continue
        code = re.sub(r"\n\n(?=[^>\n])", "\n<BLANKLINE>\n", code)  # a page shows it as printed
        line = text.count("\n", 0, block.start(2))
        test = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), line)
        runner.run(test, out=reports.append, clear_globs=False)
        names = test.globs
    return "".join(reports)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if CODE_BLOCK.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.name,
)
@pytest.mark.exhaustive("research")
def test_the_manuals_code(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    if report := run_page(page):
        pytest.fail(report, pytrace=False)


def test_wrong_output_in_a_page_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```pycon\n>>> x = 2\n```\n\n```pycon\n>>> x\n2\n>>> x + 1\n4\n```\n")
    report = run_page(page)
    assert report.count("Failed example") == 1
    assert "line 8" in report


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_the_reference_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^   ([\w.]+)$", page, re.M))
    for module in re.findall(r"automodule:: pacbayes_sklearn\.(\w+)", page):
        listed |= {f"{module}.{name}" for name in getattr(pacbayes_sklearn, module).__all__}
    documented = [attrgetter(name)(pacbayes_sklearn) for name in listed]
    for name in set(pacbayes_sklearn.__all__) - {"__version__"}:
        value = getattr(pacbayes_sklearn, name)
        members = value.__all__ if ismodule(value) else []
        for public in [getattr(value, member) for member in members] or [value]:
            assert public in documented, f"Add {public.__name__} to docs/api.md."
            assert public.__doc__
