"""LightGBM and XGBoost through onnxmltools, and CatBoost through its own converter.

The converters read the trees. They keep thresholds in float32, as XGBoost and CatBoost do. So
LightGBM's are put back in float64, and categories are numbered as the model numbers them.
"""

from __future__ import annotations

import copy
import json
import re
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxmltools
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.base import is_classifier

from .._fit.boosters import library_of
from .graph import ML, Features, Graph, NotExportable, Values, converting
from .text import is_gap
from .trees import split_inputs

_OPSET = 15  # the newest that onnxmltools writes
_ON_LOG_SCALE = "Poisson", "Tweedie"  # losses after which CatBoost's predict takes the exponential
_ONE_HOT = (
    "Fit it with preprocessor=TableEncoder() and no cat_features, or use LightGBM or XGBoost."
)


def scores(graph: Graph, model: Any, features: Features) -> str | None:
    """Probabilities, or a regressor's predictions as rows × 1. None for any other model."""
    library = library_of(model)
    if library != type(model).__module__.partition(".")[0]:  # a subclass may predict otherwise
        return None
    _refuse_by_name(model)
    with converting(type(model).__name__):
        part = _CONVERTERS[library](model, sum(values.width for values in features))
    node = next(node for node in part.graph.node if node.op_type.startswith("TreeEnsemble"))
    trees = {
        attribute.name.replace("class_", "target_"): np.array(helper.get_attribute_value(attribute))
        for attribute in node.attribute
    }
    if library == "xgboost":  # the converter takes the classes in turn, but a forest groups them
        trees["target_ids"] = np.array(_stored(model)["tree_info"])[trees["target_treeids"]]
    raw = _sum_of_leaves(graph, model, trees, _as_numbers(graph, model, features, trees))
    if is_classifier(model):
        if trees["post_transform"] == b"LOGISTIC":  # the last column has the log-odds
            raw = graph.op("Mul", graph.take(raw, [-1]), [0.0, 1.0])
        return graph.op("Softmax", raw, axis=1)
    if library == "catboost" and model.get_all_params()["loss_function"].startswith(_ON_LOG_SCALE):
        return graph.op("Exp", raw)
    for later in part.graph.node:  # a Poisson or gamma model ends in Exp, and perhaps a factor
        raw = graph.op("Exp", raw) if later.op_type == "Exp" else raw
        if later.op_type == "Mul":
            raw = graph.op(
                "Mul", raw, numpy_helper.to_array(part.graph.initializer[0]).astype(float)
            )
    return raw


def _refuse_by_name(model: Any) -> None:
    name, params = type(model).__name__, model.get_params()
    if library_of(model) == "catboost":
        if model.get_cat_feature_indices() or model.get_text_feature_indices():
            raise NotExportable(f"{name} with categories or text: it has no converter", _ONE_HOT)
        return
    unconverted = [key for key in ("linear_tree", "zero_as_missing") if params.get(key)]
    for key in "booster", "boosting", "boosting_type":
        if params.get(key) in ("gblinear", "rf") or (key, params.get(key)) == ("booster", "dart"):
            unconverted.append(f"{key}={params[key]!r}")
    if unconverted:
        raise NotExportable(
            f"{name} with {unconverted[0]}: it has no faithful converter", "Fit it without that."
        )


def _from_lightgbm(model: Any, width: int) -> onnx.ModelProto:
    model, inputs = copy.copy(model), [("x", FloatTensorType([None, width]))]
    if is_classifier(model):  # the converter refuses some types of label, and none is needed
        model._classes = np.arange(model.n_classes_)
    return onnxmltools.convert_lightgbm(model, initial_types=inputs, target_opset=_OPSET)


def _from_xgboost(model: Any, width: int) -> onnx.ModelProto:
    model, inputs = copy.deepcopy(model), [("x", FloatTensorType([None, width]))]
    model.get_booster().feature_names = None  # the converter reads only positions
    if hasattr(model, "best_iteration"):
        model._Booster = model.get_booster()[: model.best_iteration + 1]
    return onnxmltools.convert_xgboost(model, initial_types=inputs, target_opset=_OPSET)


