"""A plainly trained network, certified on held-out rows."""

from __future__ import annotations

from typing import Any, ClassVar

from .._core import shares
from .._core.holdout import HoldOutCertifier
from .._core.protocol import Certifier, Learner, Schema
from .._nn.mlp_learner import MLPLearner
from . import networks
from .base import CertifiedEstimator
from .classifier_methods import ClassifierMethods
from .docstrings import documented
from .parameters import AUTO, BELOW_ONE, HOLD_OUT, NON_NEGATIVE, Constraints


@documented
class ERMTestBoundClassifier(ClassifierMethods, CertifiedEstimator):
    """A neural classifier trained on some rows and certified on the others.

    It is the network that :class:`SelfCertifiedMLPClassifier` uses as its prior, with a
    test-set bound. It is never refitted on the held-out rows, which would void the bound.

    Parameters
    ----------
    {layers}
    bound : {"binomial", "chernoff"}, default="binomial"
        The binomial bound is never the looser.
    {holdout}
    alpha : float or "auto", default="auto"
        Weight decay: decoupled for "adam", an L2 penalty for "sgd". "auto" is 0.2 and 0.
    dropout : float, default=0.1
        The dropout rate in training.
    {terms}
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
        **networks.LAYERS,
        **HOLD_OUT,
        "alpha": [AUTO, NON_NEGATIVE],
        "dropout": [BELOW_ONE],
    }

    def __init__(
        self,
        hidden_layer_sizes: Any = (100, 100),
        activation: str = "relu",
        *,
        bound: str = "binomial",
        holdout_fraction: float | str = "auto",
        alpha: float | str = "auto",
        dropout: float = 0.1,
        delta: float = 0.05,
        n_candidates: int = 1,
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
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.bound = bound
        self.holdout_fraction = holdout_fraction
        self.alpha = alpha
        self.dropout = dropout
        self.delta = delta
        self.n_candidates = n_candidates
        self.preprocessor = preprocessor
        self.class_weight = class_weight
        self.solver = solver
        self.learning_rate_init = learning_rate_init
        self.momentum = momentum
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        share = shares.before_holdout(self.holdout_fraction, schema)
        settings = networks.training_settings(self, "network", weight_decay=self.alpha)
        learner = MLPLearner(
            dropout=self.dropout,
            **networks.layers(self),
            **networks.learner_settings(self, schema, share, settings),
        )
        return learner, HoldOutCertifier(self.bound)
