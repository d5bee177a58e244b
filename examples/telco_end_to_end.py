"""
From a raw table to a watched model
===================================

Fit a churn model with a guaranteed recall, export it, write the auditor's report, and watch it::

    python examples/telco_end_to_end.py TELCO_CSV

The table is IBM's "Telco customer churn" sample, whose customers are fictional. This needs pandas
and the ``onnx`` extra, and writes its files to the current folder.
"""

import subprocess
import sys
from pathlib import Path

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from pacbayes_sklearn import CertificateMonitor, CertifiedThresholdClassifier, to_onnx

shared = Path(__file__).resolve().parents[2] / "shared/data/telco_churn.csv.gz"
source = Path(sys.argv[1]) if sys.argv[1:] else shared
if not source.is_file():
    sys.exit(f"{source} is not there. Run: python telco_end_to_end.py TELCO_CSV")

# New customers' TotalCharges is a space. 2,400 rows stand in for eight weeks of use.
customers = pd.read_csv(source, index_col="customerID", na_values=" ")
past, future = train_test_split(customers, test_size=2400, random_state=0)

# %%
# Fit a model that is certified to find at least 80% of those who leave.
model = CertifiedThresholdClassifier(
    LogisticRegression(), metric="recall", target=0.8, pos_label="Yes", random_state=0
).fit(past.drop(columns="Churn"), past["Churn"])
print(model.certificates_, end="\n\n", flush=True)

# %%
# Ship one file. From that alone, an auditor verifies it and writes ``churn.html``.
to_onnx(model, "churn.onnx")
subprocess.run([sys.executable, "-m", "pacbayes_sklearn", "report", "churn.onnx"], check=True)

# %%
# Watch the recall. From week 6, a fault upstream records every contract as a two-year one.
monitor = CertificateMonitor(model.certificates_["recall"], alpha=0.01)
for week in range(1, 9):
    batch = future[300 * (week - 1) : 300 * week]
    if week >= 6:
        batch = batch.assign(Contract="Two year")
    monitor.update(batch["Churn"], model.predict(batch.drop(columns="Churn")))
    print(f"Week {week}: {'ALARM' if monitor.alarm_ else 'no alarm'}")
print(monitor)
Path("churn_monitor.json").write_text(monitor.to_json())
