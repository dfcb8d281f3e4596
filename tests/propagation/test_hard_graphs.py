import pytest

from tests.propagation import hard_graphs


@pytest.mark.slow
@pytest.mark.parametrize("name", hard_graphs.RULES)
def test_nothing_is_wrong_unless_it_says_so_and_ordinary_graphs_converge(name):
    for seed in range(60):
        kind, verdicts = hard_graphs.judge(name, seed)
        assert "WRONG" not in verdicts, (seed, kind, verdicts)
        if kind in hard_graphs.KINDS[:3]:
            assert set(verdicts) == {"right"}, (seed, kind, verdicts)
