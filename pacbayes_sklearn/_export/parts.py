"""Convert a fitted model part by part. A part with no case of its own goes to skl2onnx."""

import copy
import io
import logging
from contextlib import ExitStack, redirect_stderr
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from numpy.typing import ArrayLike, NDArray
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType
from sklearn.base import BaseEstimator, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder
from sklearn.svm import SVC, LinearSVC, NuSVC
from sklearn.utils import get_tags

from .._data.cells import is_missing
from .._data.copies import fitted_model, is_certified, parts
from .._data.encoder import NativeCategories, TableEncoder
from .._data.scores import SATURATED
from .._estimators.base import CertifiedEstimator
from .._fit.holdout import WithinRange
from .._fit.sklearn_learner import EstimatorPredictor
from .._fit.thresholds import ConfidenceRule, EliminationRule, ScoreRule, ThresholdRule
from .._nn.blend.learner import FLOOR, TreeBlendClassifier
from .._nn.predictors import FixedNetwork
from .._nn.train.runtime import plain_torch
from . import trees
from .graph import OPSETS, Features, Graph, NotExportable, Values, load, most_precise
from .inputs import encode, keep_categories

_THRESHOLDED = FixedThresholdClassifier, TunedThresholdClassifierCV
_LABEL_TYPES = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64, "U": object, "O": object}
_EXAMPLE_ROWS = 7  # torch takes a size of 0 or 1 for a constant
_ANY_ROWS = ({0: torch.export.Dim.DYNAMIC},)


class Outputs(NamedTuple):
    """Names of a model's results in the graph."""

    answer: str  # each row's index among the model's classes, or a regressor's number
    scores: str = ""  # rows × classes: probabilities, or margins where there are none
    decides: str = ""


def model_graph(model: CertifiedEstimator, inputs: Features) -> onnx.ModelProto:
    answer, scores, decides = _estimator(graph := Graph(inputs), model, inputs)
    if not hasattr(model, "classes_"):
        outputs: dict[str, Any] = {"prediction": (answer, np.float64, ())}
    elif dtype := _LABEL_TYPES.get(model.classes_.dtype.kind):
        outputs = {"label": (graph.op("Gather", model.classes_.astype(dtype), answer), dtype, ())}
    else:
        raise NotExportable(f"labels of type {model.classes_.dtype}", "Fit on y.astype(str).")
    if hasattr(model, "predict_proba"):
        outputs["probabilities"] = scores, np.float64, model.classes_.shape
    if hasattr(model, "decides"):
        outputs["decides"] = decides, bool, ()
    graph.finish(outputs)
    return graph.model


def _predictor(graph: Graph, predictor: object, features: Features) -> Outputs:
    op = graph.op
    if isinstance(predictor, EstimatorPredictor):
        return _among_all_classes(graph, predictor, features)
    if isinstance(predictor, WithinRange):
        unclipped = _predictor(graph, predictor.inner, features).answer
        return Outputs(op("Clip", unclipped, *predictor.y_range))
    if isinstance(predictor, ThresholdRule | ConfidenceRule):
        scores = _predictor(graph, predictor.inner, features).scores
        compared = _ranking_scores(graph, predictor, features, scores)
        if isinstance(predictor, ConfidenceRule):
            return _abstaining(graph, predictor, compared)._replace(scores=scores)
        return Outputs(_at_least(graph, compared, predictor.positive, predictor.cutoffs), scores)
    logits = _logits(graph, predictor, features)
    return Outputs(_highest(graph, logits).answer, op("Softmax", logits, axis=1))


def _ranking_scores(graph: Graph, rule: ScoreRule, features: Features, scores: str) -> str:
    """As `class_scores`. Margins matter only if a threshold lies among the saturated scores."""
    op, model = graph.op, getattr(rule.inner, "estimator", ())
    has_both = hasattr(model, "predict_proba") and hasattr(model, "decision_function")
    is_extreme = np.abs(rule.thresholds[np.isfinite(rule.thresholds)] - 0.5) >= 0.5 - SATURATED
    if rule.reads_raw_scores or not (has_both and is_extreme.any()):
        return scores
    margins = _among_all_classes(graph, rule.inner, features, margins=True).scores
    if len(rule.inner.estimator.classes_) > 2:
        top = op("ReduceMax", margins, [1])
        is_top = op("Equal", margins, top)
        second = op("ReduceMax", op("Where", is_top, -np.inf, margins), [1])
        margins = op("Sub", margins, op("Where", is_top, second, top))
    high = op("Where", op("Greater", scores, 1 - SATURATED), op("Max", margins, 1.0), scores)
    return op("Where", op("Less", scores, SATURATED), op("Min", margins, 0.0), high)


