"""Decision trees, with thresholds in float64, so that every row takes the branch that it does
in Python. The usual converters round thresholds to float32.

scikit-learn's trees are read directly. ONNX's tree operator only finds their leaves, whose values
are then looked up in float64, so that tied votes also end alike. The trees of LightGBM, XGBoost
and CatBoost come from their converters, and their thresholds and categories are then corrected.
"""

import copy
import json
import re
import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxmltools
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, tree
from sklearn.base import BaseEstimator, is_classifier

from .._fit.sklearn_learner import library_of
from .graph import ML, Features, Graph, NotExportable, Values, refused_on_failure

_FORESTS = (
    tree.DecisionTreeClassifier,
    tree.DecisionTreeRegressor,
    tree.ExtraTreeClassifier,
    tree.ExtraTreeRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
)
_GRADIENT_BOOSTERS = ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor
HISTOGRAM_BOOSTERS = ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor
_OPSET = 15  # the newest that onnxmltools writes
_ON_LOG_SCALE = "Poisson", "Tweedie"  # losses after which CatBoost's predict takes the exponential
_UNCONVERTED = [("linear_tree", True), ("zero_as_missing", True), ("boosting", "rf")]
_UNCONVERTED += [("boosting_type", "rf"), ("booster", "gblinear"), ("booster", "dart")]

Trees = dict[str, NDArray[Any]]  # the attributes of ONNX's tree operator, by name
# A tree's nodes, as arrays: the column, the threshold, whether missing values go left, the left
# child (at most 0 for a leaf), the right child, and the values as nodes × outputs.
_Nodes = Sequence[NDArray[Any]]


