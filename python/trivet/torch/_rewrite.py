"""The graph pass: puts the library's operations in the place of PyTorch's layers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils.checkpoint import checkpoint

from ._batch_norm import BatchNorm, ConvNorm
from ._channels_last import choose_layouts
from ._conv import Conv
from ._fold import Constants
from ._fuse import Chain, chain_from, take_sum_before
from ._layers import CPU_ONLY, READERS, Layer, read
from ._layout import order_of, strides_of, suggested_order
from ._multihead import read_multihead
from ._nodes import full_name, function_of, is_pure, module_ids, name_of, stand_in, value_of
from ._obstacles import device_obstacle
from ._operation import Operation
from ._outcome import Outcome
from ._packed import PackedWeight
from ._payoff import TOO_SMALL, dense_gain, gain_of, speed_obstacle
from ._permute import sink_permutations
from ._product import Product
from ._runs import merge_runs
from ._strides import correct_strides


def _owner(node: fx.Node) -> int | None:
    return next(reversed(module_ids(node)), None)


def _is_floating(node: fx.Node) -> bool:
    return isinstance(value := value_of(node), Tensor) and value.is_floating_point()


def _may_autocast(graph: fx.Graph) -> bool:
    entered = any(node.target is torch.amp.autocast_mode._enter_autocast for node in graph.nodes)
    return entered or any(map(torch.is_autocast_enabled, ("cpu", "cuda")))


class Rewriter:
    """Rewrites one graph, and the graphs within it."""

    def __init__(
        self,
        *,
        fuse: bool = True,
        channels_last: bool = True,
        excluded: frozenset[int] = frozenset(),
        weights: frozenset[int] = frozenset(),
    ) -> None:
        """`excluded` has ids of modules, and `weights` those of the tensors that count as fixed."""
        self._fuse, self._channels_last = fuse, channels_last
        self._excluded, self._weights = excluded, weights
        self.outcome = Outcome()

    def rewrite(self, module: fx.GraphModule, inputs: list[Any]) -> fx.GraphModule:
        """A faster module with the same results. `inputs` are those that it was traced with."""
        is_readable = correct_strides(module.graph)
        graph = fx.Graph()
        graph.output(graph.graph_copy(module.graph, {}))
        result = fx.GraphModule(module, graph)
        for node in graph.nodes:
            if node.target is torch.ops.higher_order.tag_activation_checkpoint:
                self._rewrite_checkpoint(node, result)
        if not is_readable:
            self.outcome.reasons[None] = "the strides of its tensors cannot be foreseen"
        else:
            given = zip(graph.find_nodes(op="placeholder"), inputs, strict=False)
            self._replace_layers(graph, {node for node, x in given if id(x) in self._weights})
        result.recompile()
        return result

    def _rewrite_checkpoint(self, node: Any, module: fx.GraphModule) -> None:
        """Dynamo's operator counts on a compiler to repeat random draws. The real one does it."""
        body, options = getattr(module, node.args[0].target), dict(node.kwargs)
        if context := body.meta.get("_checkpoint_context_fn"):
            options["context_fn"] = context
        options["use_reentrant"], forward = False, self.rewrite(body, []).forward

        def run(*inputs: Any) -> Any:
            # The inputs include buffers that the body updates, which a tuple hides from autograd.
            return checkpoint(lambda given: forward(*given), inputs, **options)

        node.target, node.args, node.kwargs = _named(run, "checkpoint"), node.args[1:], {}

    def _read(self, node: fx.Node) -> Layer | str:
        """The layer of a node, with nodes for its tensors."""
        nodes: dict[int, fx.Node] = {}

        def convert(each: fx.Node) -> Any:
            nodes[id(tensor := stand_in(each))] = each
            return tensor

        tensors = [value_of(each) for each in node.all_input_nodes]
        if not all(isinstance(tensor, Tensor) for tensor in tensors):
            return "its options vary"
        if reason := next(filter(None, map(device_obstacle, tensors)), None):
            return reason
        args, kwargs = fx.map_arg((node.args, node.kwargs), convert)
        dtype = getattr(value_of(node), "dtype", None)
        is_cast = any(tensor.dtype != dtype for tensor in tensors) and _may_autocast(node.graph)
        autocast = dtype if is_cast else None
        layer = read(function_of(node), args, kwargs, autocast, all(t.is_cpu for t in tensors))
        if isinstance(layer, str):
            return layer
        reason = speed_obstacle(layer, in_graph=True)
        may_grow = any(isinstance(size, torch.SymInt) for t in tensors for size in t.shape)
        if reason and not (reason == TOO_SMALL and may_grow and layer.operation.name != "softmax"):
            self.outcome.forgone += gain_of(layer) * (reason == TOO_SMALL)
            return reason
        if isinstance(conv := layer.operation, Conv) and layer.order is None:
            conv.dx_order = conv.dweight_order = suggested_order(stand_in(node))
        self.outcome.gain += gain_of(layer)
        return layer._replace(tensors=[nodes.get(id(tensor)) for tensor in layer.tensors])

    def _find_layers(self, graph: fx.Graph) -> tuple[dict[fx.Node, Layer], set[fx.Node]]:
        """The layers to take, and the nodes that must stay as they are and get what they got."""
        layers: dict[fx.Node, Layer] = {}
        excluded = {n for n in graph.nodes if not self._excluded.isdisjoint(module_ids(n))}
        unsure: set[fx.Node] = set()  # whose fake strides may be wrong
        for node in graph.nodes:
            if node.meta.get("is_unsure") or not unsure.isdisjoint(node.all_input_nodes):
                unsure.add(node)
            if function_of(node) not in READERS:
                continue
            layer = self._read(node)
            if isinstance(layer, Layer) and not _fake_agrees(node, layer):
                unsure.add(node)
            if node in excluded:
                layer = "it is excluded"
            elif node in unsure:
                layer = "the strides of its result cannot be foreseen"
            if isinstance(layer, str):
                self.outcome.reasons[_owner(node)] = layer
            else:
                layers[node] = layer
        return layers, excluded | unsure

    def _open_attention(self, node: fx.Node, weights: set[fx.Node]) -> None:
        """If the node is one of PyTorch's attention layers, takes the layers within it."""
        if (attention := read_multihead(node)) is None:
            return
        if isinstance(attention, str):
            self.outcome.reasons[_owner(node)] = attention
            return
        x = stand_in(node.all_input_nodes[0])
        gains = [dense_gain(x.shape[:-1].numel(), stand_in(w).numel()) for w in attention.weights]
        if max(gains) < 1 or not value_of(node.all_input_nodes[0]).is_cpu:
            self.outcome.reasons[_owner(node)] = TOO_SMALL if max(gains) < 1 else CPU_ONLY
            self.outcome.forgone += max(gains) * (max(gains) < 1)
            return
        packs = weights.issuperset(attention.weights)
        node.target = _named(attention.function(packs), "attention")
        self.outcome.gain += sum(gains)
        self.outcome.chains.append(([_owner(node)], ["matmul", "attention", "packed"][: 2 + packs]))

    def _replace_layers(self, graph: fx.Graph, weights: set[fx.Node]) -> None:
        layers, untouchable = self._find_layers(graph)
        for node in graph.nodes:
            if node not in untouchable:
                self._open_attention(node, weights)
        barred = untouchable if self._fuse else set(graph.nodes)
        sink_permutations(graph, layers, barred)
        constants = Constants(graph, weights)
        layers = {node: layer for node, layer in layers.items() if not constants.hold([node])}
        operations: dict[fx.Node, Operation] = {}
        chains = {}
        # From the end, so that a sum goes to its later operand and nothing has to wait for it.
        while layers:
            node = next(reversed(layers))
            chain, source = chain_from(node, layers, constants, barred), layers[node].tensors[0]
            if source in layers:
                longer = chain_from(source, layers, constants, barred)
                chain = longer if node in longer.nodes else chain
            fused, operations[fused], packed = _replace(chain, constants)
            owners = [_owner(each) for each in chain.nodes if layers.pop(each, None)]
            if packed:
                self.outcome.weights[owners[0]] = packed
            chains[fused] = owners, chain.steps
        for fused, (_, steps) in chains.items():
            if take_sum_before(fused, operations[fused], barred):
                steps.insert(0, "add")
        self.outcome.chains += reversed(chains.values())
        for node in reversed(graph.nodes):
            if not node.users and is_pure(node) and constants.hold([node]):
                graph.erase_node(node)
            elif name_of(node) == "_weight_norm" and constants.hold([node]):
                with graph.inserting_before(node):  # its kernel's reading would count as a write
                    node.args = fx.map_arg(node.args, lambda w: graph.call_method("clone", (w,)))
        functions = {n: name for n in graph.nodes if (name := full_name(n)) and _is_floating(n)}
        if self._channels_last:
            choose_layouts(graph, operations, untouchable)
        merged = merge_runs(graph, operations, barred) if weights else set()
        for node, name in functions.items():
            if node not in merged:
                self.outcome.functions[_owner(node)].add(name)