def _highest(graph: Graph, scores: str) -> Outputs:
    return Outputs(graph.op("ArgMax", scores, axis=1, keepdims=0), scores)


def _at_least(graph: Graph, scores: str, positive: int, threshold: ArrayLike) -> str:
    """Of two classes, `positive` where its score is at least the threshold, else the other."""
    is_positive = graph.op("GreaterOrEqual", graph.take(scores, positive), threshold)
    return graph.op("Where", is_positive, positive, 1 - positive)


def _thresholded(graph: Graph, model: BaseEstimator, features: Features) -> Outputs:
    """scikit-learn's classifiers with a tuned or a fixed threshold."""
    inner: Any = getattr(model, "estimator_", model.estimator)
    has_probabilities = hasattr(inner, "predict_proba")
    by_margin = model.response_method == "decision_function" or not has_probabilities
    if hasattr(model, "best_threshold_"):
        threshold, label = model.best_threshold_, model._curve_scorer._get_pos_label()
    else:
        automatic = 0.0 if by_margin else 0.5
        threshold = automatic if model.threshold == "auto" else model.threshold
        label = model.pos_label
    positive = 1 if label is None else model.classes_.tolist().index(label)
    scores = compared = _estimator(graph, inner, features).scores
    if by_margin and has_probabilities:
        compared = _estimator(graph, inner, features, margins=True).scores
    return Outputs(_at_least(graph, compared, positive, float(threshold)), scores)


def _abstaining(graph: Graph, rule: ConfidenceRule, scores: str) -> Outputs:
    op, top = graph.op, _highest(graph, scores)
    if not isinstance(rule, EliminationRule):
        best = op("ReduceMax", scores, [1], keepdims=0)
        return top._replace(decides=op("GreaterOrEqual", best, rule.cutoffs))
    is_top = op("Equal", op("Unsqueeze", top.answer, [1]), np.arange(len(rule.thresholds)))
    has_threshold = ~np.isnan(rule.thresholds)
    passes = op("GreaterOrEqual", scores, np.where(has_threshold, rule.thresholds, 0))
    left = op("Or", op("And", passes, has_threshold), op("And", is_top, ~has_threshold))
    left = graph.cast(left, np.float64)
    n_left = op("ReduceSum", left, [1], keepdims=0)
    answer = op("Where", op("Equal", n_left, 1.0), _highest(graph, left).answer, top.answer)
    return Outputs(answer, scores, op("LessOrEqual", n_left, 1.0))


def _among_all_classes(
    graph: Graph, predictor: EstimatorPredictor, features: Features, margins: bool = False
) -> Outputs:
    """The estimator's outputs, in terms of all classes: its training rows may have lacked some."""
    inner = _estimator(graph, model := predictor.estimator, features, margins)
    if not len(predictor.classes):
        return inner
    codes = predictor.codes(np.asarray(model.classes_))
    absent = 0.0 if hasattr(model, "predict_proba") and not margins else -np.inf
    scores = _spread(graph, inner.scores, codes, len(predictor.classes), absent)
    return Outputs(graph.op("Gather", codes, inner.answer), scores)


def _spread(graph: Graph, scores: str, codes: NDArray[Any], n_classes: int, absent: float) -> str:
    """Widen scores for the classes `codes` to all classes, with `absent` for the others."""
    source = np.full(n_classes, len(codes))
    source[codes] = np.arange(len(codes))
    return graph.take(graph.op("Pad", scores, [0, 0, 0, 1], absent), source)


def _estimator(
    graph: Graph, model: BaseEstimator, features: Features, margins: bool = False
) -> Outputs:
    """With `margins`, the scores are those of `decision_function`."""
    kind, op = type(model), graph.op  # a subclass may predict in a way of its own
    if is_certified(model):
        preprocessing = fitted_model(model).preprocessing
        if preprocessing.merge:
            raise NotExportable("a network on thousands of sparse columns: ONNX takes dense rows")
        features = _transform(graph, preprocessing.steps, features)
        return _predictor(graph, fitted_model(model).predictor, features)
    if kind is FrozenEstimator:
        return _estimator(graph, model.estimator, features, margins)
    if hasattr(model, "best_estimator_"):
        return _estimator(graph, model.best_estimator_, features, margins)
    if isinstance(model, Pipeline):
        *steps, last = (step for _, step in model.steps)
        return _estimator(graph, last, _transform(graph, steps, features), margins)
    if kind in _THRESHOLDED:
        return _thresholded(graph, model, features)
    if kind is TreeBlendClassifier:
        return _highest(graph, op("Softmax", _blended_logits(graph, model, features), axis=1))
    if kind is VotingClassifier and model.voting == "soft":
        shares = np.array(model._weights_not_none or [1] * len(model.estimators_), dtype=float)
        votes = [_estimator(graph, member, features).scores for member in model.estimators_]
        return _highest(graph, op("Div", _weighted_sum(graph, votes, shares), shares.sum()))
    scores = trees.scores(graph, model, features, margins)
    if is_classifier(model) and scores:
        return _highest(graph, scores)
    if is_classifier(model):
        return _converted_classifier(graph, model, features, margins)
    scores = scores or graph.cast(_convert(graph, model, features)[0][0], np.float64)
    return Outputs(op("Reshape", scores, [-1]))


