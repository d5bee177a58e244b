"""Every metric, under every design, at every door: near the truth and on its safe side, or refused.

The metrics, the designs and the refusals come from the package's own lists. A new metric fails
here until `population.Truth` knows its true value, and a new design until `sample` can draw it.
"""

import io
import json
import os
import re
import runpy
import warnings
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import population
import pyarrow as pa
import pytest
from population import PURE_GROUPS, REGIONS, sample, true_values
from pyarrow import csv
from sklearn.base import BaseEstimator, ClassifierMixin
from support import ROOT

from pacbayes_sklearn import (
    Certificate,
    CertificateMonitor,
    CertificateTable,
    Requirements,
    VacuousCertificateWarning,
    Verdict,
    certify_metrics,
    certify_predictions,
    rows_to_label,
)
from pacbayes_sklearn._certificate import sentences
from pacbayes_sklearn._cli.main import main
from pacbayes_sklearn._evidence.base import FixedModel
from pacbayes_sklearn.metrics import Metric, _designs, _refusals
from pacbayes_sklearn.metrics._derived import AtPrevalence, innermost
from pacbayes_sklearn.metrics._names import NAMES, WITH_ARGUMENTS, as_metric
from pacbayes_sklearn.metrics._refusals import GROUPS, JUDGE, STRATA, WEIGHTS

pytestmark = pytest.mark.slow

DELTA = 1e-3
INTERVALS = {"delta": DELTA, "two_sided": True, "joint": False}
ROWS = _designs.Rows.name
DESIGNS = [ROWS, *(design.name for design in _designs.Rows.__subclasses__())]
COLUMN_OF = {GROUPS: "groups", PURE_GROUPS: "groups", WEIGHTS: "sample_weight", STRATA: "strata"}
PREVALENCES = {
    "as sampled": None,
    "a range": (0.15, 0.3),
    "one for each subgroup": {"north": 0.2, "south": 0.6},
    "a range for each subgroup": {"north": (0.15, 0.2), "south": (0.55, 0.7)},
}

_ARGUMENTS = {**WITH_ARGUMENTS, "within_tolerance": population.TOLERANCE}
LISTED = [
    f"{name}({_ARGUMENTS[name]})" if name in _ARGUMENTS else name
    for name in (*NAMES, *WITH_ARGUMENTS)
]


def _nested():
    """Each metric that is made of another, around each that it takes."""
    wrappers = [as_metric(text).target for text in LISTED if hasattr(as_metric(text), "of")]
    for text in (f"{outer}({inner})" for outer in wrappers for inner in LISTED):
        with suppress(ValueError):
            as_metric(text)
            yield text


@dataclass(frozen=True)
class Cell:
    text: str
    design: str
    setting: str = "as sampled"
    in_subgroups: bool = False
    abstains: bool = False

    @property
    def metric(self):
        return as_metric(self.text)

    @property
    def prevalence(self):
        return PREVALENCES[self.setting]

    @property
    def is_about_quantities(self):
        return self.metric._about == "quantities"

    def refusals(self, *more):
        """The cures that the list of refusals has for this cell."""
        met = {GROUPS if self.design == PURE_GROUPS else self.design, *more}
        met |= {_refusals.MIXED_GROUPS} if self.design == GROUPS else set()
        is_moved = self.prevalence and not _refusals.ignores_prevalence(self.metric)
        met |= {_refusals.PREVALENCE} if is_moved else set()
        metric = self.metric
        if is_moved and _refusals.MONITOR in met:  # it is given the certificate's own metric
            metric = AtPrevalence(metric, 0.5, 0.5, (1, 0))
        return [
            *(c.cure for c in _refusals.CLASHES if c.circumstance in met and met & {*c.others}),
            *(r.cure for r in _refusals.REFUSALS if met & {*r.circumstances} and r.applies(metric)),
        ]

    def declared(self, **terms):
        terms |= {"prevalence": self.prevalence}
        terms |= {} if self.is_about_quantities else {"pos_label": 1}
        has_range = innermost(self.metric).target in ("absolute_error", "squared_error")
        terms |= {"y_range": population.Y_RANGE} if has_range else {}
        terms |= {"max_weight": population.MAX_WEIGHT} if self.design == WEIGHTS else {}
        terms |= {"population": population.strata_sizes()} if self.design == STRATA else {}
        return {name: value for name, value in terms.items() if value is not None}

    def columns(self, rows=None):
        """The arguments of `certify_predictions` that have an entry for each row."""
        rows = sample(self.design) if rows is None else rows
        names = {name: name for name in ("y", *self.metric.columns, *["decided"] * self.abstains)}
        names |= {"by": "by"} if self.in_subgroups or isinstance(self.prevalence, dict) else {}
        names |= {"predicted": names.pop("loss")} if "loss" in names else {}
        names |= {COLUMN_OF[self.design]: self.design} if self.design in COLUMN_OF else {}
        names |= {"judge": "judge"} if self.design == JUDGE else {}
        if self.is_about_quantities:
            numbers = {"y": "amount", "predicted": "estimate", "incumbent": "old_estimate"}
            names |= {name: numbers[name] for name in names.keys() & numbers}
        columns = {"predicted": None} | {key: rows[name].to_numpy() for key, name in names.items()}
        return columns | {"y": np.where(rows.labelled, columns["y"], np.nan)}

    def truth(self, subgroup=None):
        return true_values(self.metric, self.design, subgroup, self.prevalence, self.abstains)

    @property
    def worst_truth(self):
        return self.truth()[0 if self.metric.higher_is_better else 1]

    def slack(self, in_subgroup=False):
        """How far from the truth a bound may lie."""
        scales = {"cost": 6, "gain": 8, "absolute_error": 2, "squared_error": 10}
        scale = (scales | {"error_quantile": 4, "top_precision": 1.5}).get(
            innermost(self.metric).target, 1
        )
        is_split = in_subgroup or "by" in self.metric.columns
        scale *= {"gap": 1.5, "ratio": 4, "difference": 1.5}.get(self.metric.target, 1)
        return 0.085 * scale * (1.5 if is_split else 1) * (1.5 if self.prevalence else 1)

    def requirements(self, slacks):
        """With a limit that the truth meets by so many times the slack, or misses if negative."""
        is_higher = self.metric.higher_is_better
        limit = self.worst_truth + slacks * self.slack() * (-1 if is_higher else 1)
        limit = np.clip(limit, 0.001, 0.999) if self.metric.target in ("gap", "ratio") else limit
        limit = min(limit, 0.999) if self.metric.is_rate else limit
        side = "at_least" if is_higher else "at_most"
        return Requirements(**{side: {self.text: float(limit)}}, **self.declared(delta=DELTA / 2))


