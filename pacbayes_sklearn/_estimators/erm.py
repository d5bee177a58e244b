"""A plainly trained network, certified on held-out rows."""

from __future__ import annotations

from typing import Any, ClassVar

from .._fit.holdout import HoldOutCertifier
from .._fit.protocol import Certifier, Learner, Schema
from . import networks, shares
from .docstrings import documented
from .networks import NetworkClassifier
from .parameters import AUTO, BELOW_ONE, HOLD_OUT, NON_NEGATIVE, Constraints, store_parameters


@documented
class ERMTestBoundClassifier(NetworkClassifier):
    """A neural classifier trained on some rows and certified on the others.

    It is the network that :class:`SelfCertifiedMLPClassifier` uses as its prior, with a
    test-set bound. It is never refitted on the held-out rows, which would void the bound.

    Parameters
    ----------
    {blend}
    bound : {"binomial", "chernoff"}, default="binomial"
        The binomial bound is never the looser.
    {holdout}
    alpha : float or "auto", default="auto"
        A single network's weight decay: decoupled for "adam", an L2 penalty for "sgd". "auto" is
        0.2 and 0.
    dropout : float or "auto", default="auto"
        A single network's dropout rate in training. "auto" is 0.1.
    {terms}
    {declared_classes}
    {network}

    Attributes
    ----------
    {attributes}
    {history}

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> ERMTestBoundClassifier(random_state=0).fit(X, y).risk_certificate_ < 0.1
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **networks.NETWORK,
        **networks.MLP,
        **HOLD_OUT,
        "alpha": [AUTO, NON_NEGATIVE],
        "dropout": [AUTO, BELOW_ONE],
    }

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        activation: str = "relu",
        *,
        effort: str = "auto",
        label_smoothing: float | str = "auto",
        bound: str = "binomial",
        holdout_fraction: float | str = "auto",
        alpha: float | str = "auto",
        dropout: float | str = "auto",
        delta: float = 0.05,
        n_candidates: int = 1,
        classes: Any = None,
        preprocessor: Any = "auto",
        class_weight: Any = None,
        solver: str = "adam",
        learning_rate_init: float | str = "auto",
        momentum: float | str = "auto",
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        callbacks: Any = None,
        device: Any = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        store_parameters(self, locals())

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        share = shares.before_holdout(self.holdout_fraction, schema)
        chosen = {"weight_decay": self.alpha, "smoothing": self.label_smoothing}
        settings = networks.training_settings(self, "network", **chosen)
        fields = networks.learner_settings(self, schema, share, settings)
        own = "alpha", "dropout", "learning_rate_init", "max_iter"
        return networks.mlp_learner(self, fields, self.dropout, *own), HoldOutCertifier(self.bound)
