"""An ONNX graph under construction, and the tensors that its parts pass to each other."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import ModelProto, helper, numpy_helper
from onnxscript.optimizer import remove_unused_nodes

from .._version import __version__
from ..bounds._numerics import Floats

ML = "ai.onnx.ml"
OPSETS = {"": 20, ML: 4}  # the first with regular expressions, and with look-ups of doubles
_OWN = "pacbayes_sklearn/"  # a prefix that keeps our tensors' names apart from column names


class NotExportable(ValueError):
    """The file would not do what `predict` does."""

    def __init__(self, cause: str, cure: str = "") -> None:
        otherwise = f"{cure} Or store" if cure else "Store"
        super().__init__(f"Cannot export {cause}. {otherwise} the model with skops.io.dump.")


class TreeInput(NamedTuple):
    """What trees read in place of features whose last bits depend on the runtime.

    The tensor `name` sorts the rows as the features do. `split` takes columns and thresholds on
    the features. It returns thresholds on the tensor, and whether missing values go left at each.
    """

    name: str
    split: Callable[[NDArray[np.intp], Floats], tuple[Floats, NDArray[np.bool_]]]


class Values(NamedTuple):
    """A tensor of doubles or strings, with one item of `shape` for each row."""

    name: str
    shape: tuple[int, ...] = (1,)
    is_text: bool = False
    for_trees: TreeInput | None = None
    is_numbered: bool = False  # it holds categories, as indices into the model's list of them
    is_sparse: bool = False  # it is sparse in Python, so XGBoost takes its zeros as missing

    @property
    def width(self) -> int:
        return math.prod(self.shape)


Features = Sequence[Values]  # a step's input or output: the columns of all these tensors


class Graph:
    def __init__(self, inputs: Features) -> None:
        declared = [_declared(v.name, object if v.is_text else float, v.shape) for v in inputs]
        self.model = helper.make_model(
            helper.make_graph([], "pacbayes_sklearn", declared, []),
            ir_version=9,  # the oldest version of the file format that has these operators
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            producer_name="pacbayes_sklearn",
            producer_version=__version__,
        )
        self._graph, self._numbers = self.model.graph, count()

    def _fresh(self, hint: str) -> str:
        return f"{_OWN}{hint}_{next(self._numbers)}"

    def constant(self, value: ArrayLike) -> str:
        name = self._fresh("constant")
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def op(self, kind: str, /, *inputs: ArrayLike, **attributes: Any) -> str:
        """Add a node with one output. An input that is not a tensor's name becomes a constant."""
        return self.node(kind, inputs, 1, **attributes)[0]

    def node(self, kind: str, inputs: Sequence[Any], n_outputs: int, **fields: Any) -> list[str]:
        names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        outputs = [self._fresh(kind) for _ in range(n_outputs)]
        self._graph.node.append(helper.make_node(kind, names, outputs, **fields))
        return outputs

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def take(self, value: str, columns: ArrayLike) -> str:
        return self.op("Gather", value, np.asarray(columns, np.int64), axis=1)

    def look_up(self, cells: str, table: Mapping[Any, int], otherwise: ArrayLike) -> str:
        """Each cell's entry in `table`, whose keys are texts or floats, or else `otherwise`."""
        if not table:
            return self.op("Expand", otherwise, self.op("Shape", cells))
        keys, indices = numpy_helper.from_array(np.array(list(table))), [*range(len(table))]
        index = self.op("LabelEncoder", cells, domain=ML, keys_tensor=keys, values_int64s=indices)
        entry = self.op("Gather", list(table.values()), index)
        return self.op("Where", self.op("Less", index, 0), otherwise, entry)

    def refusing(self, value: str, is_bad: str, message: str) -> str:
        """Pass the doubles `value` through, but stop the run if `is_bad` is true anywhere.

        ONNX cannot raise an error, so a node named `message` reads past the end of an array.
        """
        n_bad = self.op("ReduceSum", self.cast(is_bad, np.int64), keepdims=0)
        zero = self.op("Gather", [0.0], n_bad, name=f"{message} ({next(self._numbers)})")
        return self.op("Add", value, zero)

    def complete(self, value: str, reader: str) -> str:
        """Stop the run at NaN or infinity, as the `predict` of the model `reader` does."""
        is_bad = self.op("Or", self.op("IsNaN", value), self.op("IsInf", value))
        return self.refusing(value, is_bad, f"{reader} takes neither missing values nor infinity")

    def is_missing(self, column: Values) -> str:
        if column.is_text:
            return self.op("RegexFullMatch", column.name, pattern="|nan|<NA>")
        return self.op("IsNaN", column.name)

    def matrix(self, features: Features) -> Values:
        """Numeric features as one tensor."""
        if text := [values.name for values in features if values.is_text]:
            where = "text" if text[0].startswith(_OWN) else f"the text column {text[0]!r}"
            raise NotExportable(
                f"a step that takes {where} as it is",
                'Use preprocessor="auto", or a OneHotEncoder or an OrdinalEncoder.',
            )
        if len(features) == 1 and len(features[0].shape) == 1:
            return features[0]
        parts = [v.name if len(v.shape) == 1 else self.op("Flatten", v.name) for v in features]
        return Values(self.op("Concat", *parts, axis=1), (sum(v.width for v in features),))

    def columns(self, features: Features) -> list[Values]:
        return [
            values if values.shape == (1,) else Values(self.take(values.name, [j]))
            for values in features
            for j in range(values.width)
        ]

    def include(self, part: ModelProto, inputs: Sequence[str]) -> list[str]:
        """Feed `inputs` to a converter's model, and return its outputs."""
        graph = onnx.compose.add_prefix_graph(part.graph, self._fresh("part") + "/")
        for given, own in zip(inputs, graph.input, strict=True):
            self._graph.node.append(helper.make_node("Identity", [given], [own.name]))
        self._graph.node.extend(graph.node)
        self._graph.initializer.extend(graph.initializer)
        return [output.name for output in graph.output]

    def finish(self, outputs: Mapping[str, tuple[str, DTypeLike, Sequence[int]]]) -> None:
        """Give each output its tensor, its type and the shape of one row.

        The nodes run only if the batch has rows. Some of onnxruntime's operators fail on an empty
        batch, and its GRU ends the process.
        """
        graph, empty, results = self._graph, helper.make_graph([], "no rows", [], []), []
        for name, (value, dtype, shape) in outputs.items():
            while any(name == given.name for given in graph.input):
                name += "_"
            graph.output.append(_declared(name, dtype, shape))
            results.append(_declared(self.op("Identity", value), dtype, shape))
            empty.output.append(_declared(nothing := self._fresh("nothing"), dtype, shape))
            no_rows = numpy_helper.from_array(np.empty((0, *shape), dtype))
            empty.node.append(helper.make_node("Constant", [], [nothing], value=no_rows))
        full = helper.make_graph(graph.node, "some rows", [], results)
        del graph.node[:]
        has_rows = self.op("Greater", self.op("Size", graph.input[0].name), 0)
        self.node("If", [has_rows], len(results), then_branch=full, else_branch=empty)
        graph.node[-1].output[:] = [output.name for output in graph.output]
        remove_unused_nodes(self.model)


def _declared(name: str, dtype: DTypeLike, shape: Sequence[int]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *shape])


def load(model: ModelProto) -> Callable[[Mapping[str, NDArray[Any]]], list[NDArray[Any]]]:
    """A function from inputs to outputs. Failures are raised, and not logged."""
    options, run_options = onnxruntime.SessionOptions(), onnxruntime.RunOptions()
    options.log_severity_level = run_options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda inputs: session.run(None, inputs, run_options)


@contextmanager
def refused_on_failure(cause: str, cure: str = "") -> Iterator[None]:
    """Silence warnings from a converter or the runtime, and turn its errors into a refusal."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # they raise every kind
        reason = str(error).partition("\n")[0]
        raise NotExportable(f"{cause} ({reason:.300})", cure) from error


def most_precise(convert: Callable[[type], ModelProto], what: str) -> tuple[ModelProto, type]:
    """`convert(dtype)` and that dtype: float64 if onnxruntime can run it, else float32."""
    with refused_on_failure(f"{what}, since its conversion failed"):
        with suppress(Exception):
            load(part := convert(np.float64))
            return part, np.float64
        load(part := convert(np.float32))
        return part, np.float32
