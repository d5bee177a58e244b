"""All that this package takes from scikit-learn's private modules, which may move."""

# ruff: noqa: F401

from sklearn.model_selection._search import _yield_masked_array_for_each_param
from sklearn.model_selection._search_successive_halving import HalvingGridSearchCV
from sklearn.model_selection._split import GroupsConsumerMixin
from sklearn.utils import _safe_indexing
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.multiclass import _ovr_decision_function
from sklearn.utils.validation import _check_method_params, _num_samples
