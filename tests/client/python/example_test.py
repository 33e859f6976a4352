import sys

from daemons import ROOT, run


def test_gpt2s_first_mlp_block_agrees_with_numpy(daemon):
    ended = run(
        [sys.executable, ROOT / "examples/python/gpt2_mlp.py"], {"GEMM_SERVER": daemon.address}
    )
    assert "agrees with NumPy" in ended.stdout