def _from_catboost(model: Any, width: int) -> onnx.ModelProto:
    model = model.copy()
    if is_classifier(model):  # as for LightGBM
        labels = json.loads(model.get_metadata()["class_params"])
        labels.update(class_label_type="Integer", class_names=list(range(len(model.classes_))))
        model.get_metadata()["class_params"] = json.dumps(labels)
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(path := str(Path(folder, "model.onnx")), format="onnx")
        return onnx.load(path)


_CONVERTERS = {"lightgbm": _from_lightgbm, "xgboost": _from_xgboost, "catboost": _from_catboost}


def _sum_of_leaves(graph: Graph, model: Any, trees: dict[str, Any], features: Features) -> str:
    """The converter's trees, with every numeric split as "at most" a float64."""
    modes, is_lightgbm = trees["nodes_modes"], library_of(model) == "lightgbm"
    thresholds = trees["nodes_values"].astype(np.float32)
    thresholds = np.where(modes == b"BRANCH_LT", np.nextafter(thresholds, -np.inf), thresholds)
    thresholds = thresholds.astype(np.float64)
    is_numeric = (modes != b"LEAF") & (modes != b"BRANCH_EQ")
    if is_lightgbm:
        splits = (trees[f"nodes_{key}"][is_numeric] for key in ("treeids", "featureids", "values"))
        thresholds[is_numeric] = _unrounded(model, *splits)
    is_reversed = modes == b"BRANCH_GT"
    yes, no = trees["nodes_truenodeids"], trees["nodes_falsenodeids"]
    gaps_go_left = (trees["nodes_missing_value_tracks_true"] > 0) != is_reversed
    columns = trees["nodes_featureids"]
    x = graph.matrix(split_inputs(features, is_numeric, columns, thresholds, gaps_go_left)).name
    sums = graph.op(
        "TreeEnsembleRegressor",
        x if is_lightgbm else graph.cast(graph.cast(x, np.float32), np.float64),
        domain=ML,
        n_targets=int(trees["target_ids"].max()) + 1,
        nodes_modes=np.where(is_numeric, b"BRANCH_LEQ", modes).tolist(),
        nodes_values_as_tensor=numpy_helper.from_array(thresholds),
        nodes_truenodeids=np.where(is_reversed, no, yes).tolist(),
        nodes_falsenodeids=np.where(is_reversed, yes, no).tolist(),
        nodes_missing_value_tracks_true=gaps_go_left.astype(int).tolist(),
        **{
            f"nodes_{k}": trees[f"nodes_{k}"].tolist() for k in ("treeids", "nodeids", "featureids")
        },
        **{name: value.tolist() for name, value in trees.items() if name.startswith("target_")},
    )
    return graph.op("Add", graph.cast(sums, np.float64), trees.get("base_values", 0.0))


def _unrounded(model: Any, trees: Any, columns: Any, rounded: Any) -> list[float]:
    """LightGBM's own threshold for each split that the converter has rounded."""
    text = model.booster_.model_to_string()
    exact: dict[tuple[int, int, float], float] = {}
    rows = (
        map(str.split, re.findall(rf"(?m)^{key}=(.*)$", text))
        for key in ("split_feature", "threshold", "decision_type")
    )
    for tree, splits in enumerate(zip(*rows, strict=True)):
        for column, threshold, kind in zip(*splits, strict=True):
            with np.errstate(over="ignore"):
                key = tree, int(column), float(np.float32(float(threshold)))
            is_numeric = int(kind) % 2 == 0
            if is_numeric and exact.setdefault(key, float(threshold)) != float(threshold):
                raise NotExportable(
                    f"{type(model).__name__}: two splits on column {column} agree to 7 digits",
                    "Subtract that column's typical value before fit.",
                )
    return [
        exact[key] for key in zip(trees.tolist(), columns.tolist(), rounded.tolist(), strict=True)
    ]


