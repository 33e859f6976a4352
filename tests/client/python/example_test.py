import sys

import numpy

from daemons import ROOT, run


def test_gpt2s_first_mlp_block_agrees_with_numpy(daemon):
    ended = run(
        [sys.executable, ROOT / "examples/python/gpt2_mlp.py"], {"GEMM_SERVER": daemon.address}
    )
    assert "agrees with NumPy" in ended.stdout


def test_semantic_search_finds_a_line_that_shares_no_word_with_the_question(daemon, tmp_path):
    lines = ["The invoice is due on Friday.", "", "Kittens sleep most of the day.", "It rained."]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    example = [sys.executable, ROOT / "examples/python/semantic_search.py", tmp_path / "lines.txt"]
    ended = run([*example, "young cats", "when must I pay?"], {"GEMM_SERVER": daemon.address})
    printed = ended.stdout.splitlines()
    assert lines[2] in printed[1]
    assert lines[0] in printed[5]


def test_kmeans_finds_three_separate_clusters(daemon, tmp_path):
    around = numpy.repeat([[0, 0], [100, 0], [0, 100]], [50, 70, 90], axis=0)
    numpy.save(tmp_path / "p.npy", around + numpy.random.default_rng(0).normal(size=around.shape))
    example = [sys.executable, ROOT / "examples/python/kmeans.py", tmp_path / "p.npy", "3"]
    ended = run(example, {"GEMM_SERVER": daemon.address})
    assert ended.stdout.endswith("sizes of the clusters: 50 70 90\n")
