"""The classifiers whose network this package designs, and what a user's own module shares."""

import copy
from collections.abc import Mapping
from itertools import islice, pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Bunch
from torch import nn

from .._data.encoder import TableEncoder
from .._data.split import Seeds
from .._evidence.pac_bayes import RELAXATIONS
from .._fit.holdout import HoldOutCertifier
from .._fit.protocol import Certifier, Learner, Schema
from .._nn.blend.learner import EFFORTS, BlendLearner, TreeBlendLearner
from .._nn.pacbayes.certifiers import MC_SHARE, PACBayesCertifier, RecursiveCertifier, level_spacing
from .._nn.pacbayes.evaluation import Sampler
from .._nn.pacbayes.stochastic import DISTRIBUTIONS
from .._nn.predictors import FixedNetwork, SampledNetwork
from .._nn.train import runtime
from .._nn.train.adapter import Scorer
from .._nn.train.learner import CostedMLPLearner, MLPLearner
from .._nn.train.loop import TrainingSettings
from .._nn.train.mlp import ACTIVATIONS
from .._parameters import COUNT, NON_NEGATIVE, OPEN_UNIT, POSITIVE, parameter, with_parameters
from .._sklearn_private import Interval
from .base import CertifiedEstimator, ClassifierMethods
from .parameters import default_parameters, documented, preprocessor_share, training_share

MAX_DRAWS = 10**7
MAX_TRIALS = 10**10
_SINGLE_NETWORK: dict[str, Any] = {"hidden": (100, 100), "activation": "relu", "dropout": 0.1}

BELOW_ONE = Interval(Real, 0, 1, closed="left")
_SIZES, _PRIOR_EPOCHS = ("array-like", COUNT), Interval(Integral, 0, 10**6, closed="both")


def layers(model: Any) -> dict[str, Any]:
    sizes = model.hidden_layer_sizes
    hidden = np.atleast_1d(_SINGLE_NETWORK["hidden"] if isinstance(sizes, str) else sizes).tolist()
    if not all(isinstance(size, int) and size > 0 for size in hidden):
        raise ValueError(f"hidden_layer_sizes must be positive integers; got {sizes}.")
    return {"hidden": tuple(hidden), "activation": model.activation}


def mlp_learner(model: Any, fields: dict[str, Any], dropout: float | str, *own: str) -> MLPLearner:
    """A blend, unless the user has described a single network, perhaps by the `own` parameters."""
    names = "hidden_layer_sizes", "activation", "solver", "momentum", "batch_size", *own
    values, usual = model.get_params(deep=False), default_parameters(type(model))
    changed = [n for n in names if not (isinstance(values[n], str) and values[n] == usual[n])]
    if changed and model.effort == "thorough":
        raise ValueError(
            f'effort="thorough" trains a blend of its own design, but {", ".join(changed)} '
            'describe a single network. Leave those at their defaults, or use effort="auto".'
        )
    fields = {**fields, **layers(model)}
    fields["dropout"] = _SINGLE_NETWORK["dropout"] if dropout == "auto" else dropout
    if changed:
        return MLPLearner(**fields)
    if model.effort == "fast":
        return CostedMLPLearner(**fields)
    return BlendLearner(effort=model.effort, **fields)


def tree_blend_learner(model: Any, share: float) -> TreeBlendLearner:
    """The learner of a wrapper's ``estimator="auto"``, whose network has every default."""
    return TreeBlendLearner(
        training_share=share,
        preprocessor=TableEncoder() if isinstance(model.preprocessor, str) else model.preprocessor,
        device=torch.device("cpu"),
        settings=TrainingSettings(name="network", verbose=model.verbose),
        effort="auto",
        **_SINGLE_NETWORK,
    )


def training_settings(model: Any, phase: str, prefix: str = "", **more: Any) -> TrainingSettings:
    """The settings of the phase whose rate and epochs are the parameters with this `prefix`."""
    return TrainingSettings(
        name=phase,
        rate=getattr(model, f"{prefix}learning_rate_init"),
        epochs=getattr(model, f"{prefix}max_iter"),
        callbacks=tuple(model.callbacks or ()),
        **_some(model, "solver", "momentum", "batch_size", "class_weight", "verbose"),
        **more,
    )


def _some(model: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(model, name) for name in names}


