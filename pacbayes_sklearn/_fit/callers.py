"""Finding the Pipelines and searches that are calling `fit`, by reading the call stack.

A certificate is false if an earlier Pipeline step has learnt from the certification rows, or if
the model won a search that the bound ignores. scikit-learn hands an estimator neither the steps
nor the number of candidates. From 1.9, its callback context says that there is a caller, but no
more, and imbalanced-learn sets none. The call stack has all of it, and only this file reads it.
A caller that cannot be accounted for makes the certificate void.
"""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from sklearn import calibration, ensemble, model_selection, multiclass, multioutput
from sklearn.pipeline import Pipeline

from .._certify.advice import aims_at_another_metric
from .._certify.lookup import is_search, search_terms
from .._data.preprocessing import learns_from_rows
from .._evidence.caveats import Caveat
from .protocol import Learner

_LIBRARIES = "sklearn.", "imblearn."
_CROSS_VALIDATION = "sklearn.model_selection._validation"
# These pass rows on unchanged. Others, such as RFE and bagging, learn from them or repeat them.
_HAND_ROWS_ON = (
    calibration.CalibratedClassifierCV,
    ensemble.VotingClassifier,
    ensemble.VotingRegressor,
    model_selection.FixedThresholdClassifier,
    model_selection.TunedThresholdClassifierCV,
    multiclass.OneVsOneClassifier,
    multiclass.OneVsRestClassifier,
    multioutput.MultiOutputClassifier,
    multioutput.MultiOutputRegressor,
)
_MEMBER = Caveat(
    "leaked_steps",
    "This estimator was fitted as a part of another one, which may have learnt from its "
    "certification rows or repeated them. Certify the whole instead, inside CertifiedClassifier "
    "or CertifiedRegressor, or on new rows.",
)
_UNKNOWN_CALLER = Caveat(
    "leaked_steps",
    "This estimator was fitted by a Pipeline or a search whose steps and candidates it could not "
    "find. Use scikit-learn's own, or certify the model on new rows with certify_classifier.",
)


class Step(NamedTuple):
    name: str
    estimator: Any
    params: Mapping[str, Any] | None = None  # for each of its methods, if its Pipeline has run it


@dataclass
class Callers:
    """What surrounds one call of `fit`."""

    steps: list[Step] = field(default_factory=list)  # those that lead straight to the estimator
    leaked_steps: tuple[str, ...] = ()  # others, which have learnt from the rows
    n_searches: int = 0  # scikit-learn's, that the estimator has won
    n_searched: int = 1  # the product of their numbers of candidates
    caveats: tuple[Caveat, ...] = ()
    is_member: bool = False  # of an ensemble or a wrapper
    has_other_aim: bool = False  # than a low certified error rate


def find_callers(model: Any, X: Any, y: Any, groups: Any) -> tuple[Callers, Any, Any]:
    """The callers of ``model.fit(X, y, groups)``, and X and y as they were before `steps`."""
    found, child, is_direct = Callers(), model, True
    passed: tuple[Any, Any] | None = X, y  # what the next caller must have handed to `child`
    has_lost_caller, owners = False, {id(model)}
    for module, function, names in _frames(inspect.currentframe()):
        owner, in_library = names.get("self"), module.startswith(_LIBRARIES)
        if module == _CROSS_VALIDATION:  # a fold is split off before any step that it fits
            found.has_other_aim |= names.get("parameters") is not None  # it only scores a candidate
            return found, X, y
        if in_library and ".utils" not in module and "." not in function:
            has_lost_caller = True  # in a worker, an ensemble's function runs without the ensemble
        if id(owner) in owners:
            continue
        owners.add(id(owner))
        is_estimator = hasattr(type(owner), "get_params")
        if isinstance(owner, Pipeline):
            earlier = owner.steps[: names.get("step_idx", -1)]
            is_direct = is_direct and _fits_last_step(owner, names, child, passed)
            if is_direct:
                found.steps[:0] = [Step(n, s, names["routed_params"].get(n)) for n, s in earlier]
                child, passed = owner, (names["X"], names["y"])
                X, y = passed
            else:
                leaked = (name for name, step in earlier if learns_from_rows(step))
                found.leaked_steps = (*leaked, *found.leaked_steps)
        elif is_estimator and is_search(owner):
            is_direct = is_direct and vars(owner).get("best_estimator_") is child
            child, passed = owner if is_direct else child, None  # it may have converted X
            had_groups = in_library and names.get("params", {}).get("groups") is not None
            settings = names.get("results", {}).get("params") if in_library else None
            count, caveats = search_terms(owner, settings, groups is not None, had_groups)
            found.n_searches, found.n_searched = found.n_searches + 1, found.n_searched * count
            found.caveats += (*caveats,)
            found.has_other_aim |= aims_at_another_metric(owner)
        elif isinstance(owner, _HAND_ROWS_ON):
            found.is_member, is_direct = True, False
        elif isinstance(owner, Learner) or (in_library and is_estimator):
            has_lost_caller = True
            break
        else:
            continue
        has_lost_caller = False
    if has_lost_caller:
        found.caveats, found.is_member = (*found.caveats, _MEMBER), True
    elif is_direct and hasattr(child, "_parent_callback_ctx"):
        found.caveats += (_UNKNOWN_CALLER,)
    return found, X, y


def _frames(frame: FrameType | None) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    """The module, qualified name and variables of each caller that matters, innermost first."""
    while frame := frame and frame.f_back:
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if "self" in (*code.co_varnames, *code.co_cellvars) or module.startswith(_LIBRARIES):
            yield module, code.co_qualname, frame.f_locals


def _fits_last_step(pipeline: Pipeline, names: Mapping[str, Any], last: Any, passed: Any) -> bool:
    """Whether a library's own code ran the earlier steps, and gave their output to `last`."""
    output = names.get("Xt"), names.get("yt", names.get("y"))
    return (
        pipeline.steps[-1][1] is last
        and "routed_params" in names
        and pipeline._fit.__module__.startswith(_LIBRARIES)
        and pipeline.transform_input is None
        and (passed is None or (passed[0] is output[0] and passed[1] is output[1]))
    )
