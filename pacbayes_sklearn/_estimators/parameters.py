"""The parameters that estimators share: their descriptions, and the "auto" share of rows."""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from .._data.preprocessing import learns_from_rows
from .._fit.protocol import Schema

_Class = TypeVar("_Class", bound=type)
_Fit = TypeVar("_Fit", bound=Callable[..., Any])


def default_parameters(cls: type) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def refuses_weights(fit: _Fit) -> _Fit:
    """Say where weights go. If `fit` named them, scikit-learn would take them to be supported."""

    @wraps(fit)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if "sample_weight" in kwargs:
            raise TypeError(
                "fit takes no sample_weight. To certify a weighted metric, fit without weights and "
                "call certify_metrics(..., sample_weight=, max_weight=). To favour a class in "
                "training, set class_weight."
            )
        return fit(*args, **kwargs)

    return cast(_Fit, checked)


def training_share(schema: Schema, holdout: Any = "auto", chooses_threshold: bool = False) -> float:
    """The share of the rows that trains, and does not certify. It never depends on their values.

    More classes need more rows to learn, and a larger table needs a smaller share to certify. The
    constants give the most accurate model whose certificate is within 1% of the tightest. A
    threshold is both chosen and certified on the certification rows, so it needs more of them.
    """
    if holdout != "auto":
        return 1 - holdout
    n_units, n_classes = schema.n_units, max(len(schema.classes), 2)
    certifying = 0.66 if chooses_threshold else 0.53
    certifying *= (n_classes / 2) ** -0.25 * (1 + n_units / 1000) ** -0.17
    certifying = min(max(certifying, 0.1), 0.5 + n_units / 600)  # a tiny table splits evenly
    if schema.knows_classes:  # a class's description is worth about two training rows
        certifying = min(certifying * (1 + 2 * n_classes / n_units), 0.8)
    return 1 - certifying


def preprocessor_share(preprocessor: Any, prior_fraction: Any, schema: Schema) -> float:
    """The share to set aside when only the preprocessor could use it."""
    if isinstance(preprocessor, str):
        needs_rows, can_use_rows = not schema.is_numeric, True
    else:
        needs_rows = can_use_rows = learns_from_rows(preprocessor)
    if schema.steps_need_rows:
        needs_rows = can_use_rows = True
    if prior_fraction == "auto":
        return min(0.2, 3 / math.sqrt(schema.n_units)) if needs_rows else 0.0
    if needs_rows and not prior_fraction:
        raise ValueError(
            "prior_fraction=0 leaves no rows to fit the preprocessor or the Pipeline's steps on, "
            'and they may not see the certification rows. Use prior_fraction="auto".'
        )
    return prior_fraction if can_use_rows else 0.0


