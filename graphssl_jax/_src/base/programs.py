"""The library's `jax.jit`: quick to compile where the work is small, and with a bounded cache."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

import jax

from graphssl_jax._src.base.xla import is_transformed, quick_compiler_options

Function = TypeVar("Function", bound=Callable[..., Any])

# Each holds megabytes, and hundreds of the 65,530 memory maps that Linux allows a process.
_MAX_PROGRAMS = 96
# The entries of an argument, and the rows of a matrix, up to which compiling takes far longer than running.
_MAX_SMALL_SIZE, _MAX_SMALL_ROWS = 2**19, 2**13


@overload
def program(function: Function, *, static: str | Sequence[str] = (), brief: bool = False) -> Function: ...
@overload
def program(*, static: str | Sequence[str] = (), brief: bool = False) -> Callable[[Function], Function]: ...


def program(function: Any = None, *, static: str | Sequence[str] = (), brief: bool = False) -> Any:
    """Compiles a function. Under a user's transform it is a plain `jax.jit`.

    Args:
        function: Left out, the result is a decorator.
        static: The names of its static arguments.
        brief: Whether small arguments mean little work, as they do not in a training loop.
    """
    if function is None:
        return functools.partial(program, static=static, brief=brief)
    nested = jax.jit(function, static_argnames=static)

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if is_transformed():
            return nested(*args, **options)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in jax.tree.leaves((args, options)))
        return _for_shapes(function, static, brief, shapes)(*args, **options)

    return call


@functools.lru_cache(_MAX_PROGRAMS)
def _for_shapes(function: Any, static: str | Sequence[str], brief: bool, shapes: tuple[Any, ...]) -> Any:
    # JAX keeps a function's programs for as long as the function lives, so each set of shapes gets its own copy.
    copy = functools.wraps(function)(lambda *args, **options: function(*args, **options))
    is_small = brief and all(
        math.prod(s) <= _MAX_SMALL_SIZE and (len(s) < 2 or s[0] <= _MAX_SMALL_ROWS) for s in shapes
    )
    return jax.jit(copy, static_argnames=static, compiler_options=quick_compiler_options() if is_small else None)