def learner_settings(
    model: Any, schema: Schema, share: float, settings: TrainingSettings | None
) -> dict[str, Any]:
    """The fields that every `NetworkLearner` has. It trains on this `share` of the rows."""
    is_auto, has_module = isinstance(model.preprocessor, str), hasattr(model, "module")

    def work() -> int:
        if has_module:
            return schema.n_rows * runtime.work_per_row(model._instance(), schema.row_size)
        sizes = schema.row_size, *layers(model)["hidden"], 1
        return schema.n_rows * sum(a * b for a, b in pairwise(sizes))

    replayed = not (model.callbacks or schema.is_sparse or has_module)
    return {
        "training_share": share,
        "preprocessor": TableEncoder(learn=share > 0) if is_auto else model.preprocessor,
        "device": runtime.device_for_fit(model.device, work, replayed=replayed),
        "settings": settings,
    }


def posterior_settings(model: Any, schema: Schema) -> dict[str, Any]:
    """The fields that every `PosteriorCertifier` has."""
    if model.mc_delta != "auto" and model.mc_delta >= model.delta:
        raise ValueError(
            f"mc_delta={model.mc_delta} is a part of delta={model.delta}, so it must be smaller."
        )
    draws = 1 if model.n_mc_draws == "auto" else int(model.n_mc_draws)
    if draws > MAX_DRAWS or draws * schema.n_rows > MAX_TRIALS:
        raise ValueError(
            f"n_mc_draws={draws:,} on {schema.n_rows:,} rows would not finish: the limit is "
            f'{MAX_DRAWS:,} draws, and {MAX_TRIALS:,} draws × rows. Use n_mc_draws="auto".'
        )
    is_auto = model.mc_delta == "auto"
    return {
        **_some(model, "delta", "prior_scale", "weight_distribution", "kl_weight", "n_mc_draws"),
        "settings": training_settings(model, "posterior"),
        "mc_share": MC_SHARE if is_auto else float(model.mc_delta / model.delta),
    }


def self_certified(model: Any, schema: Schema) -> tuple[dict[str, Any], PACBayesCertifier]:
    """The fields of a self-certified estimator's `NetworkLearner`, and its certifier."""
    method, is_learnt = model.bound, model.prior == "learned"
    needed = {"binomial": "draw", **dict.fromkeys(RELAXATIONS, "stochastic")}.get(method)
    if needed not in (None, model.predictor):
        subject = "one drawn network" if needed == "draw" else "the stochastic predictor"
        raise ValueError(
            f'bound="{method}" certifies {subject}. Use predictor="{needed}", or a bound that '
            'serves both predictors: "catoni" or "kl".'
        )
    if method == "auto":
        method = "binomial" if model.predictor == "draw" else "catoni" if is_learnt else "kl"
    share = model.prior_fraction
    if not is_learnt:
        share = preprocessor_share(model.preprocessor, share, schema)
    elif share == "auto":
        share = training_share(schema)
    elif share == 0:
        raise ValueError('A learned prior needs rows. Raise prior_fraction, or use prior="random".')

    smoothing = getattr(model, "label_smoothing", "auto")
    settings = training_settings(model, "prior", "prior_", smoothing=smoothing)
    learner = learner_settings(model, schema, share, settings if is_learnt else None)
    learner["estimates_error"] = is_learnt and method == "catoni"
    own = _some(model, "prior", "objective", "predictor", "min_probability", "n_candidates")
    return learner, PACBayesCertifier(method=method, **own, **posterior_settings(model, schema))


