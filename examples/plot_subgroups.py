"""
Recall and error in each region
===============================

One call certifies several metrics, overall and in each subgroup, and all the statements hold
together. In this made-up table of loans, the model sees less of what matters in the east. The
islands are as easy as the north, but they have few rows, so their margin is wide.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from pacbayes_sklearn import CertifiedClassifier, certify_metrics

rng = np.random.default_rng(0)
n = 8000
region = rng.choice(["north", "east", "islands"], n, p=[0.65, 0.3, 0.05])
X = pd.DataFrame({"debt": rng.normal(size=n), "region": region})
y = np.where(X.debt + rng.normal(0, np.where(region == "east", 1, 0.3)) > 0.7, "defaults", "repays")

model = CertifiedClassifier(LogisticRegression(), random_state=0).fit(X, y)
table = certify_metrics(model, X, y, ["recall", "error"], by="region", pos_label="defaults")
print(table.to_frame()[["metric", "subgroup", "direction", "bound", "observed"]].round(3))
table.plot()
plt.show()
