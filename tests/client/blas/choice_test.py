"""Which calls are sent, when no threshold is given."""

import re
import subprocess

import pytest

from daemons import python, run
from preload import preloaded, routines, warnings_in

PROGRAM = python("""
    import numpy
    a = numpy.eye(800) + 1
    a @ a.copy(), numpy.linalg.inv(a), a[:20, :20] @ a[:20, :20].copy()
    numpy.ones((4000, 8)) @ numpy.ones((8, 4000))
""")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "gemmd" / "speeds"


def set_speeds(cache, **speeds):
    usual = {"own_flops": 1e11, "server_flops": 5e13, "link_bytes": 2e10, "call_seconds": 2e-4}
    for file in cache.iterdir():
        subject, *lines = file.read_text().splitlines()
        names = [line.split()[0] for line in lines]
        file.write_text("\n".join([subject, *(f"{x} {(usual | speeds)[x]}" for x in names), ""]))


def contents(cache):
    return {file.name: file.read_text() for file in cache.iterdir()}


@pytest.mark.parametrize(
    ("speeds", "gemm", "gesv"),
    [
        ({}, (1, 2), (1, 0)),
        ({"own_flops": 1e9}, (2, 1), (1, 0)),
        ({"link_bytes": 1e8}, (0, 3), (0, 1)),
        ({"call_seconds": 0.1}, (0, 3), (0, 1)),
        ({"server_flops": 1e11}, (0, 3), (0, 1)),
    ],
)
def test_the_kept_speeds_decide(daemon, cache, speeds, gemm, gesv):
    env = preloaded(daemon.address, "") | {"OPENBLAS_NUM_THREADS": "2"}
    assert warnings_in(run(PROGRAM, env).stderr) == []
    set_speeds(cache, **speeds)
    before = contents(cache)
    ended = run(PROGRAM, env)
    assert routines(ended.stderr) == {"dgemm": gemm, "dgesv": gesv}
    assert f"{gemm[1]} faster here" in ended.stderr
    assert contents(cache) == before


def test_a_threshold_overrides_them(daemon, cache):
    ended = run(PROGRAM, preloaded(daemon.address, "3e8"))
    assert routines(ended.stderr) == {"dgemm": (1, 2), "dgesv": (1, 0)}
    assert "2 below GEMM_BLAS_MIN_FLOPS" in ended.stderr
    assert not cache.exists()


def test_each_server_has_its_own_and_programs_that_start_together_share_them(daemon, start, cache):
    other = start(address="127.0.0.1:0")
    commands = [
        ["env", *(f"{k}={v}" for k, v in preloaded(one.address, "").items()), *PROGRAM]
        for one in (daemon, daemon, daemon, other)
    ]
    programs = [subprocess.Popen(command, stderr=-1, text=True) for command in commands]
    found = [routines(program.communicate()[1]) for program in programs]
    assert found[0] == found[1] == found[2] != {}
    assert len(list(cache.iterdir())) == 3  # And one is of NumPy's library.


@pytest.mark.parametrize("damage", ["", "nonsense", "{whole}x", "{cut}"])
def test_a_damaged_file_is_measured_again(daemon, cache, damage):
    run(PROGRAM, preloaded(daemon.address, ""))
    (file,) = (one for one in cache.iterdir() if "link_bytes" in one.read_text())
    whole = file.read_text()
    file.write_text(
        damage.format(whole=whole.replace("link_bytes ", "link_bytes -"), cut=whole[:-2])
    )
    assert warnings_in(run(PROGRAM, preloaded(daemon.address, "")).stderr) == []
    assert re.fullmatch(r".+\n(\w+ \d\S*\n){3}", file.read_text())


def test_it_says_so_if_they_cannot_be_kept(daemon, cache):
    cache.parent.touch()
    (warning,) = warnings_in(run(PROGRAM, preloaded(daemon.address, "")).stderr)
    assert "each run must measure the speeds again" in warning