def assert_brackets(interval, truth, slack):
    assert interval[0] <= truth[0] and truth[1] <= interval[1], f"{interval} misses {truth}"
    assert np.allclose(interval, truth, rtol=0, atol=slack), f"{interval} is far from {truth}"


def assert_true(cell, certificates):
    for c in certificates:
        assert_brackets(c.interval, cell.truth(c.subgroup), cell.slack(c.subgroup is not None))
        assert (c.unit == "group") == (cell.design in (GROUPS, PURE_GROUPS))
        assert ("weighted" in sentences.claim(c)) == (cell.design == WEIGHTS)


def arrays(cell):
    """With only the labels that `rows_to_label` asks for."""
    columns = cell.columns()
    y = columns.pop("y")
    if cell.design != JUDGE:
        y = np.where(rows_to_label(metrics=[cell.text], **columns, **cell.declared()), y, np.nan)
    table = certify_predictions(y, metrics=[cell.text], **columns, **cell.declared(**INTERVALS))
    assert_true(cell, CertificateTable.from_json(table.to_json()).values())
    has_parts = "by" in columns and "by" not in cell.metric.columns
    assert {c.subgroup for c in table.values()} - {None} == {*REGIONS * has_parts}


class Recorded(ClassifierMixin, BaseEstimator):
    """A classifier whose scores are a column of X."""

    def __init__(self, column):
        self.column, self.classes_ = column, np.array([0, 1])

    def fit(self, X, y):
        return self

    def predict(self, X):
        return (X[self.column].to_numpy() > 0.5) * 1

    def predict_proba(self, X):
        return np.c_[1 - X[self.column], X[self.column]]


def a_model(cell):
    columns, rows = cell.columns(), sample(cell.design)
    model, incumbent = Recorded("scores"), Recorded("incumbent_scores")
    X = rows[["serial", "scores", "incumbent_scores"]]
    if cell.is_about_quantities or "loss" in cell.metric.columns:
        model, X = lambda X: X.answer.to_numpy(), X.assign(answer=columns["predicted"])
    given = {key: columns[key] for key in columns.keys() & {"by", "judge", *COLUMN_OF.values()}}
    given |= {"incumbent": incumbent} if cell.metric.target == "difference" else {}
    terms = cell.declared(**INTERVALS, **given)
    assert_true(cell, certify_metrics(model, X, columns["y"], [cell.text], **terms).values())


def requirements(cell):
    verdict = cell.requirements(1).check_predictions(**cell.columns())
    (line,) = Verdict.from_json(verdict.to_json()).lines
    assert_brackets(sorted([line.bound, line.opposite]), [cell.worst_truth] * 2, cell.slack())
    assert verdict.outcome == "pass"


