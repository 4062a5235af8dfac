"""In a frozen model: each run of neighbouring layers becomes one graph of the library.

Python then costs once for the run, not once for each layer. The run's nodes stay as a module of
their own, for calls that need gradients and for inputs that the graph refuses.
"""

import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, fx
from torch._C._profiler import _RecordFunctionFast

from .. import _native
from ._conv import Conv
from ._fuse import activation_of, are_alike
from ._layout import Order, laid_out, order_of, strides_of
from ._library import library
from ._matmul import Matmul
from ._nodes import argument, is_idle_dropout, may_alias, name_of, stand_in, value_of
from ._norm import Norm
from ._operation import Operation, is_tracked
from ._packed import PackedWeight
from ._pool import Pool
from ._tail import Tail
from ._writes import Watch

_FEWEST_NODES = 3
_TYPES = (torch.float32, torch.bfloat16)
_MOST_PARTS = 8  # of a concatenation
_FORMULAS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
_NORM_FIELDS = {"kind": "norm_kind", "groups": "norm_groups"}  # where a node has other names


class _NotFolded(Exception):
    """With its present weights, a layer is more than a product."""


class _Builder:
    """A graph in the making. Its values are numbers."""

    def __init__(self) -> None:
        self.graph = _native.graph_create(library.cpu_engine)

    def constant(self, tensor: Tensor | None) -> int:
        return 0 if tensor is None else _native.graph_constant(self.graph, tensor.contiguous())

    def add(self, op: str, *inputs: int, **fields: Any) -> int:
        return _native.graph_add(self.graph, op=op, inputs=inputs, **fields)

    def binary(self, formula: str, *operands: Any) -> int:
        """An operand is a value, or a list of one number."""
        scalar = partial(torch.tensor, dtype=torch.float32, device="cpu")
        values = (self.constant(scalar(x[0])) if isinstance(x, list) else x for x in operands)
        return self.add("binary", *values, formula=formula)

    def activate(self, tail: Tail, x: int) -> int:
        return self.add("activate", x, **tail.activation_fields) if tail.activation else x

    def pool(self, geometry: dict[str, Any], x: int) -> int:
        return self.add("pool", x, **geometry)

    def norm(self, options: dict[str, Any], tail: Tail, x: int, *others: Any) -> int:
        scale, bias, residual = others
        x = x if residual is None else self.binary("add", x, residual)
        fields = {_NORM_FIELDS.get(name, name): value for name, value in options.items()}
        return self.activate(tail, self.add("norm", x, scale or 0, bias or 0, **fields))

    def mean(self, axes: list[int], keep_axes: bool, x: int) -> int:
        return self.add(
            "mean", x, self.constant(torch.tensor(axes, device="cpu")), keep_axes=keep_axes
        )

    def flatten(self, x: int) -> int:
        return self.add("flatten", x, axis=1)

    def concat(self, axis: int, *parts: int) -> int:
        return self.add("concat", *parts, axis=axis)

    def same(self, x: int) -> int:
        return x

    def product(self, layer: Conv | Matmul, packed: PackedWeight, x: int, *rest: Any) -> int:
        *weights, residual = rest
        weight, bias, steps = packed.fold(layer, weights)
        if steps:
            raise _NotFolded
        if isinstance(layer, Conv):
            weight = weight.to(layer.dtype)
            y = self.add("conv", x, self.constant(weight), self.constant(bias), **layer.geometry)
        else:
            b = self.constant(weight)
            y = self.add("matmul", x, self.add("transpose", b) if layer.is_linear else b)
            y = y if bias is None else self.binary("add", y, self.constant(bias))
        if layer.tail.residual_last:
            y = self.activate(layer.tail, y)
        y = y if residual is None else self.binary("add", y, residual)
        return y if layer.tail.residual_last else self.activate(layer.tail, y)


@dataclass
class _Step:
    """`method(builder, *options, *operands)` adds a node's work to a graph."""

    method: Callable[..., int]
    options: tuple[Any, ...]
    operands: Sequence[Any]  # nodes, and whatever else the method takes
    weights: Sequence[fx.Node] = ()  # those of the operands that are passed as tensors
    key: Any = None  # stands for options that cannot be compared


def _is_plain(node: Any) -> bool:
    value = value_of(node)
    return isinstance(value, Tensor) and value.is_cpu and value.dtype in _TYPES


def _read_operation(node: Any, operation: Operation) -> _Step | None:
    if isinstance(operation, Pool):
        return _Step(_Builder.pool, (operation.geometry,), node.args[:1])
    if isinstance(operation, Norm):
        return _Step(_Builder.norm, (operation.options, operation.tail), node.args)
    packed = getattr(getattr(node.target, "func", None), "__self__", None)
    if not isinstance(packed, PackedWeight) or not isinstance(operation, Conv | Matmul):
        return None
    if isinstance(operation, Matmul) and operation.alpha != 1:
        return None
    key = packed.key, operation.options, operation.weight_form, operation.tail
    return _Step(_Builder.product, (operation, packed), node.args, node.args[1:-1], key)


