"""An identity in front of each kernel, which says plainly what the kernel cannot do."""

from collections.abc import Sequence
from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_guard = Primitive("gradkit_guard")
_guard.multiple_results = True


def guarded(function: str, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    return list(_guard.bind(*arrays, function=function))


def _identity(*values: Any, function: str) -> Any:
    return values


def _batch(arrays: Sequence[jax.Array], axes: Sequence[int | None], *, function: str) -> Any:
    return guarded(function, arrays), axes


def _lower(context: Any, *values: Any, function: str) -> Any:
    for platform in context.module_context.platforms:
        if platform != "cpu":
            raise NotImplementedError(
                f"{function}: the computation is for platform {platform!r}; expected 'cpu', the "
                "only one that gradkit.jax supports"
            )
    return values


def _differentiate(primals: Any, tangents: Any, *, function: str) -> NoReturn:
    raise NotImplementedError(
        f"{function}: a higher derivative was asked for; gradkit.jax supports first-order reverse "
        "mode only (grad, vjp, jacrev)"
    )


_guard.def_impl(_identity)
_guard.def_abstract_eval(_identity)
batching.primitive_batchers[_guard] = _batch
mlir.register_lowering(_guard, _lower)
ad.primitive_jvps[_guard] = _differentiate
