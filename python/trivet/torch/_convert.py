"""Moving an existing model onto Trivet, and back."""

import copy
import functools
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.instancenorm import _InstanceNorm

from . import modules
from ._census import take_census
from ._exchange import Exchange
from ._payoff import may_gain
from ._runner import GraphRunner, LayerRunner, Options, Runner, detach
from ._sync import synchronized_forward

Model = TypeVar("Model", bound=nn.Module)
Exclusion: TypeAlias = str | nn.Module | type[nn.Module]

_LAYERS = (
    _ConvNd,
    _BatchNorm,
    nn.Linear,
    nn.LayerNorm,
    nn.RMSNorm,
    nn.GroupNorm,
    _InstanceNorm,
    nn.Upsample,
    nn.Softmax,
    nn.LogSoftmax,
    *(getattr(nn, f"{kind}Pool{rank}d") for kind in ("Max", "Avg") for rank in (1, 2, 3)),
)
_NOT_TRACED = (
    nn.DataParallel,
    nn.parallel.DistributedDataParallel,
    nn.utils.parametrize.ParametrizationList,
)


def is_worth_tracing(module: nn.Module) -> bool:
    """Tracing takes seconds, which only convolutions and large dense layers win back."""
    census = take_census(module)
    return census.convolutional or may_gain(census.dense_weights)


def compiler_of(module: nn.Module) -> str | None:
    """The part of PyTorch that has taken over a module's calls, with all within it."""
    if isinstance(module, torch.jit.ScriptModule):
        return "TorchScript"
    is_compiled = not isinstance(module._compiled_call_impl, Runner | None)
    return "torch.compile" if is_compiled or "_orig_mod" in module._modules else None


def _runner_type(module: nn.Module) -> type[Runner] | None:
    has_forward = not compiler_of(module) and type(module).forward is not nn.Module.forward
    if isinstance(module, _NOT_TRACED) or not has_forward:
        return None
    if isinstance(module, _LAYERS):
        return LayerRunner
    return GraphRunner if is_worth_tracing(module) else None


def _is_synchronized(module: nn.Module) -> bool:
    return getattr(vars(module).get("forward"), "func", None) is synchronized_forward


def synchronize(module: nn.Module, sync: "bool | dist.ProcessGroup") -> None:
    """Gives a batch norm its link to the other ranks. One that has a group keeps it."""
    if type(module) is nn.SyncBatchNorm:
        # DistributedDataParallel refuses this class on CPUs.
        own_group = vars(module).pop("process_group")
        group = own_group or (None if isinstance(sync, bool) else sync)
        vars(module).update(exchange=Exchange(group), _original_group=own_group)
        module.__class__ = modules.SyncBatchNorm  # type: ignore[assignment]
    elif isinstance(module, nn.SyncBatchNorm | modules.SyncBatchNorm):
        return
    elif sync and isinstance(module, _BatchNorm):
        vars(module).setdefault("exchange", Exchange(None if sync is True else sync))
        vars(module)["forward"] = functools.partial(synchronized_forward, module)


def _excluded(model: nn.Module, exclude: Exclusion | Iterable[Exclusion]) -> set[nn.Module]:
    named = dict(model.named_modules(remove_duplicate=False))
    found: list[nn.Module] = []
    for entry in [exclude] if isinstance(exclude, str | type | nn.Module) else exclude:
        if isinstance(entry, type):
            found += [module for module in named.values() if isinstance(module, entry)]
        elif not isinstance(entry, str | nn.Module):
            raise TypeError(f"exclude has {entry!r}, but takes modules, their names and classes")
        elif entry in named or entry in named.values():
            found.append(named[entry] if isinstance(entry, str) else entry)
        else:
            raise ValueError(f"exclude has {entry!r}, which is no module of the model")
    return {each for module in found for each in module.modules()}


def attach(model: nn.Module, options: Options, excluded: set[nn.Module]) -> None:
    """Gives each module the runner that suits it. A model of small dense layers gets none."""
    may_run = is_worth_tracing(model) or not take_census(model).dense_weights
    for module in model.modules():
        detach(module)
        if module in excluded:
            Runner(module, options)
        elif may_run and (runner_type := _runner_type(module)):
            runner_type(module, options)


def _check(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")


def convert(
    model: Model,
    exclude: Exclusion | Iterable[Exclusion] = (),
    *,
    fuse: bool = True,
    channels_last: bool = True,
    sync_batch_norm: "bool | dist.ProcessGroup" = False,
) -> Model:
    """Makes a model run on Trivet with its live weights, in place, and returns it.

    Its results stay the same up to rounding. `report` tells what a call did.

    Args:
        exclude: modules to leave to PyTorch, with all within them: objects, names or classes.
        fuse: join convolution or matrix product, batch norm, add and activation.
        channels_last: use that layout wherever the model's code cannot see it.
        sync_batch_norm: take batch statistics over all ranks: True, or a process group.
    """
    _check(model)
    excluded = _excluded(model, exclude)
    for module in model.modules():
        if module not in excluded:
            synchronize(module, sync_batch_norm)
    attach(model, Options(fuse, channels_last, frozen=False), excluded)
    return model


def revert(model: Model) -> Model:
    """Undoes `convert`, in place, and returns the model. A frozen one becomes a plain copy."""
    _check(model)
    for module in model.modules():
        detach(module)
        if _is_synchronized(module):
            del module.forward, module.exchange
        elif "_original_group" in vars(module):
            del module.exchange
            module.__class__ = nn.SyncBatchNorm
            vars(module)["process_group"] = vars(module).pop("_original_group")
    return model


def freeze(
    model: Model, exclude: Exclusion | Iterable[Exclusion] = (), *, channels_last: bool = True
) -> Model:
    """An inference copy of a model. Its first call folds the batch norms and packs the weights."""
    _check(model)
    excluded = _excluded(model, exclude)
    # With gradients on, the copies of TorchScript's parameters would not be leaves.
    with torch.inference_mode(False), torch.no_grad():
        # Weight norm, spectral norm and pruning keep a result of autograd, which deepcopy refuses.
        copies: dict[int, Any] = {
            id(value): value.detach().clone()
            for module in model.modules()
            for value in vars(module).values()
            if isinstance(value, Tensor) and not value.is_leaf
        }
        frozen = copy.deepcopy(model, copies)
    twins = zip(model.modules(), frozen.modules(), strict=True)
    excluded = {twin for module, twin in twins if module in excluded}
    attach(frozen, Options(True, channels_last, frozen=True), excluded)
    frozen.eval()
    for parameter in frozen.parameters():
        parameter.requires_grad = False
    return frozen
