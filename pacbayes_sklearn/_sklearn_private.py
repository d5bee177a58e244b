"""All that this package takes from scikit-learn's private modules, which may move."""

from sklearn.model_selection._search_successive_halving import HalvingGridSearchCV
from sklearn.model_selection._split import GroupsConsumerMixin
from sklearn.utils import _safe_indexing
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.multiclass import _ovr_decision_function
from sklearn.utils.validation import _check_method_params, _num_samples

__all__ = [
    "GroupsConsumerMixin",
    "HalvingGridSearchCV",
    "HasMethods",
    "Interval",
    "StrOptions",
    "_check_method_params",
    "_num_samples",
    "_ovr_decision_function",
    "_safe_indexing",
]