def _in_two_batches(cell, rows):
    """No group is split between them."""
    units = rows[cell.design] if COLUMN_OF.get(cell.design) == "groups" else rows.index
    return [cell.columns(rows[units % 2 == half]) for half in (0, 1)]


def batches(cell):
    if cell.design == JUDGE:  # there is no keyword by which to pass one
        _refusals.refuse([cell.metric], _refusals.BATCHES, JUDGE)
    for slacks, outcome in (1, "pass"), (0, "undecided"), (-1, "fail"):
        test = cell.requirements(slacks).start()
        for columns in _in_two_batches(cell, sample(cell.design)):
            test.update(**columns)
            test = test if slacks else type(test).from_json(test.to_json())
        assert test.outcome_ == outcome, f"{test.outcome_} where {outcome} is right"


def a_monitor(cell):
    """A certificate from strata or a judge is watched on plain rows."""
    terms = cell.declared(delta=DELTA / 2, joint=False)
    certificate = certify_predictions(metrics=[cell.text], **cell.columns(), **terms)
    monitor = CertificateMonitor(certificate, alpha=DELTA)
    later = Cell(
        cell.text,
        ROWS if cell.design in (STRATA, JUDGE) else cell.design,
        "as sampled",
        cell.in_subgroups,
        cell.abstains,
    )
    rows = sample(later.design, 2)
    worse = {"predicted": 1 - rows.predicted, "scores": 1 - rows.scores, "decided": ~rows.decided}
    worse |= {"estimate": rows.old_estimate + 1, "loss": 1 - rows.loss}
    for new, alarms in (rows, False), (rows.assign(**worse), True):
        columns = later.columns(new)
        monitor.update(columns.pop("y"), columns.pop("predicted"), **columns)
        monitor = monitor if alarms else CertificateMonitor.from_json(monitor.to_json())
        assert monitor.alarm_ == alarms
        seen = re.findall(r"Seen since: (\S+?)(%?) on", monitor.summary())
        if not alarms and len(seen) == 1:
            value = float(seen[0][0]) / (100 if seen[0][1] else 1)
            assert abs(value - cell.worst_truth) < cell.slack() / 2


def the_command_line(cell):
    columns = {key: own for key, own in cell.columns().items() if own is not None}
    columns |= {"loss": columns.pop("predicted")} if "loss" in cell.metric.columns else {}
    csv.write_csv(
        pa.table({key: pa.array(own, from_pandas=True) for key, own in columns.items()}), "in.csv"
    )
    words = ["certify", "in.csv", "--two-sided", "--no-joint"]
    for key in columns:
        option = {"y": "label", "predicted": "prediction"}.get(key, key)
        words += [f"--{option.replace('_', '-')}", key]
    for name, value in cell.declared(delta=DELTA).items():
        if isinstance(value, dict):
            value = [f"{key}={own}" for key, own in value.items()]
        words += [f"--{name.replace('_', '-')}", *map(str, np.ravel(value))]
    with redirect_stderr(io.StringIO()) as problem, redirect_stdout(io.StringIO()):
        if main([*words, "--metric", cell.text, "-o", "out.json"]):
            raise ValueError(" ".join(problem.getvalue().split()))
    text = Path("out.json").read_text()
    is_table = json.loads(text)["format"].endswith("table")
    found = CertificateTable.from_json(text).values() if is_table else [Certificate.from_json(text)]
    assert_true(cell, found)


DOORS = {
    arrays: (),
    a_model: (),
    requirements: (),
    batches: (_refusals.BATCHES,),
    a_monitor: (_refusals.MONITOR,),
    the_command_line: (),
}


def fault_in(cell, door):
    """What is wrong with this cell at this door, or None."""
    cures = cell.refusals(*DOORS[door])
    try:
        with warnings.catch_warnings(action="error"):
            for harmless in VacuousCertificateWarning, ResourceWarning:
                warnings.simplefilter("ignore", harmless)
            door(cell)
    except (ValueError, Warning) as error:
        words = set(re.findall(r"[a-z]{5,}", str(error)))  # a command respells the keywords
        is_listed = any(words >= set(re.findall(r"\b[a-z]{5,}\b", cure)) for cure in cures)
        return None if is_listed else repr(error)
    except AssertionError as error:
        return str(error).splitlines()[0]
    return "It is served, but listed as refused." if cures else None


@pytest.fixture(scope="module")
def known():
    return {}


@pytest.fixture(autouse=True)
def each_bound_is_worked_out_once(monkeypatch, tmp_path, known):
    """The doors reach the same evidence, and reading JSON works each bound out again."""

    def remembering(side):
        def bound(evidence, delta):
            key = side, evidence, f"{delta['bound'] if side is sides[0] else delta:.12g}"
            return known[key] if key in known else known.setdefault(key, side(evidence, delta))

        return bound

    sides = FixedModel.bound, FixedModel.floor
    for side in sides:
        monkeypatch.setattr(FixedModel, side.__name__, remembering(side))
    monkeypatch.chdir(tmp_path)


