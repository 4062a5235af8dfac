"""What the latest call of a converted or frozen model did."""

from collections import defaultdict
from dataclasses import dataclass, field

from torch import nn

from . import modules
from ._convert import compiler_of, is_worth_tracing
from ._outcome import Outcome
from ._runner import GraphRunner, LayerRunner, Runner, runner_of


@dataclass
class Report:
    """A model's modules by name. Those that Trivet would take appear once they have run."""

    replaced: dict[str, str] = field(default_factory=dict)  # the layers on Trivet, and their types
    fused: dict[str, list[str]] = field(default_factory=dict)  # by first layer, what runs with it
    left: dict[str, str] = field(default_factory=dict)  # the layers on PyTorch, and their types
    reasons: dict[str, str] = field(
        default_factory=dict
    )  # why, for those of a kind that Trivet has
    functions: dict[str, list[str]] = field(default_factory=dict)  # PyTorch's, by traced forward
    unfused: dict[str, str] = field(default_factory=dict)  # forwards that run as written, and why

    def __str__(self) -> str:
        sections = {
            "On Trivet": self.replaced,
            "Fused": {name: " + ".join(steps) for name, steps in self.fused.items()},
            "Left to PyTorch": self.left,
            "Left to PyTorch, because": self.reasons,
            "Functions left to PyTorch": {name: " ".join(f) for name, f in self.functions.items()},
            "Not fused, because": self.unfused,
        }
        lines = []
        for title, entries in sections.items():
            groups = defaultdict(list)
            for name, value in entries.items():
                groups[value].append(name or "the model")
            lines += [f"{title}:"] * bool(groups)
            for value, names in groups.items():
                more = f" and {len(names) - 3} more" if len(names) > 3 else ""
                lines.append(f"  {value}: {', '.join(names[:3])}{more}")
        return "\n".join(lines)


def _is_layer(module: nn.Module) -> bool:
    return set(module._modules.keys()) <= {"parametrizations"}


def _add_outcome(result: Report, outcome: Outcome, root: nn.Module, prefix: str) -> None:
    """Of a call of `root`, which gets the work of modules outside it too."""
    found = {id(module): (name, module) for name, module in root.named_modules(prefix=prefix)}

    def look_up(key: int | None) -> tuple[str, nn.Module]:
        return found.get(key or 0, (prefix, root))

    for owners, steps in outcome.chains:
        for name, module in map(look_up, owners):
            result.replaced[name] = type(module).__name__
        first, packed = look_up(owners[0])[0], outcome.weights.get(owners[0])
        if packed and not packed.has_folded:
            result.fused[first] = [*steps[:-1], "not folded"]
        elif len(steps) > 1:
            result.fused[first] = steps
    for key, reason in outcome.reasons.items():
        result.reasons[look_up(key)[0]] = reason
    for key in outcome.reasons | outcome.functions:
        name, module = look_up(key)
        if _is_layer(module) and name not in result.replaced:
            result.left[name] = type(module).__name__
        elif key in outcome.functions:
            result.functions[name] = sorted(outcome.functions[key])


def _add_module(result: Report, module: nn.Module, name: str) -> None:
    if compiler := compiler_of(module):
        result.unfused[name] = f"{compiler} runs it, and only the profiler can see inside"
        return
    runner, kind = runner_of(module), type(module).__name__
    latest = "it is excluded" if type(runner) is Runner else runner and runner.latest
    if isinstance(latest, Outcome):
        _add_outcome(result, latest, module, name)
        if isinstance(runner, GraphRunner):
            return
    elif isinstance(runner, GraphRunner):
        result.unfused[name] = latest or "it has not been called"
    elif isinstance(runner, LayerRunner) and latest is None:
        return
    elif runner is None and type(module).__module__ == modules.__name__:
        result.replaced[name] = kind
    elif _is_layer(module) and not isinstance(module, nn.Identity | nn.Sequential):
        result.left[name] = kind
        if latest:
            result.reasons[name] = latest
    for child_name, child in module.named_children():
        _add_module(result, child, f"{name}.{child_name}" if name else child_name)


def report(model: nn.Module) -> Report:
    """What ran on Trivet in a model's latest call, what was fused, and what was left and why."""
    result = Report()
    if not any(map(runner_of, model.modules())) and not _is_layer(model):
        is_skipped = not is_worth_tracing(model)
        result.unfused[""] = (
            "it has no convolution, and few dense weights" if is_skipped else "it is not converted"
        )
    _add_module(result, model, "")
    return result
