"""
LightGBM, from a raw table to a verified file
=============================================

Adult (Kohavi and Becker) is a census table with text columns, stray spaces and "?" for missing
values. LightGBM gets the text as categories, and stops early on some of the training rows. The ONNX
file holds the preprocessing, the trees and the certificate. It needs ``lightgbm`` and the ``onnx``
extra. Run ``python examples/adult_lightgbm.py``.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime
from lightgbm import LGBMClassifier
from real_data import load_raw

from pacbayes_sklearn import CertifiedClassifier, to_onnx

X, y = load_raw("adult")
booster = LGBMClassifier(n_estimators=1000, early_stopping_rounds=20, verbose=-1)
model = CertifiedClassifier(booster, random_state=0).fit(X, y)

print(f"{len(model.preprocessor_.categories_)} of {X.shape[1]} columns are categories.")
print(f"Early stopping kept {model.estimator_.best_iteration_} of 1,000 trees.\n")
print(model.certificate_, end="\n\n")

with TemporaryDirectory() as folder:
    path = Path(folder, "adult.onnx")
    to_onnx(model, path, X=X)  # written only if it answers as the model does

    # An auditor checks the certificate, and that the graph is the one that it is about.
    command = [sys.executable, "-m", "pacbayes_sklearn", "verify", path]
    print(subprocess.check_output(command, text=True))

    # A server needs only onnxruntime. Each column is one input, in the form that it had at fit.
    session = onnxruntime.InferenceSession(path)

inputs = {
    given.name: X[[given.name]].to_numpy(object if "string" in given.type else float)
    for given in session.get_inputs()
}
labels = session.run(["label"], inputs)[0]
print(f"The file and predict differ on {(labels != model.predict(X)).sum()} of {len(X):,} rows.")
