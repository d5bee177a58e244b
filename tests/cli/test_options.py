"""Each option for intervals, weights and strata gives what Python gives, or says why it cannot."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from pacbayes_sklearn import Requirements, Verdict, certify_predictions
from pacbayes_sklearn._certificate.table import members_of, read_certified
from pacbayes_sklearn.metrics import Gain, Gap

N = 400
rng = np.random.default_rng(0)
Y = rng.integers(2, size=N)
CASES = pd.DataFrame(
    {
        "y": Y,
        "pred": Y ^ (rng.random(N) < 0.1),
        "sex": rng.choice(["f", "m"], N),
        "site": rng.choice(["north", "south"], N),
        "years": rng.uniform(0, 2, N).round(2),
    }
)
TEXT = CASES.to_csv(index=False)
WEIGHTS = {"sample_weight": CASES.years, "max_weight": 3}
STRATA = {"strata": CASES.site, "population": {"north": 900, "south": 100}}


def written():
    return members_of(read_certified(Path("out.json").read_text()))


def check(cli, toml, content=TEXT, options=""):
    Path("needs.toml").write_text(toml)
    return cli("check needs.toml", content, f"{options} -o out.json")


@pytest.mark.parametrize(
    ("options", "metrics", "keywords"),
    [
        ("error ppv --two-sided", ["error", "ppv"], {"two_sided": True}),
        ("error f1_macro --no-joint", ["error", "f1_macro"], {"joint": False}),
        ("recall --sample-weight years --max-weight 3", ["recall"], WEIGHTS),
        ("recall --strata site --population north=900 south=100", ["recall"], STRATA),
        ("error --strata site --population north=900 --population south=100", ["error"], STRATA),
        (
            "ppv --by sex --prevalence f=0.1 m=0.2:0.3",
            ["ppv"],
            {"by": CASES.sex, "prevalence": {"f": 0.1, "m": (0.2, 0.3)}},
        ),
        ("gain({(1,1):90,(0,1):-10})", [Gain({(1, 1): 90, (0, 1): -10})], {}),
        (
            "gap(recall, by='sex') gap(recall, by='site') --by sex --by site",
            [Gap("recall", by="sex"), Gap("recall", by="site")],
            {"by": CASES[["sex", "site"]]},
        ),
    ],
)
def test_certify(options, metrics, keywords, cli):
    status, output = cli("certify", TEXT, f"--metric {options} -o out.json")
    assert status == 0, output
    expected = certify_predictions(CASES.y, CASES.pred, metrics, **keywords).values()
    assert [(c.subgroup, c.interval) for c in written()] == [
        (c.subgroup, c.interval) for c in expected
    ]


@pytest.mark.parametrize(
    ("toml", "options", "keywords"),
    [
        ("max_weight = 3", "--sample-weight years", WEIGHTS),
        ("population = {north = 900, south = 100}", "--strata site", STRATA),
        (
            "prevalence = {f = 0.1, m = [0.2, 0.3]}",
            "--by sex",
            {"by": CASES.sex, "prevalence": {"f": 0.1, "m": (0.2, 0.3)}},
        ),
    ],
)
def test_the_terms_of_a_check(toml, options, keywords, cli):
    metric = "worst(ppv)" if "by" in keywords else "ppv"
    status, output = check(cli, f'{toml}\n[at_least]\n"{metric}" = 0.2', TEXT, options)
    columns = {key: own for key, own in keywords.items() if isinstance(own, pd.Series)}
    terms = {key: own for key, own in keywords.items() if key not in columns}
    needs = Requirements(at_least={metric: 0.2}, **terms)
    (expected,) = needs.check_predictions(CASES.y, CASES.pred, **columns).lines
    assert status == 0, output
    assert Verdict.from_json(Path("out.json").read_text()).lines[0].bound == expected.bound


def test_a_check_of_a_gain_and_of_one_columns_gap(cli):
    floor, ceiling = "gain({(1, 1): 90, (0, 1): -10})", "gap(recall, by='sex')"
    toml = f'[at_least]\n"{floor}" = 30\n[at_most]\n"{ceiling}" = 0.3'
    assert check(cli, toml, TEXT, "--by sex --by site")[0] == 0
    needs = Requirements(at_least={floor: 30}, at_most={ceiling: 0.3})
    expected = needs.check_predictions(CASES.y, CASES.pred, by=CASES[["sex", "site"]])
    found = Verdict.from_json(Path("out.json").read_text())
    assert [line.bound for line in found.lines] == [line.bound for line in expected.lines]


def test_a_doubt_blocks_a_pass_unless_it_was_accepted(cli):
    twice, limit = pd.concat([CASES] * 2).to_csv(index_label="case"), "[at_most]\nerror = 0.3"
    assert check(cli, limit, twice)[0] == 4
    assert check(cli, f'accept = ["drift"]\n{limit}', twice)[0] == 4
    assert check(cli, f'accept = ["repeated_cases"]\n{limit}', twice)[0] == 0


FAILED = pd.DataFrame({"failed": np.arange(200) % 25 == 0})


@pytest.mark.parametrize(
    "content",
    [FAILED.to_csv(), FAILED.to_csv().upper(), (FAILED * 1).to_csv(), FAILED.to_parquet()],
    ids=["True", "TRUE", "1", "Parquet"],
)
def test_a_column_of_passes_and_failures(content, cli):
    exact = binomtest(8, 200, alternative="less").proportion_ci().high
    status, output = cli("certify", content, "--loss failed -o out.json")
    assert status == 0 and written()[0].bound == pytest.approx(exact)
    assert check(cli, "[at_most]\nloss = 0.01", content, "--loss failed")[0] == 3
    status, checked = check(cli, "[at_most]\nloss = 0.1", content, "--loss failed")
    assert status == 0 and "1 for a failure" in checked
    assert cli("report", Path("out.json").read_bytes())[0] == 0
    assert "skill" not in output + checked + Path("in.html").read_text(encoding="utf-8")


def test_a_check_of_a_column_of_losses(cli):
    expected = certify_predictions(None, CASES.years, "loss(0, 3)")["loss"].bound
    for metric, options in ("loss(0, 3)", ""), ("loss", "--loss-range 0 3"):
        assert check(cli, f'[at_most]\n"{metric}" = 2', TEXT, f"--loss years {options}")[0] == 0
        assert Verdict.from_json(Path("out.json").read_text()).lines[0].bound == expected
    status, output = check(cli, "[at_most]\nloss = 2", TEXT, "--loss years")
    assert status == 1 and "--loss-range" in output


def test_a_column_of_passes_is_not_taken_for_failures(cli):
    status, output = check(
        cli, "[at_most]\nloss = 0.1", "passed\n" + "false\n" * 99, "--loss passed"
    )
    assert status == 1 and "seems to mark passes" in output


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--max-weight 3", "needs its entry in sample_weight="),
        ("--sample-weight years", "needs max_weight="),
        ("--sample-weight years --max-weight 1", "Column 'years' holds 1."),
        ("--population north=9 south=1", "needs its entry in strata="),
        ("--strata site", "needs population="),
        ("--strata site --population north=9 east=1", "holds 'south' in line"),
        ("--strata site --population 9 1", "must name each number once"),
        ("--strata site --population north=9 north=1", "must name each number once"),
        ("--strata site --population north=1,200", "takes numbers"),
        ("--prevalence f=0.1 m=0.2", "needs by="),
        ("--prevalence 0.1 --by sex", "a value for each subgroup"),
        ("--loss-range 0 1", "No metric reads --loss-range"),
        ("--cost 1 0 5 --cost 1 0 1", "twice"),
        ("--cost 1 0 nan", "finite number"),
        ("--pos-label fraud", "pos_label must name"),
        ("--candidates 0", "n_candidates"),
        ("--groups=", "No column is named ''"),
    ],
)
def test_no_option_is_dropped(options, cause, cli):
    status, output = cli("certify", TEXT, options)
    assert status == 1 and cause in output


@pytest.mark.parametrize("options", ["--max-weight 3", "--population north=9", "--two-sided"])
def test_check_says_where_its_terms_go(options, cli, capsys):
    with pytest.raises(SystemExit, match="2"):
        check(cli, "[at_most]\nerror = 0.3", TEXT, options)
    message = capsys.readouterr().err
    assert f"does not take {options}" in message and "top of the requirements file" in message


@pytest.mark.slow
@pytest.mark.exhaustive
def test_no_command_imports_a_slow_library(tmp_path):
    days = pd.date_range("2025-01-01", periods=N).astype(str)
    cases = CASES.assign(id=np.arange(N) // 2, day=days, few=CASES.y[::4], p=0.25 + CASES.pred / 2)
    cases.to_csv(tmp_path / "a.csv")
    cases.to_parquet(tmp_path / "a.parquet")
    cases.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    (tmp_path / "a.toml").write_text("[at_least]\nrecall = 0.88")
    lines = [
        "certify a.csv --metric f1 f1_macro gap(recall) --by sex --two-sided -o a.json",
        "certify a.parquet --metric roc_auc brier --scores p",
        "certify a.jsonl --groups id --loss years --loss-range 0 3",
        "certify a.csv --label few --judge y",
        "certify a.csv --sample-weight years --max-weight 3",
        "certify a.csv --strata site --population north=9 south=1",
        "check a.toml a.csv -o b.json",
        *(f"{command} {name}.json" for command in ("verify", "report") for name in "ab"),
    ]
    script = (
        "import sys; from pacbayes_sklearn._cli.main import main; "
        f"statuses = [main(line.split()) for line in {lines}]; "
        "print(statuses, {'sklearn', 'pandas', 'torch', 'scipy.stats'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.endswith("[0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0] set()\n"), done.stderr


@pytest.mark.filterwarnings("default")
def test_a_warning_is_shown_without_a_line_of_code(cli):
    status, output = cli("certify", TEXT, "--groups site")
    assert status == 0 and "Warning: groups puts the 400 rows" in output and ".py" not in output
