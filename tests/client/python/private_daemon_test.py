"""The warning about a private daemon that replaces another."""

import pytest

from daemons import python, run


@pytest.mark.parametrize("dies", ["kill()", "suspend(); threading.Timer(0.3, first.kill).start()"])
def test_a_replacement_on_the_cpu_gets_the_warning(dies):
    """The first daemon is made to look as if it had a GPU. It dies before a call, or in one."""
    source = f"""
        import threading, warnings, psutil, gemm_client
        from gemm_client import _info
        real = _info.ServerInfo
        _info.ServerInfo = lambda **fields: real(**fields | {{"backend": "cuda"}})
        client = gemm_client.Client()
        with warnings.catch_warnings(record=True) as caught:
            print(client.matmul([2], [3]), len(caught))
            _info.ServerInfo = real
            print(client.matmul([2], [3]), len(caught))
            (first,) = psutil.Process().children()
            first.{dies}
            print(client.matmul([2], [3]), *(warning.message for warning in caught))
    """
    lines = run(python(source), {"GEMMD_BACKEND": "cpu"}).stdout.splitlines()
    assert lines == ["6 0", "6 0", "6 gemm_client's private daemon runs on the CPU"]