_SECTIONS = {  # one may include those after it
    "blend": """
hidden_layer_sizes : tuple of int or "auto", default="auto"
    The width of each hidden layer of a single network. "auto" leaves the design to `effort`.
activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
    The hidden layers' activation.
effort : {"auto", "fast", "thorough"}, default="auto"
    "auto" trains a blend of perceptrons, step functions and kernels as one network. "thorough" is
    a larger blend. "fast" is a single network with two layers of 100. So is "auto" on very wide or
    resampled rows. Setting a network's layers, solver, momentum, rate, epochs or the like also
    gives a single network. The certificate's summary names the model that was trained.
label_smoothing : float or "auto", default="auto"
    The share of each training label that is spread over all classes, which keeps
    `predict_proba` away from 0 and 1. "auto" is 0.1 for a single network with "adam", and 0 with
    "sgd". A blend's probabilities are then calibrated on rows that its members did not see.
""",
    "prior": """
prior_fraction : float or "auto", default="auto"
    The share of rows that the prior and the preprocessor may see. "auto" follows the numbers
    of rows and classes. If the prior is not learnt, only the preprocessor uses them, and
    "auto" is 0 unless it has to learn from rows.
prior_scale : float or "auto", default="auto"
    σ0, the prior's spread around its centre. "auto" makes the noise in a learnt prior's
    scores small on its own rows, and otherwise follows the size of the weights.
prior_max_iter : int or "auto", default="auto"
    Epochs for the prior's network. "auto" follows the number of rows.
prior_learning_rate_init : float or "auto", default="auto"
    The learning rate for the prior's network.
""",
    "certification": """
objective : {"bound", "quad", "classic", "lambda", "bbb"} or callable, default="bound"
    What the posterior minimises. It cannot affect validity. "bound" is the certificate's own
    formula; the posterior then stays on a learnt prior unless moving tightens the certificate. A
    function ``objective(risk, kl, n_samples)`` gets two scalar tensors and returns one.
bound : {"auto", "binomial", "catoni", "kl", "classic", "quad", "lambda"}, default="auto"
    "auto" is "binomial" for one draw. For the stochastic predictor it is "catoni" with a
    learnt prior, and "kl" otherwise. The last three are relaxations of "kl" for the stochastic
    predictor; they are never tighter. Classes and subgroups of that predictor always get "kl".
predictor : {"draw", "stochastic"}, default="draw"
    What `predict` does: run one network drawn from the posterior, or a separate draw for
    each row. That draw is seeded by the row's values, so a row always gets the same answer.
min_probability : float, default=1e-4
    The floor on probabilities that bounds the loss of the published objectives. "bound"
    trains on a smoothed error instead, which needs none.
""",
    "posterior": """
weight_distribution : {"gaussian", "laplace"}, default="gaussian"
    The family of the prior and the posterior. Laplace weights make a stochastic predictor
    much slower, since every row needs a real draw.
kl_weight : float, default=1.0
    Multiplies the KL during training only; the certificate counts the whole KL. Under
    ``objective="bound"``, a weight below 1 rises to 1 by halfway through training.
mc_delta : float or "auto", default="auto"
    The part of `delta` spent on Monte Carlo for a stochastic predictor. "auto" is 2%.
n_mc_draws : int or "auto", default="auto"
    The number of Monte Carlo passes over the certification rows, in which each row gets weights of
    its own. With Laplace weights or convolutions, it is the number of whole networks drawn.
""",
    "holdout": """
holdout_fraction : float or "auto", default="auto"
    The share of rows to certify on. "auto" follows the numbers of rows and classes.
""",
    "wrapper": """
preprocessor : "auto", transformer or None, default="auto"
    Cloned, and fitted on the training rows. It may be or hold an imbalanced-learn sampler.
    "auto" passes X on as it came if it is numeric, or if the estimator picks or encodes columns
    itself. Otherwise it encodes free text, categories and dates, and scales numbers. It fills in
    missing values for an estimator that cannot take them.
random_state : int, RandomState, Generator or None, default=None
    Seeds the split, and each part of the estimator that has no seed of its own. Seeds that you
    compare are candidates.
verbose : int, default=0
    1 shows a progress bar.
""",
    "network": """
{terms}
{declared_classes}
preprocessor : "auto", transformer or None, default="auto"
    Cloned, and fitted without the certification rows. It may be or hold an imbalanced-learn
    sampler. "auto" takes numbers, text, categories, dates and missing values. None takes finite
    numbers as they are.
class_weight : "balanced", dict or None, default=None
    What an error on each class costs. The default networks multiply their calibrated
    probabilities by these; one that you describe yourself only weights its training loss. The
    certificate still counts every error alike.
solver : {"adam", "sgd"}, default="adam"
    "adam" is AdamW with a decaying rate and this package's regularisation. "sgd" is plain
    momentum descent at a constant rate.
learning_rate_init : float or "auto", default="auto"
    The learning rate; the posterior's, where there is one.
momentum : float or "auto", default="auto"
    The momentum of "sgd", or Adam's β1.
batch_size : int or "auto", default="auto"
    The most rows in a step.
max_iter : int or "auto", default="auto"
    Epochs; the posterior's, where there is one. "auto" follows the number of rows.
callbacks : list of skorch callbacks, default=None
    Copies of them run in every phase of training. There is no validation loss to monitor.
device : str or torch.device, default="auto"
    "auto" is CUDA if there is a GPU, the job is large enough and the network runs there. Otherwise
    it is the CPU.
random_state : int, RandomState, Generator or None, default=None
    Seeds the split, the weights and every draw. Seeds that you compare are candidates.
verbose : int, default=0
    1 shows a progress bar for each phase.
""",
    "terms": """
delta : float, default=0.05
    The total probability that the certificate is wrong.
n_candidates : int, default=1
    How many models, settings or seeds you compare on these rows in all. They share `delta`.
""",
    "declared_classes": """
classes : list or dict, default=None
    Every label that can occur, if y may lack some. None takes those in y. A dict maps each to a
    description, which a model of text learns from as one more training row.
""",
    "prior_attributes": """
prior_scale_ : float
    The σ0 that was used.
prior_history_ : skorch.history.History
    The training of the prior's network; empty if there was none.
""",
    "network_attributes": """
{attributes}
history_ : skorch.history.History
    The last phase of training, epoch by epoch.
loss_curve_ : list of float
    That phase's objective in each epoch.
n_iter_ : int
    That phase's number of epochs.
""",
    "attributes": """
risk_certificate_ : float
    With probability at least 1 - `delta`, the true error of `predict` is at most this.
certificate_ : Certificate
    The same bound, with its evidence and assumptions.
certificates_ : CertificateTable
    That certificate, under the key "error".
{table_attributes}
{classes}
""",
    "table_attributes": """
certification_indices_ : ndarray
    The positions of the rows that were set aside to certify the model.
preprocessor_ : transformer or None
    The fitted preprocessor.
n_features_in_ : int
    The number of columns in X.
feature_names_in_ : ndarray
    Their names, if all are text.
""",
    "classes": """
classes_ : ndarray
    The class labels.
""",
}


def documented(cls: _Class) -> _Class:
    """Replace each ``{section}`` line of a class's docstring."""
    text = inspect.cleandoc(cls.__doc__ or "")
    for name, section in _SECTIONS.items():
        text = text.replace(f"{{{name}}}", section.strip())
    cls.__doc__ = text
    return cls