def _as_numbers(graph: Graph, model: Any, features: Features, trees: dict[str, Any]) -> Features:
    """The features as the model reads them: categories by number, and sparse zeros as gaps."""
    op, library = graph.op, library_of(model)
    if library == "xgboost" and any(values.is_sparse for values in features):
        x = graph.matrix(features)
        features = [Values(op("Where", op("Equal", x.name, 0.0), np.nan, x.name), x.shape)]
    if any(values.is_numbered for values in features):
        return features
    categories = _categories(model, features)
    by_equality = set(trees["nodes_featureids"][trees["nodes_modes"] == b"BRANCH_EQ"].tolist())
    if not categories and not by_equality:
        return features
    columns = graph.columns(features)
    for j, column in enumerate(columns):
        if j in categories:
            index = _position_among(graph, column, categories[j])
            if library == "xgboost":  # which has no answer for an unseen category
                is_unseen = op("And", op("IsNaN", index), op("Not", is_gap(graph, column)))
                index = graph.refusing(index, is_unseen, f"{column.name} has an unseen category")
            columns[j] = Values(index)
        elif j in by_equality:  # plain numbers that stand for categories lose their fractions
            whole = op("Floor", column.name)
            if library == "lightgbm":
                whole = op("Where", op("Less", column.name, 0.0), op("Ceil", column.name), whole)
            columns[j] = Values(whole)
    return columns


def _categories(model: Any, features: Features) -> dict[int, list[Any]]:
    """For each column that had a categorical type at fit, its categories in order."""
    if library_of(model) == "xgboost":
        found = enumerate(_stored(model).get("cats", {}).get("enc", ()))
        return {j: _decoded(**one) for j, one in found if one["values"]}
    if library_of(model) != "lightgbm" or not (lists := model.booster_.pandas_categorical):
        return {}
    is_text = [values.is_text for values in features for _ in range(values.width)]
    declared = re.findall(r"(?m)^\[categorical_feature: (.*)\]$", model.booster_.model_to_string())
    text = set(np.flatnonzero(is_text).tolist())
    for columns in text, text | set(map(int, re.findall(r"\d+", "".join(declared)))):
        if len(columns) == len(lists):
            return dict(zip(sorted(columns), lists, strict=True))
    raise NotExportable(
        f"{type(model).__name__}, which does not record which columns had a categorical type",
        'Fit it with preprocessor="auto".',
    )


def _stored(xgboost: Any) -> Any:
    return json.loads(xgboost.get_booster().save_raw("json"))["learner"]["gradient_booster"][
        "model"
    ]


def _decoded(values: list[int], offsets: list[int] | None = None, **_: Any) -> list[Any]:
    """XGBoost stores whole numbers as they are, and texts as one run of signed bytes."""
    if not offsets:
        return values
    if min(values) < 0:
        raise NotExportable(
            "XGBoost with categories that are not ASCII, which it stores garbled",
            'Fit it with preprocessor="auto".',
        )
    return [bytes(values[start:end]).decode() for start, end in pairwise(offsets)]


def _position_among(graph: Graph, column: Values, categories: list[Any]) -> str:
    """Each cell's index among `categories`, or NaN."""
    keys: NDArray[Any] = np.array(categories, dtype=object if column.is_text else None)
    kind = {"O": "strings", "f": "floats"}.get(keys.dtype.kind, "int64s")
    dtype = np.float32 if kind == "floats" else np.int64
    cells = column.name if column.is_text else graph.cast(column.name, dtype)
    index = graph.op(
        "LabelEncoder",
        cells,
        domain=ML,
        values_int64s=list(range(len(keys))),
        **{f"keys_{kind}": keys.tolist()},
    )
    is_known = graph.op("GreaterOrEqual", index, 0)
    if kind == "int64s":  # so that neither 2.5 nor NaN passes for a whole number
        is_whole = graph.op("Equal", graph.cast(cells, np.float64), column.name)
        is_known = graph.op("And", is_known, is_whole)
    return graph.op("Where", is_known, graph.cast(index, np.float64), np.nan)
