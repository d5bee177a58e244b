"""
The strength of concrete
========================

How far off is a prediction of compressive strength, in megapascals? Each row of Concrete (Yeh) is a
mix and its age. One mix is often tested at several ages, and those rows are not independent, so
they are passed as a group: the certificates are about a new mix.
Run ``python examples/concrete.py``.
"""

from real_data import load_raw
from sklearn.ensemble import HistGradientBoostingRegressor

from pacbayes_sklearn import CertifiedRegressor

X, y = load_raw("concrete")
mix = X.groupby(list(X.columns.drop("age"))).ngroup()
print(f"{len(X):,} tests of {mix.nunique()} mixes\n")

# Ordinary concrete stays well below 120 MPa. The range comes from that, not from this table.
model = CertifiedRegressor(HistGradientBoostingRegressor(), y_range=(0, 120), random_state=0)
print(model.fit(X, y, groups=mix).certificate_.summary())

# A second statement, with a delta of its own: how often is a prediction within 10 MPa?
print("\n", model.set_params(tolerance=10).fit(X, y, groups=mix).certificate_, sep="")
