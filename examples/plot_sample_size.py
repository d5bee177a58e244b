"""
How many rows does a certificate need?
======================================

A certificate is the observed error plus a margin for luck. The margin shrinks with the number of
certification rows, which are those that the model did not train on. A smaller δ, the chance that
the certificate is wrong, widens it surprisingly little.
"""

import matplotlib.pyplot as plt
import numpy as np

from pacbayes_sklearn import bounds

observed = 0.05
n_errors = np.unique(np.geomspace(2, 1000, 40).astype(int))
n_rows = 20 * n_errors

_, ax = plt.subplots(layout="constrained")
for delta in (0.001, 0.01, 0.05):
    certified = bounds.binomial_bound(n_errors, n_samples=n_rows, delta=delta)
    ax.plot(n_rows, certified, label=f"certified at δ = {delta}")
    needed = bounds.required_sample_size(0.07, empirical_risk=observed, delta=delta)
    print(f"At δ = {delta}, certifying 7% when 5% is observed takes {needed:,} rows.")
ax.axhline(observed, color="black", linestyle=":", label="observed")
ax.set(xscale="log", xlabel="Certification rows", ylabel="Error rate", ylim=(0, None))
ax.legend()
plt.show()
