"""The code in the guides runs as it is printed."""

import re

import pytest

from daemons import ROOT, python, run

SEARCH_INPUTS = """
import numpy
random = numpy.random.default_rng(0)
points = vectors = random.normal(size=(400, 16))
vectors /= numpy.linalg.norm(vectors, axis=1, keepdims=True)  # So each is its own best match.
queries, texts, questions, new_texts = vectors[:3], ["text"] * 50, ["why"], ["more"] * 2
def embed(some):
    return random.normal(size=(len(some), 16))
"""


def output_of(page, daemon, before="", after=""):
    text = (ROOT / "docs" / page).read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    env = {"GEMM_SERVER": daemon.address, "PYTHONWARNINGS": "error::RuntimeWarning"}
    return run(python("\n".join([before, *blocks, after])), env).stdout.splitlines()


def test_the_python_guide(start):
    for package in ("joblib", "pandas", "torch"):
        pytest.importorskip(package)
    after = "print(numpy.allclose(numpy.vstack(parts), a @ b), status, *frame['score'].round(1))"
    lines = output_of("python.md", start(), after=after)
    assert (lines[0], lines[-1]) == ("['gram', 'weights']", "True 0 6.5 8.1")


def test_the_search_guide(start):
    after = "print(len(client.matrix('texts')), len(both), *indices[:, 0])"
    assert output_of("search.md", start(), SEARCH_INPUTS, after) == ["52 55 0 1 2"]