def _weighted_sum(graph: Graph, terms: list[str], shares: NDArray[np.float64]) -> str:
    return graph.op("Sum", *(graph.op("Mul", *pair) for pair in zip(terms, shares, strict=True)))


def _blended_logits(graph: Graph, blend: TreeBlendClassifier, features: Features) -> str:
    terms, n_classes = [_logits(graph, blend.network_, features)], len(blend.classes_)
    for model in blend.trees_:
        own = _estimator(graph, model, features).scores
        probabilities = _spread(graph, own, model.classes_, n_classes, 0.0)
        terms.append(graph.op("Log", graph.op("Add", probabilities, FLOOR / n_classes)))
    return graph.op("Add", _weighted_sum(graph, terms, blend.shares_), blend.bias_)


def _logits(graph: Graph, predictor: object, features: Features) -> str:
    """A fixed torch network, through torch's own exporter."""
    if not isinstance(predictor, FixedNetwork):
        raise NotExportable(
            "the stochastic predictor: it draws new weights for each row",
            'Fit SelfCertifiedMLPClassifier or SelfCertifiedClassifier with predictor="draw", '
            "which certifies one fixed network.",
        )
    x = features[0] if len(features[0].shape) > 1 else graph.matrix(features)

    def convert(dtype: type) -> onnx.ModelProto:
        rows = torch.from_numpy(np.zeros((_EXAMPLE_ROWS, *x.shape), dtype))
        network = copy.deepcopy(predictor.network).to(rows.dtype)
        capture = partial(torch.export.export, network, (rows,), dynamic_shapes=_ANY_ROWS)
        try:
            program = capture()
        except Exception:  # this way is slower, but does not take len(x) for a constant
            program = capture(strict=True)
        exported: Any = torch.onnx.export(program, opset_version=OPSETS[""], verbose=False)
        part = exported.model_proto
        load(part)({part.graph.input[0].name: rows.numpy()})  # some operators fail only as they run
        return part

    with plain_torch(grad=False), redirect_stderr(io.StringIO()), ExitStack() as afterwards:
        afterwards.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)  # torch logs each failed attempt
        part, dtype = most_precise(convert, "the network")
    complete = graph.complete(x.name, "The network")
    return graph.cast(graph.include(part, [graph.cast(complete, dtype)])[0], np.float64)


def _converted_classifier(
    graph: Graph, model: BaseEstimator, features: Features, margins: bool
) -> Outputs:
    (labels, scores), _ = _convert(graph, model, features, margins)
    classes = np.asarray(model.classes_)
    is_text, labels = classes.dtype.kind in "OSU", graph.op("Reshape", labels, [-1])
    index = {key: i for i, key in enumerate(classes.astype(str if is_text else float).tolist())}
    answer = graph.look_up(labels if is_text else graph.cast(labels, np.float64), index, 0)
    scores = graph.cast(scores, np.float64)
    if isinstance(model, SVC | NuSVC) and len(classes) == 2 and not hasattr(model, "predict_proba"):
        scores = graph.op("Neg", scores)  # ONNX keeps libsvm's sign, which scikit-learn reverses
    return Outputs(answer, scores)


def _transform(graph: Graph, step: Any, features: Features) -> Features:
    if step is None or isinstance(step, str) or hasattr(step, "fit_resample"):
        return features
    if (kind := type(step)) is FunctionTransformer and step.func is None:
        return features
    if kind is FrozenEstimator:
        return _transform(graph, step.estimator, features)
    if isinstance(step, Pipeline | list | tuple):
        for inner in (pair[1] for pair in step.steps) if isinstance(step, Pipeline) else step:
            features = _transform(graph, inner, features)
        return features
    if kind is TableEncoder:
        return encode(graph, step, features)
    if kind is NativeCategories:
        return keep_categories(graph, step, features)
    fills_nan = kind is SimpleImputer and isinstance(step.missing_values, float)
    if fills_nan and np.isnan(step.missing_values) and not step.add_indicator:
        return _impute(graph, step, features)
    if kind is ColumnTransformer and not step.transformer_weights:
        columns, chosen = graph.columns(features), step._transformer_to_input_indices
        return [
            values._replace(is_sparse=step.sparse_output_)
            for name, inner, _ in step.transformers_
            if inner != "drop" and len(chosen[name])
            for values in _transform(graph, inner, [columns[j] for j in chosen[name]])
        ]
    return _converted_transformer(graph, step, features)


