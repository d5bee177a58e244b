"""
Quickstart
==========

Fit a classifier on data bundled with scikit-learn, and read its guarantee.
"""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from pacbayes_sklearn import Certificate, SelfCertifiedMLPClassifier

X, y = load_breast_cancer(return_X_y=True)
# The certificate needs no test set. This one is here only so that you can compare.
X_fit, X_test, y_fit, y_test = train_test_split(X, y, test_size=0.2, random_state=0)

model = SelfCertifiedMLPClassifier(delta=0.05, random_state=0).fit(X_fit, y_fit)
print(model.certificate_.summary())
print(f"\nError on {len(y_test)} other rows: {1 - model.score(X_test, y_test):.2%}")

text = model.certificate_.to_json()  # hand this to an auditor, who needs no torch to check it
print("Read back and verified:", Certificate.from_json(text))
