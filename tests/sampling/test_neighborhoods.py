import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphssl_jax as gs
from tests import quick
from tests.gnn import reference

KEY = jax.random.key(0)
SAMPLER = gs.neighbor_sampler(reference.graph(True))


def test_each_layer_draws_the_senders_of_its_targets_edges():
    targets = np.array([0, 8, 4, 99], np.int32)
    hood = quick.jit(lambda targets: SAMPLER.sample(KEY, targets, fan_outs=(3, 2)))(targets)
    nodes, matrix = np.asarray(hood.nodes), reference.matrix(True)
    assert [block.num_targets for block in hood.blocks] == [12, 4]
    assert_array_equal(nodes[:3], targets[:3])
    assert len(nodes) == 48 and nodes.min() >= 0 and nodes.max() < reference.SIZE
    for block, fan_out in zip(hood.blocks, (3, 2), strict=True):
        size, real = block.num_targets, np.asarray(block._weights) > 0
        assert (matrix[nodes[size : size * (1 + fan_out)], np.repeat(nodes[:size], fan_out)][real] > 0).all()
    assert_array_equal(real, [True, True, False, False, True, True, False, False])


def test_a_wide_block_approaches_the_whole_graph():
    @quick.jit
    def estimate(x):
        hood = SAMPLER.sample(KEY, np.arange(reference.SIZE), fan_outs=[20_000])
        return reference.actual(hood.blocks[0], x[hood.nodes], ("sum", "gcn", "sage", "max", "gat"))

    wanted = reference.expected(reference.matrix(True))
    for name, result in estimate(reference.X).items():
        assert_allclose(result, wanted[name], atol=0.12, err_msg=name)


@pytest.mark.parametrize(
    ("targets", "fan_outs", "message"),
    [
        ([9], [2], r"nodes\[0\] is 9"),
        ([0], 2, "a number for each layer"),
        ([0], [0], "at least 1"),
        ([], [2], "size"),
    ],
)
def test_bad_input(targets, fan_outs, message):
    with pytest.raises(ValueError, match=message):
        SAMPLER.sample(KEY, targets, fan_outs=fan_outs)
