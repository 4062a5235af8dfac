"""What a call runs on the library, and what it leaves to PyTorch."""

from collections import defaultdict
from dataclasses import dataclass, field

from ._packed import PackedWeight


@dataclass
class Outcome:
    """What runs where. The keys are ids of modules, and None is the one that was called."""

    chains: list[tuple[list[int | None], list[str]]] = field(default_factory=list)
    functions: dict[int | None, set[str]] = field(default_factory=lambda: defaultdict(set))
    reasons: dict[int | None, str] = field(default_factory=dict)
    weights: dict[int | None, PackedWeight] = field(default_factory=dict)  # by first layer
    gain: float = 0  # by the library's kernels, in the unit of _payoff
    forgone: float = 0  # likewise, by the layers that were too small
