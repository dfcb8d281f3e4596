"""A training step from a loss and an optax optimiser."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import optax
from jax import Array
from jax.tree_util import Partial

from graphssl_jax._src.core.pytree import as_pytree, pytree_dataclass
from graphssl_jax._src.training.state import TrainState, train_state

Metrics = dict[str, Array]
Loss = Callable[[Any, Any, Array, Any], Any]


@pytree_dataclass
class OptaxStep:
    """What `optax_step` returns."""

    loss_fn: Loss
    optimizer: optax.GradientTransformation

    def init(self, params: Any, model_state: Any = None) -> TrainState:
        return train_state(params, model_state=model_state, optimizer_state=self.optimizer.init(params))

    def __call__(self, state: TrainState, key: Array, batch: Any) -> tuple[TrainState, Metrics]:
        gradients, model_state, metrics = differentiate(self.loss_fn, state.params, state.model_state, key, batch)
        updates, optimizer_state = self.optimizer.update(gradients, state.optimizer_state, state.params)
        params = optax.apply_updates(state.params, updates)
        changes = {"params": params, "model_state": model_state, "optimizer_state": optimizer_state}
        return dataclasses.replace(state, **changes), metrics


def optax_step(loss_fn: Loss, optimizer: optax.GradientTransformation) -> OptaxStep:
    """Builds a step for `fit`. `step.init(params, model_state=None)` gives its first state.

    Args:
        loss_fn: `loss_fn(params, model_state, key, batch)` returns the loss; or `(loss, metrics)`, as
            `joint_loss` does; or `(loss, metrics, new_model_state)`. `metrics` is a dict for the history.
            Bind large arrays with `jax.tree_util.Partial`: those in a closure are compiled in as constants.
        optimizer: Any optax optimiser that needs only gradients and parameters.
    """
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer is {optimizer!r}, but must be an optax optimiser, such as optax.adam(0.01).")
    return OptaxStep(as_pytree(loss_fn), optax.GradientTransformation(*map(as_pytree, optimizer)))


def differentiate(loss_fn: Loss, params: Any, model_state: Any, key: Array, batch: Any) -> tuple[Any, Any, Metrics]:
    """Returns the gradients, the next model state, and the metrics with the loss among them."""

    def loss_and_rest(params: Any) -> tuple[Array, tuple[Any, Metrics]]:
        match loss_fn(params, model_state, key, batch):
            case (loss, Mapping() as metrics, new_model_state):
                return loss, (new_model_state, {**metrics, "loss": loss})
            case (loss, Mapping() as metrics):
                return loss, (model_state, {**metrics, "loss": loss})
            case tuple():
                raise TypeError("loss_fn must return loss, (loss, metrics) or (loss, metrics, model_state).")
            case loss:
                return loss, (model_state, {"loss": loss})

    gradients, (model_state, metrics) = jax.grad(loss_and_rest, has_aux=True)(params)
    return gradients, model_state, metrics


def traced_optimizer(make: Callable[..., optax.GradientTransformation], *settings: Any) -> optax.GradientTransformation:
    """Returns `make(*settings)` as a pytree, so that another call, or other settings, compile nothing anew."""
    return optax.GradientTransformation(*(Partial(method, settings) for method in _methods(make)))


@functools.cache
def _methods(make: Callable[..., optax.GradientTransformation]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return (
        jax.jit(lambda settings, *args: make(*settings).init(*args)),
        lambda settings, *args: make(*settings).update(*args),
    )