def _in_own_precision(module: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
    def cast(x: Any) -> Any:
        return x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x

    dtype = next(module.parameters()).dtype
    return tuple(map(cast, args)), {name: cast(x) for name, x in kwargs.items()}


@with_parameters
class NetworkClassifier(ClassifierMethods, CertifiedEstimator):
    """An estimator whose predictor is a network."""

    classes: Any = parameter("array-like", Mapping, None, default=None)
    class_weight: Any = parameter({"balanced"}, dict, None, default=None)
    solver: str = parameter({"adam", "sgd"}, default="adam")
    learning_rate_init: float | str = parameter(POSITIVE, default="auto")
    momentum: float | str = parameter(BELOW_ONE, default="auto")
    batch_size: int | str = parameter(COUNT, default="auto")
    max_iter: int | str = parameter(Interval(Integral, 1, 10**6, closed="both"), default="auto")
    callbacks: Any = parameter(list, tuple, None, default=None)
    device: Any = parameter(str, torch.device, default="auto")

    @property
    def module_(self) -> nn.Module:
        """A copy of the certified ``torch.nn.Module``, on the CPU and in evaluation mode.

        It takes rows as `preprocessor_` gives them. Its weights are the certified ones, in
        float64 wherever the module allows that, and it converts float32 rows to match.
        """
        if not isinstance(self._model.predictor, FixedNetwork):
            raise AttributeError(
                "A stochastic predictor draws a network for each row, so no single module_ is "
                'certified. Read posterior_, or fit with predictor="draw".'
            )
        network = self._model.predictor.network
        module = copy.deepcopy(network.module if isinstance(network, Scorer) else network)
        module.register_forward_pre_hook(_in_own_precision, with_kwargs=True)
        return module


@with_parameters
class BlendClassifier(NetworkClassifier):
    """An estimator whose network is the default blend, unless the user describes a single one."""

    hidden_layer_sizes: Any = parameter(*_SIZES, default="auto", kw_only=False)
    activation: str = parameter(set(ACTIVATIONS), default="relu", kw_only=False)
    effort: str = parameter({"fast", *EFFORTS}, default="auto")
    label_smoothing: float | str = parameter(BELOW_ONE, default="auto")


@with_parameters
class PosteriorClassifier(NetworkClassifier):
    """An estimator that keeps a posterior."""

    prior_fraction: float | str = parameter(BELOW_ONE, default="auto")
    prior_scale: float | str = parameter(Interval(Real, 1e-8, 1e3, closed="both"), default="auto")
    weight_distribution: str = parameter(set(DISTRIBUTIONS), default="gaussian")
    kl_weight: float = parameter(NON_NEGATIVE, default=1.0)
    mc_delta: float | str = parameter(POSITIVE, default="auto")
    n_mc_draws: int | str = parameter(COUNT, default="auto")

    @property
    def _posterior(self) -> SampledNetwork:
        return self._model.posterior or self._model.predictor

    def _by_layer(self, *, prior: bool) -> dict[str, Bunch]:
        layers = self._posterior.network.by_layer(prior=prior)
        return {name.removeprefix("module."): layer for name, layer in layers.items()}

    def _draw_terms(self: Any) -> dict[str, Any]:
        """The fields of `FixedModel` with which a drawn network counts as a fixed one."""
        evidence, settings = self.certificate_.evidence, self.certificate_.record["parameters"]
        usual_spacing = level_spacing(settings["prior"], settings["objective"])
        return {
            "predictor": "draw",
            "kl": evidence.kl,
            "log_density_ratio": evidence.log_density_ratio,
            "level_spacing": getattr(evidence, "level_spacing", usual_spacing),
        }

    def _sampler(self, X: Any, groups: Any) -> Sampler:
        return Sampler(self, X, groups)

    @property
    def prior_(self) -> dict[str, Bunch]:
        """The prior, in the form of `posterior_`. In a recursive fit, the last stage's."""
        return self._by_layer(prior=True)

    @property
    def posterior_(self) -> dict[str, Bunch]:
        """For each random parameter, by name: copies of its `mean` and `scale`, and its `kl`."""
        return self._by_layer(prior=False)

    def predict_mean(self, X: Any) -> NDArray[Any]:
        """Predict with the posterior's mean weights. **No certificate covers this.**"""
        blocks = self._model.blocks(X)
        return self.classes_[self._posterior.mean().labels(blocks, self.device)]

    def sample_predictions(
        self, X: Any, n_draws: int = 100, random_state: Any = None
    ) -> NDArray[Any]:
        """Predict with fresh networks from the posterior, to see where they disagree.

        No certificate covers one of these networks, nor their vote.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to predict.
        n_draws : int, default=100
            The number of networks. Each predicts every row.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the draws.

        Returns
        -------
        ndarray of shape (n_draws, n_samples)
            Class labels.
        """
        n_rows = self._model.check_rows(X).shape[0]
        limit = min(MAX_DRAWS, MAX_TRIALS // 10 // n_rows)
        if not isinstance(n_draws, Integral) or not 1 <= n_draws <= limit:
            raise ValueError(
                f"n_draws must be a whole number from 1 to the limit for {n_rows:,} rows, "
                f"{limit:,}; got {n_draws!r}."
            )
        posterior, inputs = self._posterior, list(self._model.blocks(X))
        source = runtime.generator(Seeds.of(random_state)("sample"))
        with runtime.plain_torch(grad=False):
            draws = islice(posterior.network.draws(source), n_draws)
            networks = (FixedNetwork(posterior.network.fixed(w, posterior.dtype)) for w in draws)
            return self.classes_[np.stack([n.labels(inputs, self.device) for n in networks])]


@with_parameters
class OneStageClassifier(PosteriorClassifier):
    """An estimator with one prior and one posterior."""

    prior: str = parameter({"learned", "random"}, default="learned")
    prior_max_iter: int | str = parameter(_PRIOR_EPOCHS, default="auto")
    prior_learning_rate_init: float | str = parameter(POSITIVE, default="auto")
    objective: Any = parameter({"bound", "bbb", *RELAXATIONS}, callable, default="bound")
    bound: str = parameter({"auto", "kl", "catoni", "binomial", *RELAXATIONS}, default="auto")
    predictor: str = parameter({"draw", "stochastic"}, default="draw")
    min_probability: float = parameter(OPEN_UNIT, default=1e-4)


@documented
@with_parameters
class SelfCertifiedMLPClassifier(BlendClassifier, OneStageClassifier):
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
    {network}

    Attributes
    ----------
    {network_attributes}
    {prior_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = SelfCertifiedMLPClassifier(random_state=0).fit(X, y)
    >>> model.risk_certificate_ < 0.1
    True
    """

    prior_dropout: float | str = parameter(BELOW_ONE, default="auto")

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        learner, certifier = self_certified(self, schema)
        dropout = self.prior_dropout if self.prior == "learned" else 0
        own = "prior", "prior_dropout", "prior_learning_rate_init", "prior_max_iter"
        return mlp_learner(self, learner, dropout, *own), certifier


@documented
@with_parameters
class ERMTestBoundClassifier(BlendClassifier):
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
    {network}

    Attributes
    ----------
    {network_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> ERMTestBoundClassifier(random_state=0).fit(X, y).risk_certificate_ < 0.1
    True
    """

    bound: str = parameter({"binomial", "chernoff"}, default="binomial")
    holdout_fraction: float | str = parameter(OPEN_UNIT, default="auto")
    alpha: float | str = parameter(NON_NEGATIVE, default="auto")
    dropout: float | str = parameter(BELOW_ONE, default="auto")

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        share = training_share(schema, self.holdout_fraction)
        chosen: Any = {"weight_decay": self.alpha, "smoothing": self.label_smoothing}
        settings = training_settings(self, "network", **chosen)
        fields = learner_settings(self, schema, share, settings)
        own = "alpha", "dropout", "learning_rate_init", "max_iter"
        return mlp_learner(self, fields, self.dropout, *own), HoldOutCertifier(self.bound)


@documented
@with_parameters
class RecursivePACBayesClassifier(PosteriorClassifier):
    """A stochastic neural classifier certified from a random prior, in stages.

    The rows are split into blocks that double in size. Each stage's posterior trains on the
    blocks so far and is the next stage's prior, so every row serves both to learn and to
    bound. The certificate is looser than one from a learnt prior, and much tighter than one
    stage from a random prior once there are thousands of rows. The method is Recursive PAC-Bayes
    (Wu, Zhang, Chérief-Abdellatif and Seldin, 2024).

    Parameters
    ----------
    hidden_layer_sizes : tuple of int
        The width of each hidden layer.
    activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
        The hidden layers' activation.
    n_stages : int or "auto", default="auto"
        The number of blocks. "auto" makes the first hold about 2,000 rows, with at least two
        stages if there are 200 rows.
    prior_fraction : float or "auto", default="auto"
        The share of rows set aside to fit the preprocessor. "auto" is 0, unless the table has
        non-numeric columns or your `preprocessor` learns from rows.
    prior_scale : float or "auto", default="auto"
        σ0, the first prior's spread. "auto" follows the size of the initial weights.
    {posterior}
    {network}

    Attributes
    ----------
    {network_attributes}

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(1000, centers=[[-2, -2], [2, 2]], random_state=0)
    >>> model = RecursivePACBayesClassifier(random_state=0).fit(X, y)
    >>> model.certificate_.n_samples, len(model.certificate_.stages)
    (1000, 2)
    """

    hidden_layer_sizes: Any = parameter(*_SIZES, default=(100,), kw_only=False)
    activation: str = parameter(set(ACTIVATIONS), default="relu", kw_only=False)
    n_stages: Any = parameter(Interval(Integral, 1, 30, closed="both"), default="auto")

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        share = preprocessor_share(self.preprocessor, self.prior_fraction, schema)
        posterior = posterior_settings(self, schema)
        fields = learner_settings(self, schema, share, None)
        learner = MLPLearner(**layers(self), **fields)
        return learner, RecursiveCertifier(n_stages=self.n_stages, **posterior)