def _read_function(node: Any) -> _Step | None:
    name, args = name_of(node), node.args
    if node.target is laid_out or is_idle_dropout(node):
        return _Step(_Builder.same, (), args[:1])
    if (tail := activation_of(node)) is not None:
        return _Step(_Builder.activate, (tail,), args[:1])
    if name in _FORMULAS and len(args) == 2 and not node.kwargs:
        operands = [x if isinstance(x, fx.Node) else [x] for x in args]
        if all(isinstance(x, fx.Node) or type(x) in (int, float) for x in args):
            return _Step(_Builder.binary, (_FORMULAS[name],), operands)
    if name == "flatten" and args[1:] in ((1,), (1, -1)) and not node.kwargs:
        return _Step(_Builder.flatten, (), args[:1]) if value_of(args[0]).dim() > 1 else None
    if name == "mean" and args and node.kwargs.keys() <= {"dim", "keepdim"}:
        axes, keeps = argument(node, 1, "dim"), bool(argument(node, 2, "keepdim"))
        axes = [axes] if isinstance(axes, int) else list(axes or ())
        if axes and value_of(args[0]).dim() and all(type(axis) is int for axis in axes):
            return _Step(_Builder.mean, (axes, keeps), args[:1])
    if name == "cat" and args and len(args[0]) <= _MOST_PARTS and node.kwargs.keys() <= {"dim"}:
        axis = argument(node, 1, "dim", 0)
        return _Step(_Builder.concat, (axis,), args[0]) if type(axis) is int else None
    return None


def _has_one_type(node: fx.Node, step: _Step) -> bool:
    """A graph casts nothing. In bfloat16 it would round a number, and a matrix product's bias."""
    dtype = value_of(node).dtype
    data = (x for x in step.operands if isinstance(x, fx.Node) and x not in step.weights)
    rounds = any(isinstance(x, list) for x in step.operands) or isinstance(
        next(iter(step.options), None), Matmul
    )
    return all(value_of(x).dtype == dtype for x in data) and (dtype == torch.float32 or not rounds)


def _read(node: fx.Node, operations: dict[fx.Node, Operation]) -> _Step | None:
    if not _is_plain(node) or not all(map(_is_plain, node.all_input_nodes)):
        return None
    if node in operations:
        step = _read_operation(node, operations[node])
    else:
        step = _read_function(node) if order_of(stand_in(node)) is not None else None
    return step if step and _has_one_type(node, step) else None


def _shares_memory(node: fx.Node) -> bool:
    return node.target is laid_out or may_alias(node)


def _fits(node: Any, steps: dict[fx.Node, _Step]) -> bool:
    """A graph's values never change or share memory. So a node may return or overwrite its input
    only if the run has made that, and nothing else reads it.
    """
    if not _shares_memory(node):
        return True
    x = node.args[0]
    is_whole = name_of(node) == "flatten" or are_alike(value_of(x), value_of(node))
    return x in steps and len(x.users) == 1 and is_whole


@dataclass
class _Built:
    graph: Any


# A model's graphs for different shapes share the library's.
_shared: "weakref.WeakValueDictionary[Any, _Built]" = weakref.WeakValueDictionary()
_Layouts: TypeAlias = list[tuple[Sequence[int], Sequence[int]]]  # each output's shape and strides


