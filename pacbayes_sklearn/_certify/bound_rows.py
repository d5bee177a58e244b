"""The terms on which a fit's own certification rows certify more than the fit did."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .._certificate.core import Certificate
from .._data.split import Indices
from .._evidence.caveats import Caveat
from .answers import Origin
from .fitted_state import FittedModel

_MAY_HAVE_TRAINED = Caveat(
    "unknown_challenger",
    "The incumbent was fitted on this table, and the challenger keeps no record of its own rows. "
    "If it was trained on this table too, the bound is too small: fit it inside a certified "
    "estimator with the incumbent's random_state, or pass new rows.",
)
_EVERY_ROW = Caveat(
    "note", "A difference compares predict on every row, whether or not it is decided."
)


def origin_of(fit: Certificate, draw: dict[str, Any], origin: Origin) -> Origin:
    """`fit` is the model's certificate, with any search paid for."""
    names = "n_repeated", "leaked_steps", "assumptions"
    context: dict[str, Any] = {name: getattr(fit, name) for name in names} | {
        "caveats": fit.limitations
    }
    return replace(origin, fit=fit, n_compared_here=fit.n_candidates, draw=draw, **context)


def shared(tested: list[Any], groups: Any) -> tuple[Indices | None, Any]:
    """The rows that no model trained on, and their groups at fit. None if all are new."""
    own = [model for model in tested if model.bound_rows is not None]
    if not own:
        return None, None
    groupings = [_groups_at_fit(model.nesting.estimator, groups) for model in own]
    if len(own) == 1:
        return own[0].bound_rows, groupings[0]
    rows, *places = np.intersect1d(own[0].bound_rows, own[1].bound_rows, return_indices=True)
    if not len(rows):
        raise ValueError("The two models share no certification row. Give them one random_state.")
    if all(grouping is None for grouping in groupings):
        return rows, None
    if any(grouping is None for grouping in groupings):
        raise ValueError("Only one model was fitted with groups. Refit it, or pass new rows.")
    a, b = (np.unique(g[i], return_inverse=True)[1] for g, i in zip(groupings, places, strict=True))
    if not np.unique([a, b], axis=1).shape[1] == a.max() + 1 == b.max() + 1:
        raise ValueError("The two models were not fitted with the same groups. Pass new rows.")
    return rows, a


def _groups_at_fit(model: Any, groups: Any) -> Any:
    """The group of each certification row."""
    if FittedModel.of(model).chose_on_bound_rows:
        raise ValueError(
            f"These are the rows on which {type(model).__name__} chose its threshold, so they "
            "cannot certify anything else about it. Read its certificates_, or pass new rows."
        )
    every = groups_of_all_rows(model, groups)
    return None if every is None else every[FittedModel.of(model).seen.bound_rows]


def groups_of_all_rows(model: Any, groups: Any) -> Any:
    seen = FittedModel.of(model).seen
    if seen.groups is None or seen.group_of_row is not None:
        return seen.group_of_row
    if groups is not None and len(groups) == model.certificate_.record["n_rows"]:
        given = np.asarray(groups)
        if not np.isin(np.delete(given, seen.bound_rows), given[seen.bound_rows]).any():
            return given
    raise ValueError("This stored model was fitted with groups. Pass the same X, y and groups=.")


def sampler_for(tested: list[Any], X: Any, groups: Any) -> Any:
    """What makes the evidence, if X holds a stochastic predictor's certification rows."""
    own = [model.nesting for model in tested if model.bound_rows is not None]
    if all(nesting.estimator.certificate_.predictor != "stochastic" for nesting in own):
        return None
    if tested[1:]:
        raise ValueError(
            "A stochastic predictor's own certification rows cannot certify a difference. Pass "
            'new rows, or fit it with predictor="draw".'
        )
    model = own[0].estimator
    return model._sampler(
        FittedModel.of(model).check_rows(own[0].inputs(X)), groups_of_all_rows(model, groups)
    )


def joined(new: Origin, old: Origin, identity: dict[str, Any]) -> Origin:
    """A challenger's origin, with what its incumbent adds, whose `identity` is recorded."""
    merged: dict[str, Any] = {
        name: (*getattr(new, name), *getattr(old, name)) for name in ("assumptions", "caveats")
    }
    if old.fit and not new.fit and new.n_repeated is None:
        merged["caveats"] += (_MAY_HAVE_TRAINED,)
    if hasattr(new.model, "decides") or hasattr(old.model, "decides"):
        merged["caveats"] += (_EVERY_ROW,)
    return replace(
        new,
        # An incumbent that was picked on these rows multiplies the pairs that could have come up.
        n_compared_here=new.n_compared_here * old.n_compared_here,
        draw=_joint_draw(new, old),
        leaked_steps=tuple(dict.fromkeys((*new.leaked_steps, *old.leaked_steps))),
        may_flatter_incumbent=bool(new.fit and not old.fit and old.n_repeated is None),
        record={**new.record, "incumbent": identity},
        **merged,
    )


def _joint_draw(new: Origin, old: Origin) -> Any:
    """Two independent draws are one draw from the product of their posteriors."""
    if not (new.fit and old.fit and new.draw and old.draw):
        return new.draw or old.draw
    if new.fit.record["seed"] == old.fit.record["seed"]:
        raise ValueError(
            "Both networks were drawn with one seed, so their draws are not independent. Pass new "
            "rows, give them different random_state, or fit one as ERMTestBoundClassifier."
        )
    names = "kl", "log_density_ratio", "level_spacing"
    return {"predictor": "draw", **{name: new.draw[name] + old.draw[name] for name in names}}
