"""From the network estimators' parameters to the settings of their learners and certifiers."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from .._data.encoder import TableEncoder
from .._evidence.pac_bayes import RELAXATIONS
from .._fit import shares
from .._fit.protocol import Schema
from .._nn.blend.costs import CostedMLPLearner
from .._nn.blend.learner import EFFORTS, BlendLearner
from .._nn.blend.trees import TreeBlendLearner
from .._nn.pacbayes import defaults
from .._nn.pacbayes.certifier import PACBayesCertifier
from .._nn.pacbayes.distributions import DISTRIBUTIONS
from .._nn.train import devices
from .._nn.train.mlp import ACTIVATIONS
from .._nn.train.mlp_learner import MLPLearner
from .._nn.train.schedule import TrainingSettings
from .._sklearn_private import Interval, StrOptions
from .parameters import (
    AUTO,
    BELOW_ONE,
    COMMON,
    COUNT,
    NON_NEGATIVE,
    OPEN_UNIT,
    POSITIVE,
    Constraints,
    default_parameters,
)

MAX_DRAWS = 10**7
MAX_TRIALS = 10**10
SINGLE_NETWORK_LAYERS = (100, 100)
SINGLE_NETWORK_DROPOUT = 0.1

NETWORK: Constraints = {
    **COMMON,
    "class_weight": [StrOptions({"balanced"}), dict, None],
    "solver": [StrOptions({"adam", "sgd"})],
    "learning_rate_init": [AUTO, POSITIVE],
    "momentum": [AUTO, BELOW_ONE],
    "batch_size": [AUTO, COUNT],
    "max_iter": [AUTO, Interval(Integral, 1, 10**6, closed="both")],
    "callbacks": [list, tuple, None],
    "device": [str, torch.device],
}
LAYERS: Constraints = {
    "hidden_layer_sizes": ["array-like", COUNT],
    "activation": [StrOptions(set(ACTIVATIONS))],
}
MLP: Constraints = {
    **LAYERS,
    "hidden_layer_sizes": [AUTO, *LAYERS["hidden_layer_sizes"]],
    "effort": [StrOptions({"fast", *EFFORTS})],
    "label_smoothing": [AUTO, BELOW_ONE],
}
POSTERIOR: Constraints = {
    **NETWORK,
    "prior_fraction": [AUTO, BELOW_ONE],
    "prior_scale": [AUTO, Interval(Real, 1e-8, 1e3, closed="both")],
    "weight_distribution": [StrOptions(set(DISTRIBUTIONS))],
    "kl_weight": [NON_NEGATIVE],
    "mc_delta": [AUTO, POSITIVE],
    "n_mc_draws": [AUTO, COUNT],
}
SELF_CERTIFIED: Constraints = {
    **POSTERIOR,
    "prior": [StrOptions({"learned", "random"})],
    "prior_max_iter": [AUTO, Interval(Integral, 0, 10**6, closed="both")],
    "prior_learning_rate_init": [AUTO, POSITIVE],
    "objective": [StrOptions({"bound", "quad", "classic", "lambda", "bbb"}), callable],
    "min_probability": [OPEN_UNIT],
    "bound": [StrOptions({"auto", "kl", "catoni", "binomial", *RELAXATIONS})],
    "predictor": [StrOptions({"draw", "stochastic"})],
}


def layers(model: Any) -> dict[str, Any]:
    sizes = model.hidden_layer_sizes
    hidden = np.atleast_1d(SINGLE_NETWORK_LAYERS if isinstance(sizes, str) else sizes).tolist()
    if not all(isinstance(size, int) and size > 0 for size in hidden):
        raise ValueError(
            f"hidden_layer_sizes must be positive integers; got {model.hidden_layer_sizes}."
        )
    return {"hidden": tuple(hidden), "activation": model.activation}


def mlp_learner(
    model: Any, fields: dict[str, Any], dropout: Any, own: tuple[str, ...]
) -> MLPLearner:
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
    fields["dropout"] = SINGLE_NETWORK_DROPOUT if dropout == "auto" else dropout
    if fields["settings"]:
        fields["settings"] = replace(fields["settings"], smoothing=model.label_smoothing)
    if changed:
        return MLPLearner(**fields)
    if model.effort == "fast":
        return CostedMLPLearner(**fields)
    return BlendLearner(effort=model.effort, **fields)


def tree_blend_learner(model: Any, training_share: float) -> TreeBlendLearner:
    """The learner of a wrapper's ``estimator="auto"``, whose network has every default."""
    unset: dict[str, Any] = dict.fromkeys(("rate", "epochs", "momentum", "batch_size"), "auto")
    settings = TrainingSettings(
        name="network",
        rate_name="rate",
        solver="adam",
        class_weight=None,
        callbacks=(),
        verbose=model.verbose,
        **unset,
    )
    return TreeBlendLearner(
        training_share=training_share,
        preprocessor=TableEncoder() if isinstance(model.preprocessor, str) else model.preprocessor,
        device=torch.device("cpu"),
        settings=settings,
        hidden=SINGLE_NETWORK_LAYERS,
        activation="relu",
        dropout=SINGLE_NETWORK_DROPOUT,
        effort="auto",
    )


