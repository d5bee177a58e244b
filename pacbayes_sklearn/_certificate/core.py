"""The public `Certificate`, and the one way to make it. Pickles name this module."""

from typing import Any

from .._evidence.base import Evidence
from .._evidence.frozen import FrozenMap
from . import sentences, serialization
from .display import notebook
from .statement import Statement


class Certificate(Statement):
    """With probability at least 1 - `delta`, the true error is at most `risk_bound`.

    For another metric than the error, read `bound`, or the sentence in :meth:`summary`.
    Estimators make certificates; read one back with :meth:`from_json`. What was counted is
    in `evidence`. The manual's page on certificates describes every field.

    Attributes
    ----------
    risk_bound : float
        The certified mean loss, such as the error rate, or the share of cases missed.
        ``float(certificate)`` is the same number.
    bound, observed : float
        The certified and the observed value, in the metric's own direction.
    interval : (float, float)
        The metric's lower and upper limit. Unless `two_sided`, one of them is trivial.
    delta : float
        The total probability that the statement is false.
    target : str
        The metric, such as "error" or "recall".
    method : str
        The bound used, such as "binomial". "mean" averages the classes' certificates in `parts`.
    predictor : {"draw", "stochastic", "deterministic"}
        What is certified: always what ``predict`` does.
    n_samples : int
        The number of independent rows (or groups) behind the bound.
    empirical_risk : float or None
        The mean loss observed on them; None if there are none.
    n_candidates : int
        How many models share `delta`.
    delta_spent : mapping of str to float
        Each use of `delta`. The entries sum to at most `delta`.
    assumptions, caveats : tuple of str
        What the statement rests on, and what was seen that may undermine it.
    leaked_steps : tuple of str
        Pipeline steps that were fitted on the certification rows. If any, nothing is guaranteed.
    record : mapping
        Versions, parameters, seed, and fingerprints of the data and the weights.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from pacbayes_sklearn import Certificate, certify_classifier
    >>> model = DecisionTreeClassifier().fit([[-1], [0]], [False, True])
    >>> unseen = range(-30, 29)
    >>> certificate = certify_classifier(model, [[x] for x in unseen], [x >= 0 for x in unseen])
    >>> round(float(certificate), 4)
    0.0495
    >>> Certificate.from_json(certificate.to_json()) == certificate
    True
    """

    def summary(self) -> str:
        """Say in plain text what is guaranteed, on what evidence and assumptions."""
        words = sentences.sentence(self), sentences.facts(self)
        return sentences.as_text(*words, self.caveats, self.assumptions)

    def to_json(self) -> str:
        """Write the certificate as JSON, with a format version and a checksum."""
        return serialization.dumps(serialization.CERTIFICATE, serialization.write(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Certificate":
        """Read and verify a certificate written by :meth:`to_json`.

        Raises
        ------
        ValueError
            If the text is malformed or in a newer format; its subclass
            `CertificateVerificationError` if it was edited.
        """
        with serialization.loads(text, serialization.CERTIFICATE) as (body, version):
            certificate = serialization.read(cls, body, version)
        certificate.verify()
        return certificate

    def __float__(self) -> float:
        return self.risk_bound

    def __repr__(self) -> str:
        names = ["delta", "method", "predictor", "n_samples"]
        names += [name for name in ("subgroup", "leaked_steps") if getattr(self, name)]
        head = f"risk_bound={sentences.ceiling(self.risk_bound)}"
        if self.target not in ("error", "class_error", "balanced_error") or (
            self.two_sided or self.sampling == "weighted"
        ):
            head = sentences.claim(self)
        return f"Certificate({head}, {', '.join(f'{n}={getattr(self, n)!r}' for n in names)})"

    def _repr_html_(self) -> str:
        rows = [row for row in sentences.facts(self) if row != sentences.methods([self])]
        return notebook(sentences.sentence(self), [*rows, ("Method", self.method)], self)


class ClassCertificates(FrozenMap):
    """Maps each class label to its `Certificate`. All of them hold together.

    Attributes
    ----------
    balanced : Certificate
        The bound on the mean of the classes' error rates. It is a statement by itself, with a
        delta of its own. Its JSON holds the classes' too.
    """

    def __init__(self, labels: list[Any], balanced: Certificate) -> None:
        super().__init__(dict(zip(labels, balanced.parts, strict=True)))
        self.balanced = balanced

    def summary(self) -> str:
        """Say in plain text what is guaranteed for each class."""
        return self.balanced.summary()

    def _repr_html_(self) -> str:
        return self.balanced._repr_html_()


def issue(evidence: Evidence, **terms: Any) -> Certificate:
    """Make a certificate from evidence."""
    return Certificate(risk_bound=1.0, empirical_risk=None, evidence=evidence, **terms)._reissued()
