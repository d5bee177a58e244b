"""The public `to_onnx`. It can be imported without the packages that it needs."""

import os
from pathlib import Path
from typing import Any

from .._certificate.table import CertificateTable
from .._certify.fitted_state import FittedModel
from .._certify.lookup import get_certificate, paid_certificate, unwrap
from .._certify.requirements.verdict import Verdict
from .._data.documents import frozen_encoders
from .._extras import needs_extra
from .._files import write_whole


def to_onnx(
    model: Any, path: str | os.PathLike[str], *, X: Any = None, verdict: Verdict | None = None
) -> None:
    """Write a fitted model, its preprocessing and its certificate to one ONNX file.

    The file has an input of shape (n_samples, 1) for each column, under the column's name:
    doubles for numbers, strings for text. Its outputs are ``label`` (``prediction`` for a
    regressor), then ``probabilities`` and ``decides`` if the model has ``predict_proba`` and
    ``decides``. It is written only if it answers as the model does on made-up rows, and on `X`.
    This needs the "onnx" extra.

    Parameters
    ----------
    model : estimator
        One of this package's fitted estimators, or a search over one. The file holds what
        :func:`get_certificate` returns, or all of ``certificates_``. Each is corrected for the
        number of candidates that a search compared.
    path : str or path-like
        The file to write.
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features), default=None
        Rows on which the file must also agree with the model. They are not stored.
    verdict : Verdict, default=None
        What :meth:`Requirements.check` gave for this model. It is stored whatever its outcome,
        and the ``verify`` and ``report`` commands show it.

    Raises
    ------
    ValueError
        If the model changed after `fit`, or the file would not do what `predict` does: for the
        stochastic predictor, dates, free text, or a part that has no faithful converter.

    Examples
    --------
    >>> import os, tempfile, onnxruntime
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from pacbayes_sklearn import CertifiedClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = CertifiedClassifier(DecisionTreeClassifier(), random_state=0).fit(X, y)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     to_onnx(model, path := os.path.join(folder, "iris.onnx"), X=X)
    ...     session = onnxruntime.InferenceSession(path)
    >>> session.run(["label"], {f"x{j}": X[::50, [j]] for j in range(4)})[0].tolist()
    [0, 1, 2]
    """
    with needs_extra("onnx"):
        from .graph import NotExportable
        from .inputs import compare, inputs_of
        from .onnx_record import attach
        from .parts import model_graph

    path, nesting = Path(path), unwrap(model)
    if outer := [name for name, step in nesting.steps if hasattr(step, "transform")]:
        raise NotExportable(
            f"the Pipeline steps {outer}, which lie outside the certified estimator",
            "Pass them as its preprocessor=, where the certificate covers them.",
        )
    final, certificate = nesting.estimator, get_certificate(model)
    for encoder in frozen_encoders([final]):
        raise NotExportable(
            f"{type(encoder).__name__}, whose tokenizer or image reader ONNX lacks",
            "Export a model that was fitted on its vectors, and run the encoder apart.",
        )
    if len(final.certificates_) > 1:
        paid = [paid_certificate(nesting, one) for one in final.certificates_.values()]
        certificate = CertificateTable(paid)
    if verdict is not None:
        _check_verdict(verdict, [model, *nesting.searches, final])
    X = None if X is None else nesting.model.check_rows(X)
    exported = model_graph(final, inputs := inputs_of(final, X))
    compare(exported, final, inputs, X)
    attach(exported, certificate, verdict)
    write_whole(path, exported.SerializeToString())


def _check_verdict(verdict: object, layers: list[Any]) -> None:
    """`layers` are the exported model and those inside it, which all predict alike."""
    if not isinstance(verdict, Verdict):
        raise TypeError(f"verdict must be what Requirements.check returns; got {verdict!r:.80}.")
    weights = FittedModel.of(layers[-1]).predictor.fingerprint()
    names = [type(layer).__name__ for layer in layers]
    verdict.verify()
    records = [certificate.record for certificate in verdict.certificates]
    if any(r.get("weights_sha256") != weights or r["estimator"] not in names for r in records):
        raise ValueError(
            "The verdict is not known to be about this model: it was reached on another, or from "
            "predictions alone. Pass what Requirements.check(model, X, y) gives for this one."
        )