class _Run:
    """Takes the run's inputs and then its weights, and returns a tuple of its outputs."""

    def __init__(self, steps: dict[fx.Node, _Step], orders: dict[fx.Node, Order]) -> None:
        """`orders` has the outputs."""
        weights = dict.fromkeys(each for step in steps.values() for each in step.weights)
        inputs = dict.fromkeys(
            x
            for step in steps.values()
            for x in step.operands
            if isinstance(x, fx.Node) and x not in steps and x not in step.weights
        )
        self.arguments = [*inputs, *weights]
        self._input_count, self._orders = len(inputs), list(orders.values())
        self._are_bfloat16 = [value_of(x).dtype == torch.bfloat16 for x in inputs]
        self._as_layers = self._extract(steps, orders)

        # Each operand becomes a place in one list: the arguments, then the steps' results.
        places = {node: i for i, node in enumerate(inputs)}
        places |= {node: len(self.arguments) + i for i, node in enumerate(steps)}
        weight_places = {node: len(inputs) + i for i, node in enumerate(weights)}

        def operand(step: _Step, x: Any) -> Any:
            if not isinstance(x, fx.Node):
                return x
            return weight_places[x] if x in step.weights else places[x]

        self._program = [
            (step.method, step.options, [operand(step, x) for x in step.operands])
            for step in steps.values()
        ]
        self._outputs = [places[node] for node in orders]
        described = zip(self._program, steps.values(), strict=True)
        self._key = repr(
            [(m.__name__, s.key or o, x) for (m, o, x), s in described]
            + self._outputs
            + self._are_bfloat16
        )
        self._latest: tuple[Any, Watch, _Built] | None = None
        self._layouts: tuple[Any, _Layouts] = None, []

    def _extract(self, steps: dict[fx.Node, _Step], orders: dict[fx.Node, Order]) -> Any:
        graph = fx.Graph()
        copies = {node: graph.placeholder(f"x{i}") for i, node in enumerate(self.arguments)}
        for node in steps:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta = {}
        graph.output(tuple(copies[node] for node in orders))
        return fx.GraphModule({}, graph).forward

    def _build(self, weights: Sequence[Tensor]) -> _Built:
        builder = _Builder()
        values: list[Any] = [
            _native.graph_input(builder.graph, each) for each in self._are_bfloat16
        ]
        values += weights
        for method, options, operands in self._program:
            given = (values[x] if isinstance(x, int) else x for x in operands)
            try:
                values.append(method(builder, *options, *given))
            except _NotFolded:
                return _Built(None)
        for place in self._outputs:
            _native.graph_output(builder.graph, values[place])
        _native.graph_finish(library.cpu_engine, builder.graph)
        return _Built(builder.graph)

    def _graph_for(self, weights: Sequence[Tensor]) -> Any:
        """None for weights that do not fold, or are of inference mode and count no changes."""
        engine, latest = library.cpu_engine, self._latest
        if latest is None or latest[0] is not engine or not latest[1].holds(weights):
            if any(map(Tensor.is_inference, weights)):
                return None
            watch = Watch(weights)
            key = self._key, engine, watch.state
            if (built := _shared.get(key)) is None:
                built = _shared[key] = self._build(weights)
            latest = self._latest = engine, watch, built
        return latest[2].graph

    def _new_outputs(self, graph: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        given, (known, layouts) = [x.shape for x in inputs], self._layouts
        if given != known:
            shapes = _native.graph_run(library.cpu_engine, graph, inputs)
            layouts = [
                (s, strides_of(s, order)) for s, order in zip(shapes, self._orders, strict=True)
            ]
            self._layouts = given, layouts
        return tuple(inputs[0].new_empty_strided(*layout) for layout in layouts)

    def run(self, *tensors: Tensor) -> Any:
        inputs, weights = tensors[: self._input_count], tensors[self._input_count :]
        usable = library.engine is library.cpu_engine and not is_tracked(tensors)
        if not usable or (graph := self._graph_for(weights)) is None:
            return self._as_layers(*tensors)
        try:
            outputs = self._new_outputs(graph, inputs)
            with _RecordFunctionFast("trivet::graph"):
                _native.graph_run(library.cpu_engine, graph, inputs + outputs)
        except ValueError:
            return self._as_layers(*tensors)
        return outputs


def _merge(steps: dict[fx.Node, _Step], operations: dict[fx.Node, Operation]) -> set[fx.Node]:
    escaping = [node for node in steps if not steps.keys() >= node.users.keys()]
    if len(steps) < _FEWEST_NODES or not escaping or not any(s.weights for s in steps.values()):
        return set()
    orders = {
        node: operations[node].order if node in operations else order_of(stand_in(node)) or ()
        for node in escaping
    }
    run, last = _Run(steps, orders), next(reversed(steps))
    function: Any = partial(run.run)
    function.__name__, function.__module__ = "run", __name__
    graph = last.graph
    with graph.inserting_before(last.next):
        results = graph.call_function(function, tuple(run.arguments))
        for index, node in enumerate(escaping):
            result = graph.call_function(operator.getitem, (results, index))
            result.meta.update(node.meta)
            node.replace_all_uses_with(result, lambda user: user not in steps)
    for node in reversed(steps):
        graph.erase_node(node)
    del run.arguments
    return set(steps)


def merge_runs(
    graph: fx.Graph, operations: dict[fx.Node, Operation], barred: set[fx.Node]
) -> set[fx.Node]:
    """Puts one node in the place of each run that has a packed weight. Returns those replaced."""
    nodes = [node for node in graph.nodes if node.op != "placeholder"]
    found = {n: step for n in nodes if n not in barred and (step := _read(n, operations))}
    # Lending a tensor to the library counts as a write, so a packed weight is never an input.
    weights = {each for step in found.values() for each in step.weights}
    steps: dict[fx.Node, _Step] = {}
    merged: set[fx.Node] = set()
    for node in nodes:
        step = _read(node, operations) if node in found else None  # its inputs may be new
        if step and weights & {*node.all_input_nodes} <= {*step.weights} and _fits(node, steps):
            steps[node] = step
        else:
            merged |= _merge(steps, operations)
            steps = {}
    return merged