def training_settings(model: Any, phase: str, prefix: str = "", **more: Any) -> TrainingSettings:
    """The settings of the phase whose rate and epochs are the parameters with this `prefix`."""
    return TrainingSettings(
        name=phase,
        rate_name=f"{prefix}learning_rate_init",
        rate=getattr(model, f"{prefix}learning_rate_init"),
        epochs=getattr(model, f"{prefix}max_iter"),
        solver=model.solver,
        momentum=model.momentum,
        batch_size=model.batch_size,
        class_weight=model.class_weight,
        callbacks=tuple(model.callbacks or ()),
        verbose=model.verbose,
        **more,
    )


def _work_per_row(model: Any, width: int) -> int:
    if hasattr(model, "module"):
        return devices.work_per_row(model._instance(), width)
    hidden = np.atleast_1d(model.hidden_layer_sizes)
    sizes = hidden.tolist() if hidden.dtype.kind == "i" else [100, 100]
    return sum(a * b for a, b in pairwise([width, *sizes, 1]))


def learner_settings(
    model: Any, schema: Schema, training_share: float, settings: TrainingSettings | None
) -> dict[str, Any]:
    """The fields that every `NetworkLearner` has."""
    is_auto = isinstance(model.preprocessor, str)
    return {
        "training_share": training_share,
        "preprocessor": TableEncoder(learn=training_share > 0) if is_auto else model.preprocessor,
        "device": devices.for_fit(
            model.device,
            lambda: schema.n_rows * _work_per_row(model, schema.row_size),
            replayed=not (model.callbacks or schema.is_sparse or hasattr(model, "module")),
        ),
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
    names = "delta", "prior_scale", "weight_distribution", "kl_weight", "n_mc_draws"
    is_auto = model.mc_delta == "auto"
    return {
        **{name: getattr(model, name) for name in names},
        "settings": training_settings(model, "posterior"),
        "mc_share": defaults.MC_SHARE if is_auto else float(model.mc_delta / model.delta),
    }


def self_certified(model: Any, schema: Schema) -> tuple[dict[str, Any], PACBayesCertifier]:
    """The fields of a self-certified estimator's `NetworkLearner`, and its certifier."""
    method, is_learnt = model.bound, model.prior == "learned"
    if method == "binomial" and model.predictor == "stochastic":
        raise ValueError(
            'bound="binomial" certifies one drawn network. Use predictor="draw", or for the '
            'stochastic predictor bound="catoni" or "kl".'
        )
    if method in RELAXATIONS and model.predictor != "stochastic":
        raise ValueError(
            f'bound="{method}" certifies the stochastic predictor. Use predictor="stochastic", or '
            'for one drawn network bound="binomial", "catoni" or "kl".'
        )
    if method == "auto":
        method = "binomial" if model.predictor == "draw" else "catoni" if is_learnt else "kl"
    share = model.prior_fraction
    if not is_learnt:
        share = shares.for_preprocessor(model.preprocessor, share, schema)
    elif share == "auto":
        share = shares.training_share(schema)
    elif share == 0:
        raise ValueError('A learned prior needs rows. Raise prior_fraction, or use prior="random".')

    settings = training_settings(model, "prior", "prior_") if is_learnt else None
    learner = learner_settings(model, schema, share, settings)
    learner["estimates_error"] = is_learnt and method == "catoni"
    names = "prior", "objective", "predictor", "min_probability", "n_candidates"
    return learner, PACBayesCertifier(
        method=method,
        **{name: getattr(model, name) for name in names},
        **posterior_settings(model, schema),
    )
