"""Recursive PAC-Bayes (Wu, Zhang, Chérief-Abdellatif and Seldin, 2024)."""

from __future__ import annotations

from numbers import Integral
from typing import Any, ClassVar

from .._fit.protocol import Certifier, Learner, Schema
from .._nn.pacbayes.certifiers import RecursiveCertifier
from .._nn.train.mlp_learner import MLPLearner
from .._sklearn_private import Interval
from . import networks, shares
from .docstrings import documented
from .networks import PosteriorClassifier
from .parameters import AUTO, Constraints, store_parameters


@documented
class RecursivePACBayesClassifier(PosteriorClassifier):
    """A stochastic neural classifier certified from a random prior, in stages.

    The rows are split into blocks that double in size. Each stage's posterior trains on the
    blocks so far and is the next stage's prior, so every row serves both to learn and to
    bound. The certificate is looser than one from a learnt prior, and much tighter than one
    stage from a random prior once there are thousands of rows.

    Parameters
    ----------
    {layers}
    n_stages : int or "auto", default="auto"
        The number of blocks. "auto" makes the first hold about 2,000 rows, with at least two
        stages if there are 200 rows.
    prior_fraction : float or "auto", default="auto"
        The share of rows set aside to fit the preprocessor. "auto" is 0, unless the table has
        non-numeric columns or your `preprocessor` learns from rows.
    prior_scale : float or "auto", default="auto"
        σ0, the first prior's spread. "auto" follows the size of the initial weights.
    {posterior}
    {terms}
    {declared_classes}
    {network}

    Attributes
    ----------
    {attributes}
    {history}

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(1000, centers=[[-2, -2], [2, 2]], random_state=0)
    >>> model = RecursivePACBayesClassifier(random_state=0).fit(X, y)
    >>> model.certificate_.n_samples, len(model.certificate_.stages)
    (1000, 2)
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **networks.POSTERIOR,
        **networks.LAYERS,
        "n_stages": [AUTO, Interval(Integral, 1, 30, closed="both")],
    }

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        n_stages: int | str = "auto",
        prior_fraction: float | str = "auto",
        prior_scale: float | str = "auto",
        weight_distribution: str = "gaussian",
        kl_weight: float = 1.0,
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
        share = shares.for_preprocessor(self.preprocessor, self.prior_fraction, schema)
        posterior = networks.posterior_settings(self, schema)
        fields = networks.learner_settings(self, schema, share, None)
        learner = MLPLearner(**networks.layers(self), **fields)
        return learner, RecursiveCertifier(n_stages=self.n_stages, **posterior)