def assert_right(door, cells):
    faults = [f"{cell}: {fault}" for cell in cells if (fault := fault_in(cell, door))]
    assert not faults, "\n".join(faults)


def in_turn(items, design):
    """One design's part of `items`. With FULL_MATRIX=1 in the environment, each gets them all."""
    items = list(items)
    return items if os.environ.get("FULL_MATRIX") else items[DESIGNS.index(design) :: len(DESIGNS)]


every_design = pytest.mark.parametrize("design", DESIGNS)
every_door = pytest.mark.parametrize("door", DOORS)


@every_design
@every_door
def test_every_metric(door, design):
    cells = [Cell(text, design) for text in LISTED]
    if door is a_model:  # only this package's own models can abstain
        cells = [cell for cell in cells if "decided" not in cell.metric.columns]
    assert_right(door, cells)


@every_design
@pytest.mark.exhaustive("judge", "strata")
def test_every_metric_over_a_range_of_prevalences(design):
    cells = [Cell(text, design, "a range") for text in LISTED]
    assert_right(arrays, [cell for cell in cells if "by" not in cell.metric.columns])


@every_design
@pytest.mark.exhaustive("judge", "strata")
def test_every_metric_in_subgroups(design):
    settings = "as sampled", "one for each subgroup", "a range for each subgroup"
    cells = (Cell(text, design, setting, True) for text in LISTED for setting in settings)
    assert_right(arrays, in_turn(cells, design))


@every_design
@pytest.mark.exhaustive("judge", "strata")
def test_every_metric_inside_every_other(design):
    settings = "as sampled", "a range for each subgroup"
    assert_right(arrays, in_turn((Cell(t, design, s) for t in _nested() for s in settings), design))


@every_design
@every_door
def test_the_options_reach_every_door(door, design):
    cells = [Cell("ppv", design, "a range"), Cell("worst(npv)", design, "one for each subgroup")]
    if door not in (requirements, batches):  # they hold subgroups to a limit by "worst" alone
        cells.append(Cell("recall", design, in_subgroups=True))
    if door in (arrays, a_monitor, the_command_line):
        cells.append(Cell("error", design, abstains=True))
    assert_right(door, cells)


@pytest.mark.parametrize("door", [arrays, a_model, requirements, the_command_line])
def test_an_auc_from_groups_that_each_hold_one_class(door):
    assert_right(door, [Cell(text, PURE_GROUPS) for text in ("roc_auc", "difference(roc_auc)")])


def _weigh_a_group_by_its_rows_that_count(design, mean):
    sizes = np.bincount(mean.rows.groups)
    return np.bincount(mean.rows.groups, mean.losses)[sizes > 0] / sizes[sizes > 0], sizes[
        sizes > 0
    ] / 4


def _trust_the_judge(design, metric, rows):
    return metric._evidence(replace(rows, y=rows.judge), design)


PLANTED = {
    "large groups count for more": (
        (_designs.Groups, "units", _weigh_a_group_by_its_rows_that_count),
        (arrays, Cell("recall", GROUPS)),
    ),
    "batches drop the weights": (
        (_designs.Weights, "units", _designs.Rows.units),
        (batches, Cell("error", WEIGHTS)),
    ),
    "strata are pooled": (
        (_designs.Strata, "bound_mean", _designs.Rows.bound_mean),
        (a_model, Cell("precision", STRATA)),
    ),
    "the judge is trusted": (
        (_designs.Judge, "evidence", _trust_the_judge),
        (a_model, Cell("f1_macro", JUDGE)),
    ),
    "an interval covers one end of a range": (
        (AtPrevalence, "_least_risk", Metric._least_risk),
        (the_command_line, Cell("ppv", ROWS, "a range")),
    ),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    patch, (door, cell) = PLANTED[bug]
    assert fault_in(cell, door) is None
    monkeypatch.setattr(*patch)
    assert re.search("misses|where .* is right", fault_in(cell, door))


def test_rows_without_weight_give_the_trivial_bound():
    rows = sample(WEIGHTS)[:50].assign(**{WEIGHTS: 0.0})
    for cell in (Cell(text, WEIGHTS) for text in LISTED):
        if not cell.refusals():
            (c,) = certify_predictions(
                metrics=[cell.text], **cell.columns(rows), **cell.declared()
            ).values()
            assert c.verify() and c.risk_bound == c._metric.loss_range[1], cell


def test_the_manuals_tables_are_current():
    """If not, run docs/combinations.py."""
    script = runpy.run_path(str(ROOT / "docs" / "combinations.py"))
    assert script["page"]() == script["PAGE"].read_text(encoding="utf-8")
