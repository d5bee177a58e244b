"""The self-certified multi-layer perceptron."""

from __future__ import annotations

from typing import Any, ClassVar

from .._fit.protocol import Certifier, Learner, Schema
from . import networks
from .docstrings import documented
from .networks import PosteriorClassifier
from .parameters import AUTO, BELOW_ONE, Constraints, store_parameters


@documented
class SelfCertifiedMLPClassifier(PosteriorClassifier):
    """A neural classifier with a PAC-Bayes certificate on its true error rate.

    A prior over weights is learnt on some rows, a posterior on all of them, and the rows that
    the prior never saw certify the result.

    Parameters
    ----------
    {blend}
    prior : {"learned", "random"}, default="learned"
        Centre the prior on a network trained on `prior_fraction` of the rows, or on the
        random initial weights. A random prior certifies on every row, far more loosely.
    {prior}
    prior_dropout : float or "auto", default="auto"
        A single network's dropout rate while it trains as the prior. "auto" is 0.1.
    {certification}
    {posterior}
    {terms}
    {declared_classes}
    {network}

    Attributes
    ----------
    {attributes}
    {history}
    {prior_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = SelfCertifiedMLPClassifier(random_state=0).fit(X, y)
    >>> model.risk_certificate_ < 0.1
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **networks.SELF_CERTIFIED,
        **networks.MLP,
        "prior_dropout": [AUTO, BELOW_ONE],
    }

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        activation: str = "relu",
        *,
        effort: str = "auto",
        label_smoothing: float | str = "auto",
        prior: str = "learned",
        prior_fraction: float | str = "auto",
        prior_scale: float | str = "auto",
        prior_max_iter: int | str = "auto",
        prior_learning_rate_init: float | str = "auto",
        prior_dropout: float | str = "auto",
        objective: str = "bound",
        bound: str = "auto",
        weight_distribution: str = "gaussian",
        predictor: str = "draw",
        kl_weight: float = 1.0,
        min_probability: float = 1e-4,
        mc_delta: float | str = "auto",
        n_mc_draws: int | str = "auto",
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
        learner, certifier = networks.self_certified(self, schema)
        dropout = self.prior_dropout if self.prior == "learned" else 0
        own = "prior", "prior_dropout", "prior_learning_rate_init", "prior_max_iter"
        return networks.mlp_learner(self, learner, dropout, *own), certifier
