"""The methods that only the network classifiers have."""

from __future__ import annotations

import copy
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from .._data.split import Seeds
from .._nn.pacbayes import defaults
from .._nn.pacbayes.sampled_answers import Sampler
from .._nn.predictors import FixedNetwork, SampledNetwork
from .._nn.train import runtime
from .._nn.train.adapter import Scorer
from .networks import MAX_DRAWS, MAX_TRIALS


def posterior_of(model: Any) -> SampledNetwork:
    return model._fitted_.posterior or model._fitted_.predictor


def _by_layer(model: Any, *, prior: bool) -> dict[str, Bunch]:
    check_is_fitted(model)
    layers = posterior_of(model).network.by_layer(prior=prior)
    return {
        name.removeprefix("module."): Bunch(
            mean=mean.numpy(), scale=scale.numpy(), kl=max(float(kl.sum()), 0.0)
        )
        for name, (mean, scale, kl) in layers.items()
    }


def _in_own_precision(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    dtype = next(module.parameters()).dtype
    return tuple(x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs)


class NetworkMethods:
    """For a `CertifiedEstimator` whose predictor is a network."""

    @property
    def module_(self: Any) -> nn.Module:
        """A copy of the certified ``torch.nn.Module``, on the CPU and in evaluation mode.

        It takes rows as `preprocessor_` gives them. Its weights are the certified ones, in
        float64 wherever the module allows that, and it converts float32 rows to match.
        """
        check_is_fitted(self)
        if not isinstance(self._fitted_.predictor, FixedNetwork):
            raise AttributeError(
                "A stochastic predictor draws a network for each row, so no single module_ is "
                'certified. Read posterior_, or fit with predictor="draw".'
            )
        network = self._fitted_.predictor.network
        module = copy.deepcopy(network.module if isinstance(network, Scorer) else network)
        module.register_forward_pre_hook(_in_own_precision)
        return module


class PosteriorMethods(NetworkMethods):
    """For a `CertifiedEstimator` that keeps a posterior."""

    def _draw_terms(self: Any) -> dict[str, Any]:
        """The fields of `FixedModel` with which a drawn network counts as a fixed one."""
        evidence, settings = self.certificate_.evidence, self.certificate_.record["parameters"]
        usual_spacing = defaults.level_spacing(settings["prior"], settings["objective"])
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
        return _by_layer(self, prior=True)

    @property
    def posterior_(self) -> dict[str, Bunch]:
        """For each random parameter, by name: copies of its `mean` and `scale`, and its `kl`."""
        return _by_layer(self, prior=False)

    def predict_mean(self: Any, X: Any) -> NDArray[Any]:
        """Predict with the posterior's mean weights. **No certificate covers this.**"""
        blocks = self._blocks(X)
        return self.classes_[posterior_of(self).mean().labels(blocks, self._device)]

    def sample_predictions(
        self: Any, X: Any, n_draws: int = 100, random_state: Any = None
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
        n_rows = self._check_rows(X).shape[0]
        limit = min(MAX_DRAWS, MAX_TRIALS // 10 // n_rows)
        if not isinstance(n_draws, Integral) or not 1 <= n_draws <= limit:
            raise ValueError(
                f"n_draws must be a whole number from 1 to the limit for {n_rows:,} rows, "
                f"{limit:,}; got {n_draws!r}."
            )
        posterior, inputs = posterior_of(self), list(self._blocks(X))
        source = runtime.generator(Seeds.of(random_state)("sample"))
        with runtime.plain_torch(grad=False):
            networks = (
                FixedNetwork(posterior.network.fixed(weights, posterior.dtype))
                for weights in islice(posterior.network.draws(source), n_draws)
            )
            return self.classes_[np.stack([n.labels(inputs, self._device) for n in networks])]
