"""
Recall and profit from a stratified review
==========================================

A model picks the customers who get an offer to stay. Suppose that it is costly to find out who was
really about to leave, so we can review only 900 of them. A random sample would hold few of those
with a high score. So we divide the customers into three bands of score, called *strata*, and review
300 from each. ``population=`` tells how large each band is, and the claims are about all customers.

The table is IBM's "Telco customer churn" sample, whose customers are fictional. The profits are
made up. Run ``python examples/stratified_review.py``.
"""

import pandas as pd
from real_data import load_raw
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from pacbayes_sklearn import CertifiedClassifier, certify_predictions
from pacbayes_sklearn.metrics import Gain

X, y = load_raw("telco_churn")
X = X.drop(columns="customerID", errors="ignore")
X_past, X_now, y_past, y_now = train_test_split(X, y, train_size=2000, random_state=0)
model = CertifiedClassifier(LogisticRegression(), random_state=0).fit(X_past, y_past)

# Fix the bands and the rule before seeing a label. The top band gets the offer.
customers = pd.DataFrame({"score": model.predict_proba(X_now)[:, 1]}, index=X_now.index)
customers["band"] = pd.cut(customers.score, [-1, 0.1, 0.3, 1], labels=["low", "middle", "high"])
customers["predicted"] = (customers.band == "high").map({True: "Yes", False: "No"})

# The draws must be independent, so a customer may be drawn twice, and then counts twice.
review = customers.groupby("band", observed=True).sample(300, replace=True, random_state=0)
left = y_now.loc[review.index]  # here, a real review would wait for its labels

# An offer earns 150 if the customer was about to leave, and otherwise wastes 40.
profit = Gain({("Yes", "Yes"): 150, ("No", "Yes"): -40})
table = certify_predictions(
    left,
    review.predicted,
    ["recall", profit],
    pos_label="Yes",
    strata=review.band,
    population=customers.band.value_counts().to_dict(),
)
print(table)

# Telco has every label, so we can look at what a real review never sees.
offered = customers.predicted == "Yes"
true_recall = offered[y_now == "Yes"].mean()
true_profit = (offered * y_now.map({"Yes": 150, "No": -40})).mean()
print(f"\nOn all {len(customers):,}: recall {true_recall:.2%}, mean profit {true_profit:.2f}")
