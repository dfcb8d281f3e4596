import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import graphssl_jax as gs

KEY = jax.random.key(0)
START = jnp.array([1.0, -2.0])


def value(params):
    return ((params - 3) ** 4).sum() / 100


def train(optimizer, params=START):
    step = gs.optax_step(lambda params, *_: value(params), optimizer)
    return gs.fit(KEY, step, step.init(params), num_steps=4).params


def by_hand(optimizer, params=START, **extras):
    state = optimizer.init(params)
    for _ in range(4):
        updates, state = optimizer.update(jax.grad(value)(getattr(params, "fast", params)), state, params, **extras)
        params = optax.apply_updates(params, updates)
    return params


def sam(opaque=True):
    return optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.05), opaque_mode=opaque)


@pytest.mark.parametrize("optimizer", [sam(), sam(opaque=False), optax.chain(optax.clip(1.0), sam())])
def test_sam_is_given_a_gradient_function(optimizer):
    expected = by_hand(optimizer, grad_fn=lambda params, _: jax.grad(value)(params))
    np.testing.assert_allclose(train(optimizer), expected, rtol=1e-5)


def test_sam_beside_a_part_that_needs_what_it_refuses_says_so():
    with pytest.raises(TypeError, match="must agree on their extra arguments"):
        train(optax.chain(sam(), optax.contrib.reduce_on_plateau()))


def test_sophia_is_given_the_objective():
    optimizer = optax.contrib.sophia(0.01, gamma=10.0, update_interval=1)
    np.testing.assert_allclose(train(optimizer), by_hand(optimizer, obj_fn=value), rtol=1e-5)


def test_lookahead_trains_both_copies_and_asks_for_them():
    optimizer, params = optax.lookahead(optax.sgd(0.1), 3, 0.5), optax.LookaheadParams.init_synced(START)
    np.testing.assert_allclose(train(optimizer, params), by_hand(optimizer, params), rtol=1e-5)
    with pytest.raises(TypeError, match="init_synced"):
        train(optimizer)


def test_a_batch_may_hold_typed_keys():
    keys = jax.random.split(KEY, 3)
    step = gs.optax_step(lambda x, _, key, batch: x * 0 + jax.random.uniform(batch["key"]) + batch["y"], optax.sgd(1))
    run = gs.fit(KEY, step, step.init(0.0), num_steps=3, batches=[{"key": key, "y": 1.0} for key in keys])
    np.testing.assert_allclose(run.history["loss"], jax.vmap(jax.random.uniform)(keys) + 1, rtol=1e-6)
