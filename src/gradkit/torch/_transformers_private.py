"""All that gradkit knows of Transformers' experts interface, much of which has private names.

Nothing here imports Transformers: a model that uses the interface has already loaded it.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

_MODULE = "transformers.integrations.moe"
# The options of `use_experts_implementation` that gradkit honours. `is_concatenated` only describes
# what the gate does.
_KNOWN_OPTIONS = frozenset(
    ("has_gate", "has_bias", "is_transposed", "is_concatenated", "has_post_expert_norm")
)


def _decorated_forward(module: Any) -> Any:
    """The `forward` that looks an implementation up, if the module's class or a base has one."""
    for kind in type(module).__mro__ if _MODULE in sys.modules else ():
        forward = vars(kind).get("forward")
        if getattr(forward, "__globals__", None) is vars(sys.modules[_MODULE]):
            return forward
    return None


def uses_interface(module: Any) -> bool:
    return _decorated_forward(module) is not None and hasattr(module, "config")


def unsupported_option(module: Any) -> str | None:
    """For a module that uses the interface."""
    moe, forward = sys.modules[_MODULE], _decorated_forward(module)
    table = inspect.getclosurevars(forward).nonlocals.get("experts_interface")
    if not hasattr(module, "has_gate") or table is None:
        return "this version of Transformers has an older experts interface"
    if table is not moe.ALL_EXPERTS_FUNCTIONS:
        return "it has implementations of its own, as quantised experts do"
    for name, option in inspect.signature(moe.use_experts_implementation).parameters.items():
        is_new = option.kind is option.KEYWORD_ONLY and name not in _KNOWN_OPTIONS
        if is_new and getattr(module, name, option.default) != option.default:
            return f"gradkit does not know the option {name}"
    return None


def register(name: str, forward: Callable[..., Any]) -> None:
    sys.modules[_MODULE].ExpertsInterface.register(name, forward)


def implementation(module: Any, name: str | None) -> Callable[..., Any]:
    eager = name in (None, "eager")
    found: Callable[..., Any] = (
        _decorated_forward(module).__wrapped__
        if eager
        else sys.modules[_MODULE].ALL_EXPERTS_FUNCTIONS[name]
    )
    return found


def selected(module: Any) -> str | None:
    name: str | None = module.config._experts_implementation
    return name


def select(module: Any, name: str) -> None:
    """For all that share the module's config, and not for its sub-configs. No checkpoint has it."""
    module.config._experts_implementation_internal = name


def own_gate(module: Any, projected: Any) -> Any:
    return module._apply_gate(projected)


def post_expert_norm(module: Any, rows: Any, experts: Any) -> Any:
    return module._apply_post_expert_norm(rows, experts)
