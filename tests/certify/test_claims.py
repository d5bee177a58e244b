"""A certificate's sentence is about the very quantity that was bounded."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from support import small

from pacbayes_sklearn import (
    CertificateWarning,
    CertifiedClassifier,
    DataLeakageWarning,
    Requirements,
    certify_metrics,
    certify_predictions,
)
from pacbayes_sklearn.metrics import Calibration, Gain, Gap, Loss, Ratio, Worst

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=900)
SCORES = expit(RNG.normal(size=900) + 3 * (Y - 0.5))
PREDICTED = (SCORES > 0.5) * 1
SEX, AGE = RNG.choice(["f", "m"], 900), RNG.choice(["old", "young"], 900)
WEIGHTS, BAND = RNG.uniform(0, 3, 900), np.where(SCORES > 0.7, "high", "low")


def text(result):
    return " ".join(result.summary().split())


def exact(k, n, delta=0.05):
    return pytest.approx(tuple(stats.binomtest(k, n).proportion_ci(1 - delta)))


@pytest.mark.parametrize("joint", [True, False])
def test_two_sided_rates_are_clopper_and_pearsons(joint):
    table = certify_predictions(Y, PREDICTED, ["error", "ppv"], two_sided=True, joint=joint)
    counts = {"error": ((Y != PREDICTED).sum(), 900), "ppv": (Y @ PREDICTED, PREDICTED.sum())}
    frame = table.to_frame().set_index("metric")
    for name, (k, n) in counts.items():
        assert table[name].interval == exact(k, n, 0.025 if joint else 0.05)
        assert tuple(frame.loc[name, ["lower", "upper", "count", "n_samples"]]) == (
            *table[name].interval,
            *(k, n),
        )
    assert ("by itself, not jointly" in text(table)) != joint
    assert certify_predictions(Y, PREDICTED, "recall")["recall"].interval[1] == 1


def test_printing_leaves_the_assumptions_to_the_summary():
    table = certify_predictions(Y, None, "brier", scores=SCORES)
    assert len(repr(table).splitlines()) < 8
    for word in "Assumptions", "preprint":
        assert word in table.summary() and word not in repr(table)


def test_each_group_with_a_positive_row_counts_once_in_a_recall():
    groups = np.r_[np.arange(100), np.repeat(np.arange(100, 200), 4)]
    y, predicted = np.r_[[1] * 100, [1, 0, 0, 0] * 100], np.r_[[1] * 100, [0] * 400]
    recall = certify_predictions(y, predicted, "recall", groups=groups)["recall"]
    assert (recall.observed, recall.n_samples) == (0.5, 200)
    assert recall.bound == pytest.approx(stats.beta.ppf(0.05, 100, 101))
    assert "new groups, each counted once" in text(recall)


@pytest.mark.parametrize("kind", ["erm", "draw", "kl", "catoni", "stochastic", "recursive"])
@pytest.mark.exhaustive("recursive")
def test_a_fit_counts_each_group_once_in_each_class_that_it_holds(kind):
    """Half of the groups hide one row of class 1 among three that look just like it."""
    groups = np.r_[np.arange(200), np.repeat(np.arange(200, 400), 4)]
    y = np.r_[[1] * 200, [1, 0, 0, 0] * 200]
    X = np.random.default_rng(0).normal(size=(1000, 2)) + np.where(groups < 200, 6, -6)[:, None]
    model = small("draw", bound=kind) if kind in ("kl", "catoni") else small(kind)
    model.fit(X, y, groups)
    n_groups = getattr(model.certificate_.evidence, "stages", [model.certificate_])[-1].n_samples
    of_class = model.certify_per_class()[1]
    assert of_class.n_samples == n_groups
    assert of_class.observed == pytest.approx(0.5, abs=0.12)  # by their share of it, 0.2
    assert certify_metrics(model, X, y, "recall")["recall"].n_samples == n_groups


def test_a_judge_changes_nothing_where_every_needed_label_is_there():
    u = np.random.default_rng(1).random(900)
    new, old = Y ^ (u < 0.015), Y ^ ((u > 0.015) & (u < 0.05))
    terms = {"metrics": "difference(error)", "incumbent": old}
    found = certify_predictions(np.where(new != old, Y, np.nan), new, judge=Y, **terms)[
        "difference"
    ]
    assert found.observed == pytest.approx(sk.accuracy_score(Y, old) - sk.accuracy_score(Y, new))
    assert found.bound == certify_predictions(Y, new, **terms)["difference"].bound


def test_a_judges_estimate_is_no_count_and_survives_classes_without_labels():
    rng = np.random.default_rng(0)
    y = rng.integers(77, size=5000)
    predicted = (y + (rng.random(5000) < 0.05)) % 77
    few = np.where(np.arange(5000) < 150, y, np.nan)
    assert len(set(y[:150])) < 77
    error = certify_predictions(few, predicted, judge=y)["error"]
    assert error.observed == pytest.approx(np.mean(y != predicted), abs=0.005)
    assert "estimated from 150 true labels and a judge's 5,000" in text(error)


def test_a_top_share_is_stated_as_it_is_or_refused():
    y = np.arange(1000) < 95
    scores = np.r_[np.arange(95) + 9, [5] * 100, [1] * 805]
    found = certify_predictions(y, None, "top_precision(0.1)", scores=scores)["top_precision"]
    assert "scores above 5.0 (the top 9.5% of" in text(found)
    with pytest.raises(ValueError, match=r"3\.0% of the rows lie above it, and 19\.5% reach it"):
        certify_predictions(
            y, None, "top_precision(0.1)", scores=np.where(scores > 73, 9, scores.clip(0, 5))
        )


def test_the_four_fifths_rule_names_its_outcome_and_shows_each_rate():
    refused = np.r_[np.arange(4000) % 20 > 0, np.arange(4000) % 5 > 0] * 1
    terms = {"metrics": "ratio(selection_rate)", "by": np.repeat(["a", "b"], 4000)}
    with pytest.raises(ValueError, match="Name that outcome with pos_label="):
        certify_predictions(None, refused, **terms)
    ratio = certify_predictions(None, refused, pos_label=0, **terms)["ratio"]
    assert ratio.observed == pytest.approx(0.05 / 0.2)
    assert "in 'a' 5.00% (200 of 4,000)" in text(ratio) and "in 'b' 20.00%" in text(ratio)


def test_each_subgroup_needs_its_own_prevalence():
    with pytest.raises(ValueError, match="a dict with a value for each subgroup"):
        certify_predictions(Y, PREDICTED, "ppv", by=AGE, prevalence=0.05)
    with pytest.raises(ValueError, match="no value for the subgroup 'young'"):
        certify_predictions(Y, PREDICTED, "ppv", by=AGE, prevalence={"old": 0.09})
    prevalence = {"old": 0.09, "young": 0.01}
    table = certify_predictions(Y, PREDICTED, "ppv", by=AGE, prevalence=prevalence)
    for age, share in prevalence.items():
        y, predicted = Y[age == AGE], PREDICTED[age == AGE]
        weights = np.where(y, share / y.mean(), (1 - share) / (1 - y.mean()))
        expected = sk.precision_score(y, predicted, sample_weight=weights)
        assert table["ppv", age].observed == pytest.approx(expected)
        assert f"at a prevalence of {share:.0%}" in text(table["ppv", age])


def test_an_interval_covers_a_whole_range_of_prevalences():
    low, whole, high = (
        certify_predictions(Y, PREDICTED, "ppv", prevalence=own, two_sided=True)["ppv"].interval
        for own in (0.01, (0.01, 0.2), 0.2)
    )
    assert low[1] < high[0] and whole == pytest.approx((low[0], high[1]))


def test_a_declared_subgroup_or_class_without_rows_is_named_and_cannot_pass():
    by = pd.DataFrame({"sex": ["f", "m", "m"] * 300, "age": ["young", "young", "old"] * 300})
    needs = Requirements(at_most={"worst(error)": 0.2})
    verdict = needs.check_predictions(Y, PREDICTED, by=by)
    assert verdict and "subgroups ('f, young', 'm, old' and 'm, young')" in text(verdict)
    verdict = needs.check_predictions(Y, PREDICTED, by=by.astype("category"))
    assert verdict.outcome == "undecided" and "for subgroup 'f, old'" in text(verdict)
    needs = Requirements(at_least={"balanced_accuracy": 0.5}, classes=[0, 1, 2])
    verdict = needs.check_predictions(Y, Y)
    assert verdict.lines[0].bound > 0.6 and verdict.outcome == "undecided"
    assert "the classes '0', '1' and '2'" in text(verdict) and "for class '2'" in text(verdict)


def test_a_remark_about_one_subgroup_names_it():
    old = np.where(SEX == "f", 1 - Y, PREDICTED)
    table = certify_predictions(Y, PREDICTED, "difference(error)", incumbent=old, by=SEX)
    assert "Compared in 'f' this model is better" in text(table)
    assert "Compared in 'm' this model is not shown to be better" in text(table)


@pytest.mark.parametrize("edges, kind", [(np.linspace(0, 1, 11), float), (10, np.float32)])
def test_a_score_on_an_edge_is_in_the_bin_that_starts_there(edges, kind):
    scores = (np.repeat(np.arange(1, 10), 100) / 10).astype(kind)
    found = certify_predictions(Y, None, Calibration(edges), scores=scores)["calibration"]
    assert found.evidence.sizes == (0, *[100] * 9)
    most = np.ceil(1e4 * (1 - (0.05 / 10) ** (1 / 900))) / 100
    assert f"0 to 0.1 no rows, so it is not covered; it holds at most {most:.2f}%" in text(found)


def test_the_auc_has_one_bound_for_either_class():
    one = certify_predictions(Y, None, "roc_auc", scores=SCORES, pos_label=1)["roc_auc"]
    other = certify_predictions(Y, None, "roc_auc", scores=-SCORES, pos_label=0)["roc_auc"]
    assert one.bound == other.bound < one.observed == pytest.approx(sk.roc_auc_score(Y, SCORES))


@pytest.mark.filterwarnings("error")
def test_a_column_of_passes_and_failures_is_not_called_unskilled():
    failed = np.arange(200) % 25 == 0
    for table in (
        certify_predictions(None, failed, "loss(0, 1)"),
        certify_predictions(["pass"] * 200, np.where(failed, "fail", "pass")),
    ):
        assert next(iter(table.values())).bound == pytest.approx(stats.beta.isf(0.05, 9, 192))


def test_the_lower_limit_of_a_loss_may_be_read_from_the_rows_too():
    loss = Loss(lambda y, scores: scores - y, lower=(SCORES - Y).min(), upper=1, scores=True)
    with pytest.warns(DataLeakageWarning, match="probably read from them"):
        certify_predictions(Y, None, loss, scores=SCORES, two_sided=True)


@pytest.mark.parametrize("sampling", ["random", "weighted", "stratified"])
def test_observed_values_are_scikit_learns(sampling):
    y, scores = (Y + (AGE == "old")), RNG.random(900)
    predicted = np.where(scores < 0.8, y, RNG.integers(3, size=900))
    shares = {"high": 0.1, "low": 0.9}
    per_row = pd.Series(BAND).map(pd.Series(shares) / pd.Series(BAND).value_counts()).to_numpy()
    terms, weights = {
        "random": ({}, None),
        "weighted": ({"sample_weight": WEIGHTS, "max_weight": 3}, WEIGHTS),
        "stratified": ({"strata": BAND, "population": shares}, per_row),
    }[sampling]
    gain = Gain({(2, 2): 90, (0, 2): -10})
    names = ["accuracy", "balanced_accuracy", "f1_macro", "ppv", gain]
    table = certify_predictions(y, predicted, names, pos_label=2, **terms)
    profits = np.select([y == 2, y == 0], [90, -10]) * (predicted == 2)
    assert [c.observed for c in table.values()] == pytest.approx(
        [
            sk.accuracy_score(y, predicted, sample_weight=weights),
            sk.balanced_accuracy_score(y, predicted, sample_weight=weights),
            sk.f1_score(y, predicted, average="macro", sample_weight=weights),
            sk.precision_score(y == 2, predicted == 2, sample_weight=weights),
            np.average(profits, weights=weights),
        ],
        abs=1e-4,
    )
    assert f"true {'weighted ' * (sampling == 'weighted')}mean profit is at least" in text(
        table["profit"]
    )
    assert ("estimated" in " ".join(table["ppv"].assumptions)) == (sampling == "weighted")


def test_one_verdict_tests_two_columns_apart():
    needs = Requirements(
        at_least={Ratio("selection_rate", by="sex"): 0.6},
        at_most={Gap("recall", by="age"): 0.2, Worst("error", by="age"): 0.2},
        pos_label=1,
    )
    verdict = needs.check_predictions(Y, PREDICTED, by={"sex": SEX, "age": AGE})
    hired = pd.Series(PREDICTED).groupby(SEX).mean()
    found = pd.Series(PREDICTED[Y == 1]).groupby(AGE[Y == 1]).mean()
    wrong = pd.Series(Y != PREDICTED).groupby(AGE).mean()
    expected = [hired.min() / hired.max(), found.max() - found.min(), wrong.max()]
    assert verdict and [line.observed for line in verdict.lines] == pytest.approx(expected)
    assert "subgroups of 'sex' ('f' and 'm')" in text(verdict)


def test_two_strata_get_the_exact_bound_and_one_without_rows_is_wholly_wrong():
    y, band = np.zeros(600, dtype=int), np.repeat(["high", "low"], 300)
    error = certify_predictions(y, y, strata=band, population={"high": 100, "low": 900})["error"]
    # No error is seen with the chance (1 - p)^300 (1 - q)^300, which is best spent all on "low".
    assert error.bound == pytest.approx(0.9 * (1 - 0.05 ** (1 / 300)), rel=0.02)
    with pytest.warns(CertificateWarning, match="No row is from 'mid'"):
        more = certify_predictions(y, y, strata=band, population={"high": 1, "low": 9, "mid": 10})
    assert more["error"].bound == pytest.approx(0.5 + error.bound / 2, abs=0.002)


def test_a_stratum_without_rows_leaves_a_calibration_without_an_estimate():
    terms = {"scores": SCORES, "strata": BAND, "population": {"high": 1, "low": 9, "mid": 1}}
    with pytest.warns(CertificateWarning, match="No row is from 'mid'"):
        found = certify_predictions(Y, None, "calibration(2)", **terms)["calibration"]
    assert found.observed is None and found.verify()


def weights_with(value):
    return {"sample_weight": np.r_[WEIGHTS[:-1], value], "max_weight": 3}


@pytest.mark.parametrize(
    "terms, cure",
    [
        (weights_with(-1), "-1.0 in position 899. A weight cannot be negative"),
        (weights_with(np.nan), "Give every row its weight"),
        (weights_with(3.5), "above max_weight=3. Declare a limit"),
        (weights_with(np.inf), "above max_weight=3. Declare a limit"),
        ({"sample_weight": WEIGHTS}, "needs max_weight="),
        ({"max_weight": 3}, "needs its entry in sample_weight="),
        ({"sample_weight": WEIGHTS, "max_weight": np.inf}, "one finite number above 0"),
        ({"strata": BAND}, "needs population="),
        ({"population": {"high": 1, "low": 9}}, "needs its entry in strata="),
        ({"strata": BAND, "population": {"high": 1, "lo": 9}}, "Add that stratum with its size"),
        (
            {"strata": BAND, "population": {"high": 0.1, "low": 0.4}},
            "a stratum seems to be missing",
        ),
        ({"strata": BAND, "population": {"high": 0, "low": 9}}, "above 0"),
        (
            {"strata": BAND, "population": {"high": 1, "low": 9}, **weights_with(1)},
            "without sample_w",
        ),
    ],
)
def test_bad_weights_and_strata(terms, cure):
    with pytest.raises(ValueError, match=cure):
        certify_predictions(Y, PREDICTED, **terms)


@pytest.mark.parametrize("model", [CertifiedClassifier(LogisticRegression()), small("erm")])
def test_fit_says_where_weights_go(model):
    with pytest.raises((TypeError, ValueError), match=r"certify_metrics.*max_weight"):
        model.fit(SCORES[:, None], Y, sample_weight=WEIGHTS)
