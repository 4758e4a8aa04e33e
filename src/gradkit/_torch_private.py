"""Every private name of PyTorch that gradkit uses. No other module may use one.

PyTorch changes these without notice, so each is looked up at import, where its absence can be
explained. The top-level functions need only the first few, and outlive a change to the others.
"""

import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

_VERSIONS = "2.9 to 2.14"
_missing: list[str] = []


def _find(path: str) -> Any:
    """The object at "module:attribute.attribute". If there is none, `require_names` will raise."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        _missing.append(path.replace(":", "."))
        return None


def _expect_attributes(instance: object, *names: str) -> None:
    kind = type(instance)
    absent = [name for name in names if not hasattr(instance, name)]
    _missing.extend(f"{kind.__module__}.{kind.__name__}.{name}" for name in absent)


def require_names() -> None:
    """Raise if PyTorch lacks a name that has been looked up so far."""
    if _missing:
        raise ImportError(
            f"gradkit works with PyTorch {_VERSIONS}; PyTorch {torch.__version__} has no "
            f"{', '.join(_missing)}"
        )


# For the top-level functions.

empty_strided_cpu = _find("torch._C:_dynamo.guards._empty_strided_cpu")
export_capsule = _find("torch._C:_to_dlpack")
is_jit_tracing = _find("torch._C:_is_tracing")
is_transformed = _find("torch._C:_functorch.is_functorch_wrapped_tensor")
is_zero_tensor = _find("torch:Tensor._is_zerotensor")
_find("torch.autograd.forward_ad:_current_level")


def in_dual_level() -> bool:
    return forward_ad._current_level >= 0


require_names()

# For gradkit.torch and the benchmark: the dispatcher.

FakeTensor = _find("torch._subclasses.fake_tensor:FakeTensor")
FunctionalTensor = _find("torch._subclasses.functional_tensor:FunctionalTensor")
keys_of = _find("torch._C:_dispatch_keys")
keys_of_thread = _find("torch._C:_dispatch_tls_local_include_set")
below_autograd = _find("torch._C:_AutoDispatchBelowAutograd")
destroy_library = _find("torch.library:Library._destroy")
aten_cdist_backward = _find("torch:ops.aten._cdist_backward.default")
bits_of_keys = _find("torch._C:DispatchKeySet.raw_repr")
key_named = _find("torch._C:_dispatch_key_parse")
_find("torch.library:get_kernel")  # Public, and the one name that PyTorch 2.8 lacks.
is_key_excluded = _find("torch._C:_dispatch_tls_is_dispatch_key_excluded")
AUTOGRAD_KEY = _find("torch._C:DispatchKey.AutogradFunctionality")
grouped_mm = _find("torch:_grouped_mm")  # Public from PyTorch 2.10.


def bit_of_key(name: str) -> int:
    return torch._C.DispatchKeySet(key_named(name)).raw_repr()


# Autograd.

any_requires_grad = _find("torch._C:_any_requires_grad")
is_forward_grad_enabled = _find("torch._C:_is_fwd_grad_enabled")
set_forward_grad_enabled = _find("torch.autograd.forward_ad:_set_fwd_grad_enabled")
in_transform = _find("torch._C:_are_functorch_transforms_active")
is_legacy_batched = _find("torch._C:_functorch.is_legacy_batchedtensor")
single_level_functions = _find("torch._functorch.utils:enable_single_level_autograd_function")
_SingleLevelFunction = _find("torch.autograd.function:_SingleLevelFunction")
_compiled_autograd_key = _find("torch.autograd:Function._compiled_autograd_key")
_is_view = _find("torch:Tensor._is_view")
_get_creation_meta = _find("torch._C:_autograd._get_creation_meta")
_set_creation_meta = _find("torch._C:_autograd._set_creation_meta")
_ORDINARY_VIEW = _find("torch._C:_autograd.CreationMeta.DEFAULT")


def single_level_function(name: str, *rules: Callable[..., Any]) -> Callable[..., Any]:
    """The `apply` of an autograd Function that only records its node.

    That of `torch.autograd.Function` would hand the call to torch.func again.
    """
    members = {rule.__name__: staticmethod(rule) for rule in rules}
    members["_compiled_autograd_key"] = staticmethod(_compiled_autograd_key)
    function: Any = type(name, (_SingleLevelFunction,), members)
    apply: Callable[..., Any] = function.apply
    return apply


def allow_writes(view: Tensor, source: Tensor) -> None:
    """Let a Function's view of `source` be written to wherever a plain view of it could be."""
    _set_creation_meta(view, _get_creation_meta(source) if _is_view(source) else _ORDINARY_VIEW)


# The compiler. Nothing here imports it: that takes seconds, in every worker process.

_set_strategy = _find("torch._C:_dynamo.eval_frame.set_code_exec_strategy")
_Strategy = _find("torch._C:_dynamo.eval_frame._FrameExecStrategy")
_SKIP = _find("torch._C:_dynamo.eval_frame._FrameAction.SKIP")
_compiler_settings = _find("torch.compiler:config._config")
register_namedtuple = _find("torch.utils._pytree:_register_namedtuple")
_find("torch.compiler:_is_exporting_flag")
_find("torch.fx.experimental.sym_node:SymNode.hint")


def hide_from_compiler(function: Callable[..., Any]) -> None:
    """Run this function's code, and all that it calls, as plain Python under `torch.compile`."""
    _set_strategy(function.__code__, _Strategy(_SKIP, _SKIP))


def is_compiler_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def is_exporting() -> bool:
    """Some versions of `torch.compile` take `torch.compiler.is_exporting()` to be always true."""
    return torch.compiler._is_exporting_flag


def force_cache_tag(tag: object) -> object:
    """Set the compiler's `cache_key_tag` for every thread. Returns what undoes that."""
    setting = _compiler_settings["cache_key_tag"]
    before, setting.env_value_force = setting.env_value_force, tag
    return before


def example_of(size: Any) -> Any:
    """The value that a symbolic size had when it was traced, or None if it depends on data."""
    return size.node.hint


if _compiler_settings is not None:
    _expect_attributes(_compiler_settings.get("cache_key_tag"), "env_value_force")

# Modules.

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_expect_attributes(nn.Module(), *_HOOKS)
_GLOBAL_HOOKS = tuple(_find(f"torch.nn.modules.module:_global{name}") for name in _HOOKS)


def has_hooks(module: nn.Module) -> bool:
    """Whether a call of this module would run a hook, its own or one for all modules."""
    return any(getattr(module, name) for name in _HOOKS) or any(_GLOBAL_HOOKS)
