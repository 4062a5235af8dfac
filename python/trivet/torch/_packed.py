"""A product whose weight is computed from a model's and packed, until those change."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ._fold import Step, fold, take_steps
from ._layout import laid_out
from ._library import library
from ._operation import Tensors, is_tracked
from ._product import Product
from ._tail import NO_TAIL
from ._writes import state_of


@dataclass
class _Packed:
    state: Any  # of the weights that it was made from
    shape: torch.Size
    fields: dict[str, Any]
    steps: Sequence[Step]  # that could not be folded


# A model's graphs for different shapes share them.
_shared: "weakref.WeakValueDictionary[Any, _Packed]" = weakref.WeakValueDictionary()


def _unchanged(weight: Tensor, bias: Tensor | None = None) -> Any:
    return weight, bias, ()


def _finish(product: Product, u: Tensor, steps: Sequence[Step], residual: Tensor | None) -> Tensor:
    """The steps and the tail, with PyTorch's operators."""
    u, tail = take_steps(u, steps), product.tail
    if residual is None:
        y = tail.activate(u)
    else:
        y = tail.activate(u) + residual if tail.residual_last else tail.activate(u + residual)
    return laid_out(y, product.order)


class PackedWeight:
    """`recipe(*weights)` gives the weight, the bias and later steps. It is known by its `key`."""

    def __init__(self, recipe: Callable[..., Any] = _unchanged, key: str = "") -> None:
        self._recipe, self.key = recipe, key
        self._latest: _Packed | None = None
        self.has_folded = True  # all its steps, in the latest call

    def compute(self, weights: Tensors) -> Any:
        """The weight, the bias and the steps."""
        with torch.autocast(weights[0].device.type, enabled=False):
            return self._recipe(*weights)

    def fold(self, product: Product, weights: Tensors) -> Any:
        """The same, but with no steps left if they can go into the weight and the bias."""
        # Copies, since handing the weights themselves to the library would count as a write.
        weight, bias, steps = self.compute([each.detach().clone() for each in weights])
        folded = fold(weight, bias, steps, *product.weight_form)
        self.has_folded = folded is not None
        return (weight, bias, steps) if folded is None else (*folded, ())

    def _pack(self, product: Product, weights: Tensors, state: Any) -> _Packed:
        key = self.key, repr(product.options), product.weight_form, state
        if (packed := _shared.get(key)) is None:
            weight, bias, steps = self.fold(product, weights)
            if product.dtype == torch.bfloat16:  # whose products need both operands in it
                weight = weight.to(product.dtype)
            fields = product.packed(weight) | {"bias": bias}
            packed = _shared[key] = _Packed(state, weight.shape, fields, steps)
        return packed

    def run(self, product: Product, *tensors: Any) -> Tensor:
        """The tensors are x, the weights and the residual."""
        x, *weights, residual = tensors
        # Gradients need the plain weight, and tensors of inference mode count no changes.
        if is_tracked(tensors) or any(map(Tensor.is_inference, weights)):
            weight, bias, steps = self.compute(weights)
            self.has_folded = not steps
            if not steps:
                return product.run(x, weight, bias, residual)
            u = replace(product, tail=NO_TAIL).run(x, weight, bias, None)
            return _finish(product, u, steps, residual)
        state = library.engine, product.dtype, *map(state_of, weights)
        packed = self._latest
        if packed is None or packed.state != state:
            packed = self._latest = self._pack(product, weights, state)
        self.has_folded = not packed.steps
        if x.dtype != product.dtype:
            x = x.to(product.dtype)
        y = product.new_output(x, packed.shape, product.order)
        if packed.steps:
            replace(product, tail=NO_TAIL).fill(x, y, None, **packed.fields)
            return _finish(product, y, packed.steps, residual)
        product.fill(x, y, residual, **packed.fields)
        return y
