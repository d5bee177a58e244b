"""
A certificate from a plain Pipeline and grid search
===================================================

Encode a raw table with scikit-learn's own tools, tune the prior's scale with ``GridSearchCV``, and
read a true certificate off the winner. The classifier refits the steps ahead of it on its training
rows alone, and corrects its bound for the number of candidates.

The table is IBM's "Telco customer churn" sample, whose customers are fictional. Run
``python examples/telco_pipeline.py``.
"""

import pandas as pd
from real_data import load_raw
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from pacbayes_sklearn import SelfCertifiedMLPClassifier


def as_numbers(frame):
    """A new customer's TotalCharges is a space, which becomes a missing value."""
    return frame.apply(pd.to_numeric, errors="coerce")


# The certificate needs no test set. This one is kept only to compare with it.
X, X_test, y, y_test = train_test_split(*load_raw("telco_churn"), test_size=0.2, random_state=0)
numbers = ["tenure", "MonthlyCharges", "TotalCharges"]
categories = [name for name in X.columns if name not in [*numbers, "customerID"]]

clean = make_pipeline(FunctionTransformer(as_numbers), SimpleImputer(), StandardScaler())
encode = ColumnTransformer(
    [
        ("numbers", clean, numbers),
        ("categories", OneHotEncoder(handle_unknown="ignore"), categories),
    ]
)
pipeline = Pipeline([("encode", encode), ("model", SelfCertifiedMLPClassifier(random_state=0))])
search = GridSearchCV(pipeline, {"model__prior_scale": [0.001, 0.01, 0.1]}, cv=3).fit(X, y)

winner = search.best_estimator_[-1]
print(f"Best of {winner.certificate_.n_candidates} candidates: {search.best_params_}")
print(f"Certified error: at most {winner.risk_certificate_:.1%}")
print(f"Error on {len(y_test):,} other customers: {1 - search.score(X_test, y_test):.1%}")