def scores(graph: Graph, model: BaseEstimator, features: Features, margins: bool) -> str | None:
    """Probabilities or `margins`, or a regressor's predictions as rows × 1. None if not trees."""
    kind = type(model)  # a subclass may predict in its own way, so it is not recognised
    if library_of(model) == kind.__module__.partition(".")[0]:
        return _booster_scores(graph, model, features)
    if kind in _FORESTS:
        trees = [_nodes(member) for member in getattr(model, "estimators_", [model])]
        leaves = _leaf_values(graph, model, trees, features)
        return graph.op("Div", graph.op("ReduceSum", leaves, [1], keepdims=0), float(len(trees)))
    if kind in _GRADIENT_BOOSTERS and model.init in (None, "zero"):
        trees = [_nodes(member, model.learning_rate) for member in model.estimators_.flat]
        baseline = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))
    elif kind in HISTOGRAM_BOOSTERS:
        trees, baseline = _histogram_trees(model), model._baseline_prediction
    else:
        return None
    leaves, width = _leaf_values(graph, model, trees, features), baseline.shape[1]
    by_step = graph.op("Reshape", leaves, [0, len(trees) // width, width])
    raw = graph.op("Add", graph.op("ReduceSum", by_step, [1], keepdims=0), baseline)
    if not is_classifier(model):
        return graph.op("Exp", raw) if model.loss in ("poisson", "gamma") else raw
    if margins:
        return graph.op("Mul", raw, [-1.0, 1.0]) if width == 1 else raw
    two_classes = [0.0, 2.0 if model.loss == "exponential" else 1.0]
    return graph.op("Softmax", graph.op("Mul", raw, two_classes) if width == 1 else raw, axis=1)


def _nodes(estimator: tree.BaseDecisionTree, weight: float = 1.0) -> _Nodes:
    one = estimator.tree_
    splits = one.feature, one.threshold, one.missing_go_to_left
    return *splits, one.children_left, one.children_right, weight * one.value[:, 0]


def _histogram_trees(model: BaseEstimator) -> list[_Nodes]:
    if model.is_categorical_ is not None:
        raise NotExportable(
            f"{type(model).__name__} with categorical features",
            "Leave categorical_features unset, and the categories to the preprocessor.",
        )
    fields = "feature_idx", "num_threshold", "missing_go_to_left", "left", "right"
    trees = (one.nodes for step in model._predictors for one in step)
    return [[*(nodes[name] for name in fields), nodes["value"][:, None]] for nodes in trees]


def _sum_of_leaves(graph: Graph, trees: Trees, features: Features, reads_float32: bool) -> str:
    """Run ONNX's tree operator. A feature that has a `TreeInput` is replaced by that."""
    column, threshold = trees["nodes_featureids"], trees["nodes_values"].astype(np.float64)
    missing_go_left = trees["nodes_missing_value_tracks_true"].astype(int)
    start, inputs, is_split = 0, [], trees["nodes_modes"] == b"BRANCH_LEQ"
    for values in features:
        if own := values.for_trees:
            at = is_split & (column >= start) & (column < start + values.width)
            threshold[at], missing_go_left[at] = own.split(column[at] - start, threshold[at])
        inputs.append(Values(own.name, values.shape) if own else values)
        start += values.width
    x = graph.matrix(inputs).name
    copied = "treeids", "nodeids", "featureids", "modes", "truenodeids", "falsenodeids"
    return graph.op(
        "TreeEnsembleRegressor",
        graph.cast(graph.cast(x, np.float32), np.float64) if reads_float32 else x,
        domain=ML,
        n_targets=int(trees["target_ids"].max()) + 1,
        nodes_values_as_tensor=numpy_helper.from_array(threshold),
        nodes_missing_value_tracks_true=missing_go_left.tolist(),
        **{f"nodes_{name}": trees[f"nodes_{name}"].tolist() for name in copied},
        **{name: value.tolist() for name, value in trees.items() if name.startswith("target_")},
    )


def _leaf_values(graph: Graph, model: object, trees: list[_Nodes], features: Features) -> str:
    """The value of the leaf that each row reaches, as rows × trees × outputs."""
    column, limit, nan_left, left, right, value = map(np.concatenate, zip(*trees, strict=True))
    sizes, is_leaf = [len(one[0]) for one in trees], left <= 0
    tree_of = np.repeat(np.arange(len(trees)), sizes)
    starts = np.cumsum([0, *sizes[:-1]])
    within = np.arange(len(tree_of)) - starts[tree_of]
    if type(model) in _GRADIENT_BOOSTERS and not any(values.for_trees for values in features):
        features = [Values(graph.complete(v.name, type(model).__name__), v.shape) for v in features]
    attributes = {
        "nodes_treeids": tree_of,
        "nodes_nodeids": within,
        "nodes_modes": np.where(is_leaf, b"LEAF", b"BRANCH_LEQ"),
        "nodes_featureids": np.where(is_leaf, 0, column),
        "nodes_values": limit,
        "nodes_missing_value_tracks_true": np.where(is_leaf, 0, nan_left),
        "nodes_truenodeids": np.where(is_leaf, 0, left),
        "nodes_falsenodeids": np.where(is_leaf, 0, right),
        "target_treeids": tree_of[is_leaf],
        "target_nodeids": within[is_leaf],
        "target_ids": tree_of[is_leaf],  # each tree has an output of its own: its leaf's index
        "target_weights": within[is_leaf].astype(float),
    }
    leaf = _sum_of_leaves(graph, attributes, features, type(model) not in HISTOGRAM_BOOSTERS)
    return graph.op("Gather", value, graph.op("Add", graph.cast(leaf, np.int64), starts))


def _booster_scores(graph: Graph, model: BaseEstimator, features: Features) -> str:
    library = library_of(model)
    _refuse_unconverted(model)
    with refused_on_failure(f"{type(model).__name__}, since its conversion failed"):
        part = _converted(model, sum(values.width for values in features))
    node = next(node for node in part.graph.node if node.op_type.startswith("TreeEnsemble"))
    trees = {
        attribute.name.replace("class_", "target_"): np.array(helper.get_attribute_value(attribute))
        for attribute in node.attribute
    }
    if library == "xgboost":  # the converter gives the classes to the trees in a wrong order
        trees["target_ids"] = np.array(_stored(model)["tree_info"])[trees["target_treeids"]]
    features, trees = _as_numbers(graph, model, features, trees), _with_exact_splits(model, trees)
    sums = _sum_of_leaves(graph, trees, features, reads_float32=library != "lightgbm")
    raw = graph.op("Add", graph.cast(sums, np.float64), trees.get("base_values", 0.0))
    if is_classifier(model):
        if trees["post_transform"] == b"LOGISTIC":  # the last column has the log-odds
            raw = graph.op("Mul", graph.take(raw, [-1]), [0.0, 1.0])
        return graph.op("Softmax", raw, axis=1)
    if library == "catboost" and model.get_all_params()["loss_function"].startswith(_ON_LOG_SCALE):
        return graph.op("Exp", raw)
    for later in part.graph.node:  # a Poisson or gamma model ends in Exp, and perhaps a factor
        raw = graph.op("Exp", raw) if later.op_type == "Exp" else raw
        if later.op_type == "Mul":
            factor = numpy_helper.to_array(part.graph.initializer[0])
            raw = graph.op("Mul", raw, factor.astype(float))
    return raw


def _refuse_unconverted(model: BaseEstimator) -> None:
    name, params, library = type(model).__name__, model.get_params(), library_of(model)
    if library == "catboost" and model.get_cat_feature_indices() + model.get_text_feature_indices():
        raise NotExportable(
            f"{name} with categories or text: it has no converter",
            "Use preprocessor=TableEncoder() and no cat_features, or LightGBM or XGBoost.",
        )
    for key, value in _UNCONVERTED:
        if params.get(key) == value:
            cause = f"{name} with {key}={value!r}: it has no faithful converter"
            raise NotExportable(cause, "Fit it without that.")


def _converted(model: BaseEstimator, width: int) -> onnx.ModelProto:
    """What the booster's converter makes of a copy with no column names and numbered classes."""
    library, inputs = library_of(model), [("x", FloatTensorType([None, width]))]
    if library == "lightgbm":
        model = copy.copy(model)
        if is_classifier(model):
            model._classes = np.arange(model.n_classes_)
        return onnxmltools.convert_lightgbm(model, initial_types=inputs, target_opset=_OPSET)
    model = copy.deepcopy(model)
    if library == "xgboost":
        model.get_booster().feature_names = None
        if hasattr(model, "best_iteration"):
            model._Booster = model.get_booster()[: model.best_iteration + 1]
        return onnxmltools.convert_xgboost(model, initial_types=inputs, target_opset=_OPSET)
    if is_classifier(model):
        labels = json.loads(model.get_metadata()["class_params"])
        labels.update(class_label_type="Integer", class_names=list(range(len(model.classes_))))
        model.get_metadata()["class_params"] = json.dumps(labels)
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(path := str(Path(folder, "model.onnx")), format="onnx")
        return onnx.load(path)


def _with_exact_splits(model: BaseEstimator, trees: Trees) -> Trees:
    """The converter's trees, in which every split on a number tests "at most" an exact value."""
    modes, rounded = trees["nodes_modes"], trees["nodes_values"].astype(np.float32)
    thresholds = np.where(modes == b"BRANCH_LT", np.nextafter(rounded, -np.inf), rounded)
    thresholds = thresholds.astype(np.float64)
    is_numeric, is_reversed = ~np.isin(modes, [b"LEAF", b"BRANCH_EQ"]), modes == b"BRANCH_GT"
    if library_of(model) == "lightgbm":
        keys = (
            trees[f"nodes_{k}"][is_numeric].tolist() for k in ("treeids", "featureids", "values")
        )
        exact = _lightgbm_thresholds(model)
        thresholds[is_numeric] = [exact[split] for split in zip(*keys, strict=True)]
    yes, no = trees["nodes_truenodeids"], trees["nodes_falsenodeids"]
    return trees | {
        "nodes_modes": np.where(is_numeric, b"BRANCH_LEQ", modes),
        "nodes_values": thresholds,
        "nodes_truenodeids": np.where(is_reversed, no, yes),
        "nodes_falsenodeids": np.where(is_reversed, yes, no),
        "nodes_missing_value_tracks_true": trees["nodes_missing_value_tracks_true"] != is_reversed,
    }


@np.errstate(over="ignore")
def _lightgbm_thresholds(model: BaseEstimator) -> dict[tuple[int, int, float], float]:
    """Each numeric split's threshold, by its tree, its column and its threshold in float32."""
    exact: dict[tuple[int, int, float], float] = {}
    nodes = list(enumerate(t["tree_structure"] for t in model.booster_.dump_model()["tree_info"]))
    for index, node in nodes:  # the list grows as children are found
        nodes += [(index, node[side]) for side in ("left_child", "right_child") if side in node]
        if node.get("decision_type") == "<=":
            column, threshold = node["split_feature"], node["threshold"]
            key = index, column, float(np.float32(threshold))
            if exact.setdefault(key, threshold) != threshold:
                raise NotExportable(
                    f"{type(model).__name__}: two splits on column {column} agree to 7 digits",
                    "Subtract that column's typical value before fit.",
                )
    return exact


def _as_numbers(graph: Graph, model: BaseEstimator, features: Features, trees: Trees) -> Features:
    """The features as the model reads them: categories as numbers, and sparse zeros as NaN."""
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
            keys = map(str if column.is_text else float, categories[j])
            found = graph.look_up(column.name, {key: i for i, key in enumerate(keys)}, -1)
            index = op("Where", op("Less", found, 0), np.nan, graph.cast(found, np.float64))
            if library == "xgboost":  # its predict refuses an unseen category
                is_unseen = op("And", op("IsNaN", index), op("Not", graph.is_missing(column)))
                index = graph.refusing(index, is_unseen, f"{column.name} has an unseen category")
            columns[j] = Values(index)
        elif j in by_equality:  # plain numbers that stand for categories lose their fractions
            whole = op("Floor", column.name)
            if library == "lightgbm":
                whole = op("Where", op("Less", column.name, 0.0), op("Ceil", column.name), whole)
            columns[j] = Values(whole)
    return columns


def _categories(model: BaseEstimator, features: Features) -> dict[int, list[Any]]:
    """For each column that had a categorical type at fit, its categories in order."""
    if library_of(model) == "xgboost":
        found = enumerate(_stored(model).get("cats", {}).get("enc", ()))
        return {j: _decoded(**one) for j, one in found if one["values"]}
    if library_of(model) != "lightgbm" or not (lists := model.booster_.pandas_categorical):
        return {}
    is_text = [values.is_text for values in features for _ in range(values.width)]
    text, stored = set(np.flatnonzero(is_text).tolist()), model.booster_.model_to_string()
    declared = re.findall(r"(?m)^\[categorical_feature: (.*)\]$", stored)  # only its file has them
    for columns in text, text | set(map(int, re.findall(r"\d+", "".join(declared)))):
        if len(columns) == len(lists):
            return dict(zip(sorted(columns), lists, strict=True))
    raise NotExportable(
        f"{type(model).__name__}, which does not record which columns had a categorical type",
        'Fit it with preprocessor="auto".',
    )


def _stored(xgboost: BaseEstimator) -> dict[str, Any]:
    learner = json.loads(xgboost.get_booster().save_raw("json"))["learner"]
    return learner["gradient_booster"]["model"]


def _decoded(values: list[int], offsets: list[int] | None = None, **_: object) -> list[Any]:
    """XGBoost stores whole numbers as they are, and texts as one run of signed bytes."""
    if not offsets:
        return values
    if min(values) < 0:
        raise NotExportable(
            "XGBoost with categories that are not ASCII, which it stores garbled",
            'Fit it with preprocessor="auto".',
        )
    return [bytes(values[start:end]).decode() for start, end in pairwise(offsets)]
