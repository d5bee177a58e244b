"""
Boosting beside the network, on a raw table
===========================================

Adult (Kohavi and Becker) is a census table with text columns, stray spaces and "?" for missing
values. Both models take it as it is. We mean to keep the tighter of two certificates, so each is
told ``n_candidates=2``, and the two then hold together. Run ``python examples/adult.py``.
"""

from real_data import load_raw
from sklearn.ensemble import HistGradientBoostingClassifier

from pacbayes_sklearn import CertifiedClassifier, SelfCertifiedMLPClassifier

X, y = load_raw("adult")
terms = {"delta": 0.05, "n_candidates": 2, "random_state": 0}
models = {
    "boosting": CertifiedClassifier(HistGradientBoostingClassifier(), **terms),
    "network": SelfCertifiedMLPClassifier(**terms),
}

for name, model in models.items():
    print(f"{name:<9}", model.fit(X, y).certificate_)

best = min(models, key=lambda name: models[name].risk_certificate_)
print(f"\nThe tighter is the {best} model's.\n\n{models[best].certificate_.summary()}")
