"""Every example in the docstrings, the README and the manual runs, and prints what it shows."""

import ast
import doctest
import pathlib
import re

import jax
import jax.numpy as jnp
import pytest

import graphssl_jax as gs

ROOT = pathlib.Path(__file__).parent.parent
MODULES = [path for path in sorted(ROOT.glob("graphssl_jax/**/*.py")) if ">>>" in path.read_text("utf-8")]
PAGES = [
    path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in path.read_text("utf-8")
]


@pytest.mark.parametrize("path", MODULES, ids=lambda path: f"{path.parent.name}.{path.stem}")
def test_docstring_examples(path):
    # Public classes name their public module, where `testmod` would not look for them.
    source, runner, parser = ast.parse(path.read_text("utf-8")), doctest.DocTestRunner(), doctest.DocTestParser()
    for node in ast.walk(source):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (text := ast.get_docstring(node)):
            names = {"gs": gs, "jax": jax, "jnp": jnp}
            runner.run(parser.get_doctest(text, names, getattr(node, "name", path.stem), str(path), 0))
    failed, attempted = runner.summarize()
    assert attempted and not failed


def run_page(path):
    """Runs a page's Python blocks in order, as one program, and returns its variables."""
    variables = {"__name__": "__main__"}
    for block in re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL):
        exec(compile(block, path.name, "exec"), variables)
    return variables


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
@pytest.mark.slow
def test_page_examples(path):
    # The pages state their results with `assert`.
    assert "gs" in run_page(path)


@pytest.mark.slow
def test_the_documented_p_laplacian_rule_is_harmonic_at_two_and_has_right_gradients(float64):
    rule = run_page(ROOT / "docs/own-methods.md")["p_laplacian"]
    graph = gs.from_edges([0, 1, 2, 3, 1], [1, 2, 3, 4, 3], [1.0, 2.0, 0.5, 3.0, 1.5], num_nodes=5)
    targets = gs.one_hot([0, -1, -1, -1, 1], 2)
    for mask in None, jnp.array([True, False, True, False, True]):
        result = rule(graph, targets, mask=mask, p=2.0)
        assert result.converged
        assert jnp.allclose(result.scores, gs.harmonic(graph, targets, mask=mask).scores, atol=1e-9)

    @jax.jit
    def score(weights):
        return rule(graph.with_weights(weights), targets, p=3.0).scores[2, 0]

    differences = [(score(graph.weights + step) - score(graph.weights - step)) / 2e-5 for step in 1e-5 * jnp.eye(5)]
    assert jnp.allclose(jax.grad(score)(graph.weights), jnp.array(differences), atol=1e-6)


@pytest.mark.slow
def test_the_readmes_table_of_three_methods_on_cora(data_folder, monkeypatch):
    monkeypatch.setenv("GRAPHSSL_CACHE", str(data_folder / "originals"))
    (source,) = re.findall(r"```py\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    exec(source, variables := {})
    assert len(source.splitlines()) <= 6
    means = [runs["accuracy"].mean() for runs in variables["table"].scores.values()]
    assert means == pytest.approx([0.71, 0.815, 0.835], abs=0.03)
