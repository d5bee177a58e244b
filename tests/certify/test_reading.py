"""Every door reads the same columns in the same way, and guesses nothing."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from pyarrow import parquet
from scipy.special import expit
from scipy.stats import beta
from sklearn.metrics import brier_score_loss, roc_auc_score

from pacbayes_sklearn import (
    Certificate,
    CertificateMonitor,
    CertificateWarning,
    Requirements,
    Verdict,
    certify_metrics,
    certify_predictions,
    rows_to_label,
)
from pacbayes_sklearn._cli.main import main
from pacbayes_sklearn.metrics import Cost, Difference, Loss, Metric

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=600)
MARGIN = RNG.normal(size=600) + 2 * (Y - 0.5)
SCORES, PREDICTED = expit(MARGIN), (MARGIN > 0) * 1
IS_ODD = np.arange(600) % 20 == 0  # the rows that are spelt or answered oddly


def words(codes, no="no", yes="yes"):
    return np.array([no, yes], dtype=object)[codes]


def oddly(values, odd):
    return np.where(IS_ODD, odd, values)


def _arrays(y, predicted, metric, pos_label):
    return certify_predictions(y, predicted, [metric], pos_label=pos_label)[metric]


def _function(y, predicted, metric, pos_label):
    X = np.random.default_rng(1).permutation(len(y))[:, None]
    answers = dict(zip(X[:, 0], predicted, strict=True))

    def model(rows):
        return [answers[row] for row in rows[:, 0]]

    return certify_metrics(model, X, y, [metric], pos_label=pos_label)[metric]


def _check(y, predicted, metric, pos_label):
    needs = Requirements(at_least={metric: 0.5}, pos_label=pos_label)
    return needs.check_predictions(y, predicted).certificates[0]


def _in_batches(y, predicted, metric, pos_label):
    test = Requirements(at_least={metric: 0.5}, pos_label=pos_label).start()
    return test.update(y, predicted).verdict_.certificates[0]


def _run(words, y, predicted):
    pd.DataFrame({"truth": y, "answer": predicted}).to_csv("cases.csv", index=False)
    columns = ["--label", "truth", "--prediction", "answer"]
    if main([*words, "cases.csv", *columns, "-o", "out.json"]) == 1:
        raise ValueError("The command refused the file.")
    with open("out.json") as file:
        return file.read()


def _certify_command(y, predicted, metric, pos_label):
    words = ["certify", f"--metric={metric}", f"--pos-label={pos_label}"]
    return Certificate.from_json(_run(words, y, predicted))


def _check_command(y, predicted, metric, pos_label):
    with open("needs.toml", "w") as file:
        file.write(f"pos_label = {pos_label!r}\n[at_least]\n{metric} = 0.5\n")
    return Verdict.from_json(_run(["check", "needs.toml"], y, predicted)).certificates[0]


DOORS = _arrays, _function, _check, _in_batches, _certify_command, _check_command
# The true labels, the answers, the positive class, and whether the odd rows have no answer.
MESSY = {
    "another case": (words(Y), words(PREDICTED, "No", "YES"), "yes", False),
    "stray spaces": (oddly(words(Y), words(Y, " no", "yes\xa0")), words(PREDICTED), "yes", False),
    "numbers as text": (Y * 1.0, words(PREDICTED, "0", "1"), 1, False),
    "truth values": (Y == 1, words(PREDICTED, "0.0", "1.0"), 1, False),
    "missing answers": (words(Y), oddly(words(PREDICTED), "NA"), "yes", True),
    "timeouts": (words(Y), oddly(words(PREDICTED), "timeout"), "yes", True),
    "all at once": (words(Y), oddly(words(PREDICTED, "No ", " Yes"), "N/A"), "YES", True),
}
AMBIGUOUS = {
    "two spellings in a column": (oddly(words(Y), words(Y, "No", "Yes")), words(PREDICTED), "yes"),
    "a code for no label": (oddly(Y, -1), PREDICTED, 1),
    "an empty label": (oddly(words(Y), None), words(PREDICTED), "yes"),
    "another encoding": (words(Y), PREDICTED, "yes"),
    "scores for answers": (Y, SCORES.round(3), 1),
    "a positive class that is none": (words(Y), words(PREDICTED), "maybe"),
}


@pytest.fixture
def quietly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="ignore", category=CertificateWarning):
        yield


@pytest.mark.parametrize("case", MESSY)
def test_messy_columns_get_one_result_at_every_door(case, quietly):
    y, predicted, pos_label, lacks_answers = MESSY[case]
    unanswered = IS_ODD & lacks_answers
    wrong = (Y != PREDICTED) | unanswered
    counted = {"accuracy": Y >= 0, "recall": Y == 1, "precision": (PREDICTED == 1) | unanswered}
    for metric, rows in counted.items():
        k, n = wrong[rows].sum(), rows.sum()
        for door in DOORS:
            found = door(y, predicted, metric, pos_label)
            assert (found.n_samples, found.observed) == (n, pytest.approx(1 - k / n)), door
            if door is not _in_batches:
                assert found.bound == pytest.approx(1 - beta.isf(0.05, k + 1, n - k))
        monitor = CertificateMonitor(_arrays(y, predicted, metric, pos_label))
        assert f"Seen since: {1 - k / n:.2%} on {n} rows" in monitor.update(y, predicted).summary()


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("case", AMBIGUOUS)
def test_columns_with_two_readings_are_refused_at_every_door(case, door, quietly):
    y, predicted, pos_label = AMBIGUOUS[case]
    with pytest.raises(ValueError, match=r"holds|missing values|pos_label must|refused"):
        door(y, predicted, "recall", pos_label)


def test_score_columns_are_matched_to_classes_by_name():
    y = words(Y, "ham", "spam")
    for scores in {"spam": SCORES, "ham": 1 - SCORES}, {"p_ham": 1 - SCORES, "p_spam": SCORES}:
        table = certify_predictions(y, None, "brier", scores=pd.DataFrame(scores), pos_label="spam")
        assert table["brier"].observed == pytest.approx(brier_score_loss(Y, SCORES))
    with pytest.raises(ValueError, match="is named 'ham', but the positive class is 'spam'"):
        certify_predictions(
            y, None, "brier", scores=pd.Series(SCORES, name="ham"), pos_label="spam"
        )


def test_columns_of_logits_are_normalised():
    shared = np.random.default_rng(3).normal(0, 2, len(Y))
    table = certify_predictions(
        Y, None, ["roc_auc", "brier"], scores=np.c_[shared, shared + MARGIN]
    )
    assert table["roc_auc"].observed == pytest.approx(roc_auc_score(Y, SCORES))
    assert table["brier"].observed == pytest.approx(brier_score_loss(Y, SCORES))


def test_scores_that_run_against_the_predictions_are_refused():
    with pytest.raises(ValueError, match="the confidence in whichever class was predicted"):
        certify_predictions(Y, PREDICTED, "roc_auc", scores=np.maximum(SCORES, 1 - SCORES))
    with pytest.raises(ValueError, match="runs against the predictions"):
        certify_predictions(Y, PREDICTED, "roc_auc", scores=1 - SCORES)


def test_series_that_each_lost_another_row_are_not_paired_by_position():
    y, new = pd.Series(Y).drop(0), pd.Series(PREDICTED).drop(0)
    with pytest.raises(ValueError, match="incumbent has another index than y"):
        certify_predictions(y, new, "difference(error)", incumbent=pd.Series(Y).drop(599))


def test_tensors_of_any_kind():
    for scores in torch.tensor(SCORES, requires_grad=True), torch.tensor(SCORES).bfloat16():
        table = certify_predictions(list(torch.tensor(Y)), None, "roc_auc", scores=scores)
        assert table["roc_auc"].observed == pytest.approx(roc_auc_score(Y, scores.tolist()))


def test_a_pipelines_dicts_get_the_cure():
    with pytest.raises(ValueError, match=r'\[answer\["label"\] for answer in answers\]'):
        certify_predictions(["a", "b"], [{"label": "a", "score": 0.9}] * 2)


@pytest.mark.filterwarnings("ignore::pacbayes_sklearn.CertificateWarning")
def test_open_ended_answers_are_counted_and_compared():
    truth = [f"city {i}" for i in range(300)]
    wordy = [name if i % 2 else f"It is {name}" for i, name in enumerate(truth)]
    miss = Loss(lambda y, q: np.array([a not in b for a, b in zip(y, q, strict=True)]), upper=1)
    table = certify_predictions(truth, wordy, [miss, "error"])
    assert (table["loss"].observed, table["error"].observed) == (0, 0.5)
    table = certify_predictions(truth, truth, "difference(error)", incumbent=wordy)
    assert table["difference"].observed == -0.5


def test_a_timeout_is_no_free_class_where_its_rows_are_unlabelled():
    y = np.array(["fraud", *["fine"] * 9] * 200)
    predicted = np.where(np.arange(2000) % 20 == 0, "timeout", y)
    cost = Cost({("fraud", "fine"): 100, ("fine", "fraud"): 5})
    some = np.where(rows_to_label(predicted, [cost]), y, None)
    with pytest.raises(ValueError, match="it may be a class or a failure to answer"):
        certify_predictions(some, predicted, [cost])
    with pytest.warns(CertificateWarning, match="100 of the 2,000 answers"):
        table = certify_predictions(some, predicted, [cost], classes=["fine", "fraud"])
    assert table["cost"].observed == 100 / 20


def test_decisions_that_no_metric_reads_are_not_dropped_in_silence():
    with pytest.warns(CertificateWarning, match="None of these metrics uses decided="):
        table = certify_predictions(Y, PREDICTED, "recall", decided=~IS_ODD)
    assert table["recall"].n_samples == Y.sum()


def test_one_long_answer_takes_little_memory():
    y = ["yes", "no"] * 10_000
    tracemalloc.start()
    with pytest.warns(CertificateWarning, match="1 of the 20,000 answers"):
        certify_predictions(y, ["well " * 400, *y[1:]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # padded to the longest, they would take 160 MB


def test_a_difference_needs_just_the_labels_that_can_change_it():
    class Hesitant(Metric):
        columns = ("y", "predicted", "scores")

        def losses(self, y, predicted, scores):
            return np.where(y == predicted, 1 - scores, 1)

    both = {"incumbent": PREDICTED, "scores": SCORES, "incumbent_scores": SCORES**2}
    assert rows_to_label(PREDICTED, Difference(Hesitant()), **both).all()
    answers = oddly(PREDICTED, None)
    assert not rows_to_label(answers, "difference(selection_rate)", incumbent=Y).any()


def test_missing_answers_in_a_parquet_category_stay_missing(tmp_path):
    answers = pd.Categorical(oddly(words(Y), None))
    pd.DataFrame({"answer": answers}).to_parquet(tmp_path / "answers.parquet")
    column = parquet.read_table(tmp_path / "answers.parquet")["answer"]
    with pytest.warns(CertificateWarning, match="missing or unknown"):
        assert certify_predictions(words(Y), column)["error"].observed == IS_ODD.mean()


@pytest.mark.parametrize("code", [9, 255, -2, 88, -1])
def test_a_code_that_the_model_hardly_answers_is_no_negative_class(code):
    predicted = np.r_[-1, PREDICTED[1:]]
    with pytest.raises(ValueError, match="Leave unlabelled rows empty"):
        certify_predictions(oddly(Y, code), predicted, "npv", pos_label=1)


@pytest.mark.parametrize("form", ["{}_prob", "P({})", "prob.{}", "score:{}", "model_a_{}"])
def test_score_columns_are_matched_wherever_their_name_has_the_class(form):
    y, names = words(Y, "spam", "not spam"), [form.format("not_spam"), form.format("spam")]
    for order in names, names[::-1]:
        scores = pd.DataFrame(dict(zip(names, [SCORES, 1 - SCORES], strict=True)))[order]
        table = certify_predictions(y, None, "roc_auc", scores=scores, pos_label="not spam")
        assert table["roc_auc"].observed == pytest.approx(roc_auc_score(Y, SCORES))


def test_scores_that_name_the_other_class_or_have_another_index_are_refused():
    with pytest.raises(ValueError, match="positive class is 1"):
        certify_predictions(Y, None, "roc_auc", scores=pd.Series(1 - SCORES, name="prob_0"))
    assert certify_predictions(Y, None, "roc_auc", scores=pd.Series(SCORES, name="fold_0"))
    shuffled = pd.Series(SCORES).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="another index"):
        certify_predictions(pd.Series(Y), None, "roc_auc", scores={0: 1 - shuffled, 1: shuffled})


def test_a_keyword_that_no_metric_reads_is_named():
    with pytest.warns(CertificateWarning, match="uses decided="):
        certify_predictions(Y, PREDICTED, "difference(error)", incumbent=1 - Y, decided=IS_ODD)
    with pytest.warns(CertificateWarning, match="uses y_range="):
        certify_predictions(Y, SCORES, "absolute_error(0, 1)", y_range=(0, 100))
