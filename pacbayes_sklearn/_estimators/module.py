"""The self-certified classifier for a user's own torch module."""

from functools import wraps
from typing import Any, Self

import numpy as np
from torch import nn

from .._data.encoder import TableEncoder
from .._fit.protocol import Certifier, Learner, Schema
from .._nn.train import adapter, runtime
from .._nn.train.learner import ModuleCertifier, ModuleLearner, is_pretrained
from .._parameters import parameter, with_parameters
from . import networks
from .parameters import documented, refuses_weights

_PREFIX = "module__"


@with_parameters
class _OwnParameters(networks.OneStageClassifier):
    module: Any = parameter(callable, kw_only=False)
    prior: str = parameter({"learned", "random", "pretrained"}, default="learned")


@documented
class SelfCertifiedClassifier(_OwnParameters):
    """:class:`SelfCertifiedMLPClassifier` for any ``torch.nn.Module``, on tables or images.

    The prior's network trains in training mode, so dropout, BatchNorm and augmentation layers
    act then. After that the module stays in evaluation mode, with its buffers frozen.
    ``docs/modules.md`` says what a module may and may not do.

    Parameters
    ----------
    module : torch.nn.Module class or instance
        Maps a batch of rows to one score (or probability) for each class. An instance is
        copied, never changed. Parameters with ``requires_grad=False`` stay fixed. Its outputs
        stand for `classes` in the order that you list them, or else for the sorted labels of y.
    prior : {"learned", "random", "pretrained"}, default="learned"
        "learned" trains the module on `prior_fraction` of the rows, starting from its own
        weights. The others centre the prior on those weights as they are, and certify on
        every row. "random" expects the posterior to travel far, and "pretrained" does not.
    {prior}
    {certification}
    {posterior}
    {network}
    **module_params
        ``module__name=value`` passes ``name=value`` to the module's constructor, as in
        skorch. Searches can set these.

    Attributes
    ----------
    {network_attributes}
    {prior_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from torch import nn
    >>> X, y = load_digits(return_X_y=True)
    >>> net = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10))
    >>> model = SelfCertifiedClassifier(net, random_state=0).fit(X.reshape(-1, 1, 8, 8), y)
    >>> model.risk_certificate_ < 0.2
    True
    """

    _takes_images = True

    @wraps(_OwnParameters.__init__)  # type: ignore[misc]  # scikit-learn reads that signature
    def __init__(self, *args: Any, **params: Any) -> None:
        for name in [name for name in params if name not in self._parameter_constraints]:
            if not name.startswith(_PREFIX):
                cure = f"For the module's, write {_PREFIX}{name.removeprefix('module_')}."
                raise TypeError(f"Unknown parameter {name!r}. {cure}")
            setattr(self, name, params.pop(name))
        super().__init__(*args, **params)

    def _module_params(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.startswith(_PREFIX)}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The estimator's parameters, those for the module included."""
        return {**super().get_params(deep), **self._module_params()}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``module__name`` goes to the module's constructor."""
        for name in [name for name in params if name.startswith(_PREFIX)]:
            setattr(self, name, params.pop(name))
        return super().set_params(**params)

    @refuses_weights
    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Train the prior on some of the rows, and the posterior on all. Certify the result.

        Parameters
        ----------
        X : array-like, DataFrame, tensor, dict of tensors or torch Dataset
            A dict's tensors are passed to the module by name, as a tokenizer's output is. A
            Dataset is read once, into memory. Its items may be tensors, tuples or dicts.
        y : array-like of shape (n_samples,), default=None
            The labels. None takes them from X: its "labels" or "label", or each tuple's last part.
        groups : array-like of shape (n_samples,), default=None
            Rows that belong together, such as one patient's. Each group then counts once.

        Returns
        -------
        self : object
            The fitted estimator. If fitting fails, it is left unfitted.
        """
        return super().fit(X, y, groups)

    def _as_arrays(self, X: Any, y: Any) -> tuple[Any, Any, adapter.Layout | None]:
        """X as one array, the labels, and where in that array each of the module's arguments is."""
        if not adapter.is_container(X):
            return X, y, None
        arrays, y = adapter.read(X, y)
        if list(arrays) == [0]:
            return arrays[0], y, None
        scorer: Any = self._posterior.network.network if self.__sklearn_is_fitted__() else None
        layout = adapter.Layout.of(arrays) if scorer is None else scorer.layout
        if layout is None:
            raise ValueError(f"X holds {list(arrays)}, but fit saw one array. Pass X as for fit.")
        return layout.packed(arrays), y, layout

    def _parts(self, schema: Schema) -> tuple[Learner, Certifier]:
        learner, certifier = networks.self_certified(self, schema)
        if isinstance(self.preprocessor, str):  # the module fixes the width, so add no columns
            as_is = schema.layout or not learner["training_share"] or self._expects_raw_numbers()
            learner["preprocessor"] = (
                None if as_is and schema.is_numeric else TableEncoder(flag_missing=False)
            )
        labels = schema.classes if self.classes is None else np.asarray(list(self.classes))
        learner.update(module_params=self._constructor_params(), output_labels=(*labels.tolist(),))
        learner.update(layout=schema.layout, device_is_auto=self.device == "auto")
        return ModuleLearner(module=self.module, **learner), ModuleCertifier(certifier)

    def __getstate__(self) -> Any:
        """The module is stored on the CPU, so that the file loads on any machine."""
        given = runtime.on_cpu({"module": self.module, **self._module_params()})
        stored: Any = object.__new__(type(self))
        vars(stored).update(vars(self), **given)
        return super(SelfCertifiedClassifier, stored).__getstate__()

    def _constructor_params(self) -> dict[str, Any]:
        return {k.removeprefix(_PREFIX): v for k, v in self._module_params().items()}

    def _instance(self) -> nn.Module:
        """A copy of the module, only to be inspected."""
        with runtime.plain_torch(grad=True), runtime.borrowed_generator(0, runtime.CPU):
            return adapter.instantiate(self.module, self._constructor_params())

    def _expects_raw_numbers(self) -> bool:
        """Whether it has weights that were made for the input as it is."""
        module = self._instance()
        is_ready = self.prior == "pretrained" or self.prior_max_iter == 0
        is_partly_frozen = not all(weight.requires_grad for weight in module.parameters())
        takes_indices = any(isinstance(layer, adapter.LOOKUPS) for layer in module.modules())
        return is_ready or is_partly_frozen or takes_indices or is_pretrained(module)
