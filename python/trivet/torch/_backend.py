"""The backend of torch.compile(model, backend="trivet"). pyproject.toml has its entry point."""

from collections.abc import Callable
from typing import Any

import torch._dynamo
from torch import Tensor, fx
from torch._dynamo.exc import SkipFrame
from torch._subclasses import FakeTensor

from ._dynamo import kernel_settings, needs_one_graph, run_graph, trace_obstacle
from ._library import library
from ._obstacles import PLAIN_TYPES, state_obstacle
from ._rewrite import Rewriter


def backend(
    module: fx.GraphModule,
    inputs: list[Any],
    options: dict[str, bool] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The options are those of `convert`. A mode tunes Inductor, so it changes nothing here."""
    if unknown := sorted((options or {}).keys() - {"fuse", "channels_last"}):
        raise ValueError(f"options has {unknown}, but Trivet takes 'fuse' and 'channels_last'")
    # Dynamo writes its guards next, and by default they miss a hook that is added later.
    torch._dynamo.config.skip_nnmodule_hook_guards = False
    if not needs_one_graph() and (reason := trace_obstacle(module)):
        raise SkipFrame(reason)
    if any(isinstance(x, Tensor) and type(x) not in (*PLAIN_TYPES, FakeTensor) for x in inputs):
        return module.forward
    rewritten = Rewriter(**options or {}).rewrite(module, inputs)  # type: ignore[arg-type]
    took_cuda, settings = library.takes_cuda, kernel_settings()

    def run(*args: Any) -> Any:
        has_changed = library.takes_cuda < took_cuda or kernel_settings() != settings
        steps_aside = has_changed or state_obstacle()
        return run_graph((module if steps_aside else rewritten).forward, args)

    return run