def _fake_agrees(node: fx.Node, layer: Layer) -> bool:
    """Fake batch norms and pools pass on some layouts that the real ones do not."""
    y = stand_in(node)
    if layer.order is None:
        return isinstance(layer.operation, Conv) and order_of(y) is not None
    return y.stride() == strides_of(y.shape, layer.order)


def _named(function: Any, name: str) -> Callable[..., Any]:
    """A graph's code refers to a function by its name."""
    function.__name__, function.__module__ = name, __name__
    return function


def _replace(chain: Chain, constants: Constants) -> tuple[fx.Node, Operation, PackedWeight | None]:
    """Puts one node in the place of a chain. Its arguments begin with x and end in the residual."""
    first, last, graph = chain.layers[0], chain.nodes[-1], chain.nodes[0].graph
    operation, (x, *tensors) = first.operation, first.tensors
    if len(chain.layers) == 2:
        norm, (_, *vectors) = chain.layers[1].operation, chain.layers[1].tensors
        assert isinstance(operation, Conv) and isinstance(norm, BatchNorm)
        operation, tensors = ConvNorm(conv=operation, **vars(norm)), [*tensors, *vectors]
    order = order_of(stand_in(last)) or ()
    operation = replace(operation, tail=chain.tail, order=order, dx_order=first.operation.dx_order)
    function, packed = partial(operation.run), None
    if chain.folded is not None and isinstance(operation, Product):
        recipe, tensors = constants.recipe(first, chain.folded)
        packed = PackedWeight(recipe.forward, recipe.code)
        function = partial(packed.run, operation)
        chain.steps.append("folded and packed" if chain.folded else "packed")
    with graph.inserting_before(last):
        fused = graph.call_function(_named(function, chain.steps[0]), (x, *tensors, chain.residual))
    fused.meta.update(last.meta, is_pure=not isinstance(operation, BatchNorm))
    last.replace_all_uses_with(fused)
    for node in reversed(chain.nodes):
        graph.erase_node(node)
    return fused, operation, packed
