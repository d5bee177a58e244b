"""The default on text, beside TF-IDF with logistic regression, at a delta of 0.05.

    python -m examples.benchmarks.text

A score is the certificate that the fit's certification rows would give if they showed the error
that 2,000 other rows do.
"""

from __future__ import annotations

import warnings
from functools import cache
from itertools import product
from typing import Any

import pandas as pd
from scipy import stats
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from examples import runs
from examples.real_data import local_file
from pacbayes_sklearn import CertifiedClassifier, SelfCertifiedMLPClassifier
from pacbayes_sklearn.preprocessing import PretrainedEncoder

DELTA = 0.05
N_TEST, N_POOL = 2000, 2000  # the rows that are fitted on are drawn from the pool
SST2_CLASSES = ("a bad film, a negative review", "a good film, a positive review")
MINILM = PretrainedEncoder("sentence-transformers/all-MiniLM-L6-v2")
DEFAULT = SelfCertifiedMLPClassifier()
MODELS = {
    "TF-IDF, logistic": CertifiedClassifier(
        LogisticRegression(C=10, max_iter=1000), preprocessor=TfidfVectorizer()
    ),
    "TF-IDF, default": clone(DEFAULT).set_params(preprocessor=TfidfVectorizer()),
    "raw text": DEFAULT,
    "MiniLM": clone(DEFAULT).set_params(preprocessor=MINILM),
    "MiniLM, described": clone(DEFAULT).set_params(preprocessor=MINILM),
}


@cache
def load(corpus: str) -> pd.DataFrame:
    return pd.read_csv(local_file(corpus), nrows=N_TEST + N_POOL)


def score(model: Any, X_test: Any, y_test: Any) -> float:
    n_bound = model.certificate_.n_samples
    n_errors = (1 - model.score(X_test, y_test)) * n_bound
    return float(stats.beta.isf(DELTA, n_errors + 1, n_bound - n_errors))


def one_case(corpus: str, n_rows: int, seed: int, model: str, n_test: int) -> dict[str, float]:
    texts = load(corpus)
    test, rows = texts[:n_test], texts[N_TEST:].sample(n_rows, random_state=seed)
    classes: Any = sorted(set(texts.label))
    if model.endswith("described"):
        names = SST2_CLASSES if corpus == "sst2" else [name.replace("_", " ") for name in classes]
        classes = dict(zip(classes, names, strict=True))
    fitted = clone(MODELS[model]).set_params(classes=classes, random_state=seed)
    return {"score": score(fitted.fit(rows.text, rows.label), test.text, test.label)}


def main() -> None:
    parser = runs.options(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    args = runs.begin(parser)
    warnings.simplefilter("ignore")
    grid = ["banking77", "sst2"], [200, 1000], args.seeds, list(MODELS), [N_TEST]
    if args.quick:
        grid = ["sst2"], [100], args.seeds[:1], ["TF-IDF, logistic", "raw text"], [100]
    names = "corpus", "n_rows", "seed", "model", "n_test"
    cases = [dict(zip(names, case, strict=True)) for case in product(*grid)]
    results = runs.resume(args.out / "text.json", cases, one_case)
    table = results.pivot_table("score", ["corpus", "n_rows"], "model", sort=False)
    print(runs.markdown(table.reset_index()))


if __name__ == "__main__":
    main()
