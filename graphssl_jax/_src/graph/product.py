"""The matrix product as a JAX primitive.

JAX would transpose the layout's gathers into a slow scatter. The primitive's transpose is instead
the same fast product on the transposed layout, and unlike `custom_vjp` it keeps forward mode.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from graphssl_jax._src.graph.layout import Gaps, Layout

# A layout with its placed values.
Matrix = tuple[Layout | Gaps, Any]

_product_p = Primitive("graph_product")


def product(matrix: Matrix, transposed: Matrix, x: Array) -> Array:
    """Returns `matrix @ x` for `x[n, ..., C]` of the values' dtype. The matrix need not be square."""
    return _bind(matrix, transposed, x, batch_axes=0)


def _bind(matrix: Matrix, transposed: Matrix, x: Array, batch_axes: int) -> Array:
    leaves, structure = jax.tree.flatten((matrix, transposed, x))
    return _product_p.bind(*leaves, structure=structure, batch_axes=batch_axes)


def _over_batch(function: Callable[..., Any], batch_axes: int) -> Callable[..., Any]:
    for _ in range(batch_axes):
        function = jax.vmap(function)
    return function


def _evaluate(*leaves: Array, structure: Any, batch_axes: int) -> Array:
    (layout, values), _, x = structure.unflatten(leaves)
    return _over_batch(type(layout).multiply, batch_axes)(layout, values, x)


def _result_type(*leaves: Any, structure: Any, batch_axes: int) -> Any:
    (layout, _), _, x = structure.unflatten(leaves)
    return x.update(shape=(*x.shape[:batch_axes], layout.num_rows, *x.shape[batch_axes + 1 :]), weak_type=False)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, structure: Any, batch_axes: int) -> tuple[Array, Any]:
    matrix, transposed, x = structure.unflatten(primals)
    (_, values_dot), (_, transposed_dot), x_dot = structure.unflatten(tangents)
    result = _bind(matrix, transposed, x, batch_axes)

    def is_zero(tangent: Any) -> bool:
        return isinstance(tangent, ad.Zero)

    terms = [] if is_zero(x_dot) else [_bind(matrix, transposed, x_dot, batch_axes)]
    if not all(map(is_zero, jax.tree.leaves(values_dot, is_zero))):
        values_dot, transposed_dot = jax.tree.map(ad.instantiate_zeros, (values_dot, transposed_dot), is_leaf=is_zero)
        terms.append(_bind((matrix[0], values_dot), (transposed[0], transposed_dot), x, batch_axes))
    return result, functools.reduce(jnp.add, terms) if terms else ad.Zero(jax.typeof(result).to_tangent_aval())


def _transpose(cotangent: Any, *leaves: Any, structure: Any, batch_axes: int) -> list[Array | None]:
    cotangents: list[Array | None] = [None] * len(leaves)
    if isinstance(cotangent, ad.Zero):
        return cotangents
    matrix, transposed, x = structure.unflatten(leaves)
    if ad.is_undefined_primal(x):
        cotangents[-1] = _bind(transposed, matrix, cotangent, batch_axes)
    else:
        layout, num_values = matrix[0], len(jax.tree.leaves(matrix[1], ad.is_undefined_primal))
        values = jax.tree.leaves(_over_batch(type(layout).outer, batch_axes)(layout, cotangent, x))
        for index, value in enumerate(values[:num_values], start=len(jax.tree.leaves(layout))):
            cotangents[index] = value if ad.is_undefined_primal(leaves[index]) else None
    return cotangents


def _batch(leaves: Sequence[Array], axes: Sequence[Any], *, structure: Any, batch_axes: int) -> tuple[Array, int]:
    bind = functools.partial(_product_p.bind, structure=structure)
    if all(axis is None for axis in axes[:-1]):
        # One matrix for the whole batch: the batch becomes more columns.
        x = jnp.moveaxis(leaves[-1], axes[-1], -2)
        wide = x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])
        result = bind(*leaves[:-1], wide, batch_axes=batch_axes)
        return result.reshape(*result.shape[:-1], *x.shape[-2:]), x.ndim - 2
    size = next(leaf.shape[axis] for leaf, axis in zip(leaves, axes, strict=True) if axis is not None)
    stacked = [batching.bdim_at_front(leaf, axis, size) for leaf, axis in zip(leaves, axes, strict=True)]
    return bind(*stacked, batch_axes=batch_axes + 1), 0


_product_p.def_impl(jax.jit(_evaluate, static_argnames=("structure", "batch_axes")))
_product_p.def_abstract_eval(_result_type)
mlir.register_lowering(_product_p, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_jvps[_product_p] = _jvp
ad.primitive_transposes[_product_p] = _transpose
batching.primitive_batchers[_product_p] = _batch