def _impute(graph: Graph, imputer: SimpleImputer, features: Features) -> Features:
    """ONNX's own operator for this takes neither doubles nor text."""

    def filled(values: Values, fill: ArrayLike) -> Values:
        fill = np.asarray(fill, dtype=object if values.is_text else np.float64)
        name = graph.op("Where", graph.is_missing(values), fill, values.name)
        return Values(name, values.shape, values.is_text)

    fills = imputer.statistics_
    if fills.dtype != object and not np.isnan(fills).any():
        return [filled(graph.matrix(features), fills)]
    pairs = zip(graph.columns(features), fills, strict=True)
    return [filled(column, [fill]) for column, fill in pairs if fill == fill]  # NaN: dropped


def _convert(
    graph: Graph, step: BaseEstimator, features: Features, margins: bool = False
) -> tuple[list[str], onnx.ModelProto]:
    """The step's outputs, and the model that skl2onnx made of it."""
    is_encoder = isinstance(step, OneHotEncoder | OrdinalEncoder)
    inputs = _categories(graph, step, features) if is_encoder else [graph.matrix(features)]
    _refuse_silent_changes(step)

    def with_numbers_as(dtype: type) -> onnx.ModelProto:
        number = DoubleTensorType if dtype == np.float64 else FloatTensorType
        types = [
            (f"x{j}", (StringTensorType if values.is_text else number)([None, values.width]))
            for j, values in enumerate(inputs)
        ]
        options = {"raw_scores": True} if margins or type(step) is LinearSVC else None
        part = convert_sklearn(step, initial_types=types, target_opset=OPSETS, options=options)
        for node in part.graph.node:
            if node.op_type == "ZipMap":  # which makes dicts; some converters cannot leave it out
                node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
                part.graph.output[1].ClearField("type")
        return part

    part, dtype = most_precise(with_numbers_as, type(step).__name__)
    names, takes_nan = [values.name for values in inputs], get_tags(step).input_tags.allow_nan
    for j in (j for j, values in enumerate(inputs) if not values.is_text):
        numbers = names[j] if takes_nan else graph.complete(names[j], type(step).__name__)
        names[j] = graph.cast(numbers, dtype)
    return graph.include(part, names), part


def _converted_transformer(graph: Graph, step: BaseEstimator, features: Features) -> Features:
    outputs, part = _convert(graph, step, features)
    dimensions = part.graph.output[0].type.tensor_type.shape.dim
    if len(outputs) != 1 or len(dimensions) != 2:
        raise NotExportable(f"{type(step).__name__}, which skl2onnx does not turn into one table")
    width = dimensions[1].dim_value or len(step.get_feature_names_out())
    is_sparse = getattr(step, "sparse_output", False)
    return [Values(graph.cast(outputs[0], np.float64), (width,), is_sparse=is_sparse)]


def _categories(
    graph: Graph, encoder: OneHotEncoder | OrdinalEncoder, features: Features
) -> Features:
    """The columns, with missing text spelt as skl2onnx spells the category of missing values."""
    columns = graph.columns(features)
    for j, (column, categories) in enumerate(zip(columns, encoder.categories_, strict=True)):
        if column.is_text and is_missing(last := categories[-1]):
            spelt = graph.op("Where", graph.is_missing(column), [str(last)], column.name)
            columns[j] = Values(spelt, is_text=True)
    return columns


def _refuse_silent_changes(step: BaseEstimator) -> None:
    """skl2onnx alters these parts in a way that few rows show, so the check could miss it."""
    for inner in parts(step, inside_frozen=True):
        if isinstance(inner, _THRESHOLDED) or (
            isinstance(inner, trees.HISTOGRAM_BOOSTERS) and inner is not step
        ):
            where = "" if inner is step else f" inside {type(step).__name__}"
            raise NotExportable(
                f"{type(inner).__name__}{where}: skl2onnx does not keep its thresholds",
                "Use it alone, in a Pipeline, or in a VotingClassifier with soft voting.",
            )
