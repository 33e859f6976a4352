"""netlib's own testers, with every call sent. GEMM_TEST_HUGE=1 runs LAPACK's at all sizes."""

import os
import re

import pytest

from daemons import run
from preload import NETLIB, NETLIB_LAPACK, counts, preloaded, routines, with_netlib

FULL = bool(os.environ.get("GEMM_TEST_HUGE"))
pytestmark = pytest.mark.timeout(3000 if FULL else 300)


@pytest.mark.parametrize("interface", ["fortran", "cblas"])
@pytest.mark.parametrize("letter", "sdcz")
def test_the_level_3_testers_pass(daemon, tmp_path, letter, interface):
    fortran = interface == "fortran"
    program = NETLIB / (f"xblat3{letter}" if fortran else f"x{letter}cblat3")
    settings = (NETLIB / (f"{letter}blat3.in" if fortran else f"{letter}in3")).read_text()
    ended = run([program], preloaded(daemon.address) | with_netlib(), input=settings, cwd=tmp_path)
    # They exit with 0 even when they fail.
    report = (tmp_path / f"{letter}blat3.out").read_text() if fortran else ended.stdout
    assert not re.search(r"FAIL|FATAL|SUSPECT|\*\*\*", report), report
    assert "END OF TESTS" in report
    names = 6 if letter in "sd" else 9
    assert report.count("PASSED THE TESTS OF ERROR-EXITS") == names
    passed = re.findall(r"PASSED THE .*COMPUTATIONAL TESTS \( *(\d+) CALLS", report)
    assert len(passed) == names * (1 if fortran else 2)
    assert counts(ended.stderr) == [(sum(map(int, passed)), 0)]


def test_the_references_cblas_is_counted_once_when_kept(daemon, tmp_path):
    env = preloaded(daemon.address, "1e9") | with_netlib()
    ended = run([NETLIB / "xdcblat3"], env, input=(NETLIB / "din3").read_text(), cwd=tmp_path)
    passed = re.findall(r"gemm +PASSED THE .*COMPUTATIONAL TESTS \( *(\d+) CALLS", ended.stdout)
    assert routines(ended.stderr)["dgemm"] == (0, 2 * int(passed[1]))


# They repeat their tests for five block sizes, which only netlib's own routines use.
ONE_BLOCK = {"NB": "20", "NX": "1"}


def shortened(settings, lists):
    """With other values for each list that is named, and for the count on the line before it."""
    lines = settings.splitlines()
    for name, values in lists.items():
        at = next(i for i, line in enumerate(lines) if re.search(rf"Values of {name}\b", line))
        lines[at] = values
        if "Number of" in lines[at - 1]:
            lines[at - 1] = str(len(values.split()))
    return "\n".join(lines) + "\n"


def linear_settings(letter, path):
    lines = (NETLIB_LAPACK / f"{letter}test.in").read_text().splitlines(keepends=True)
    settings = "".join(x for x in lines if not x[0].isalpha() or x[1] == " " or x[:4] == "Data")
    settings += next(x for x in lines if x.startswith(letter.upper() + path))
    quick = {"M": "0 2 7", "N": "1 7", "NRHS": "2"}
    return shortened(settings, ONE_BLOCK | ({} if FULL else quick))


def eigen_settings(path):
    settings = (NETLIB_LAPACK / f"{path.lower()}.in").read_text()
    one = ONE_BLOCK | {"NBMIN": "2"} | ({"NRHS": "2"} if path == "SVD" else {})
    quick = {"N": "0 1 6"} if path == "SEP" else {"M": "0 1 3 9 4", "N": "1 1 8 4 4"}
    return shortened(settings, one | ({} if FULL else quick))


STEMS = {
    "GE": "getrf getrs gesv getri",
    "PO": "potrf potrs posv potri",
    "TR": "trtrs trtri",
    "QR": "geqrf orgqr ormqr",
    "LS": "gelsd",
    "SEP": "syev syevd syevr",
    "SVD": "gesvd gesdd",
}


@pytest.mark.parametrize("path", STEMS)
@pytest.mark.parametrize("letter", "sdcz")
def test_lapacks_testers_pass(daemon, tmp_path, letter, path):
    linear = len(path) == 2
    program = NETLIB_LAPACK / f"x{'lin' if linear else 'eig'}tst{letter}"
    settings = linear_settings(letter, path) if linear else eigen_settings(path)
    env = preloaded(daemon.address) | with_netlib()
    command = ["sh", "-c", f"ulimit -s 200000 && exec {program}"]
    ended = run(command, env, input=settings, cwd=tmp_path, timeout=3000)
    report = ended.stdout
    assert not re.search(r"(?i)fail|\*\*\*", report), report[-5000:]
    assert "passed the threshold" in report
    assert "passed the tests of the error exits" in report
    stems = STEMS[path]
    if letter in "cz":
        stems = stems.replace("or", "un").replace("sy", "he")
    for stem in stems.split():
        sent, kept = routines(ended.stderr)[letter + stem]
        assert sent > 20 * kept, ended.stderr  # Some results overflow.
    assert "unavailable" not in ended.stderr
    print(re.findall(r"\d+ tests run", report), ended.stderr)
