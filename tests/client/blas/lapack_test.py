"""Unchanged programs whose level-3 and LAPACK calls go to gemmd."""

import os
import subprocess

import numpy
import pytest

from daemons import BACKEND, eventually, needs, python, run
from preload import counts, preloaded, routines, warnings_in
from relay import Relay

# Calls a Fortran routine with letters, integers and arrays, and gives its info.
PRELUDE = """
import ctypes, numpy, scipy.linalg
from numpy import array, eye, inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import blas, lapack
random = numpy.random.default_rng(1)

def matrix(rows, cols, dtype="d"):
    parts = random.standard_normal((cols, rows, 2))
    return (parts @ [1, 1j if dtype in "FD" else 0]).astype(dtype).T

def near(found, expected, dtype="d", factor=200):
    error, size = abs(found - expected).max(initial=0), abs(expected).max(initial=0)
    assert error <= factor * numpy.finfo(dtype).eps * size, error / size

def call(name, *arguments):
    number = ctypes.c_int64 if "64" in name else ctypes.c_int32
    def address(x):
        if isinstance(x, numpy.ndarray):
            return ctypes.c_void_p(x.ctypes.data)
        return x.encode() if isinstance(x, str) else ctypes.byref(number(x))
    info = number(77)
    getattr(ctypes.CDLL(None), name)(*map(address, arguments), ctypes.byref(info))
    return info.value
"""


def script(source):
    *command, body = python(source)
    return [*command, PRELUDE + body]


def sent_by(daemon, source, threshold="0"):
    """The routines of a script that must keep no call."""
    ended = run(script(source), preloaded(daemon.address, threshold))
    assert warnings_in(ended.stderr) == []
    assert counts(ended.stderr)[0][1] == 0, ended.stderr
    return set(routines(ended.stderr))


@pytest.mark.parametrize("dtype", "fdFD")
def test_scipys_factorisations_at_a_blocked_size(daemon, dtype):
    source = f"""
        t, n = "{dtype}", 210
        a, b, tall = matrix(n, n, t) + 40 * eye(n, dtype=t), matrix(n, 70, t), matrix(500, n, t)
        h = tall.conj().T @ tall
        linalg = scipy.linalg
        near(a.conj().T @ linalg.lu_solve(linalg.lu_factor(a), b, trans=2), b, t)
        near(linalg.get_lapack_funcs("getri", [a])(*linalg.lu_factor(a))[0] @ a, eye(n), t)
        for lower in (True, False):
            factor, _ = linalg.cho_factor(h, lower)
            near(h @ linalg.cho_solve((factor, lower), b), b, t)
            half = numpy.tril if lower else numpy.triu
            near(half(factor) @ linalg.solve_triangular(factor, b, lower=lower), b, t)
            inverse, _ = linalg.get_lapack_funcs("potri", [h])(factor, lower)
            near(half(inverse), half(numpy.linalg.inv(h.astype("D"))), t)
        q, r = linalg.qr(tall)
        near(q @ r, tall, t), near(q.conj().T @ q, eye(500), t)
        for driver in ("ev", "evd", "evr"):
            w, v = linalg.eigh(h, driver=driver)
            near(v * w @ v.conj().T, h, t), near(v.conj().T @ v, eye(n), t)
        some, v = linalg.eigh(h, subset_by_index=(3, 5))
        near(some, w[3:6], t, 2000), near(h @ v, v * some, t, 2000)
        near(linalg.eigvalsh(h, subset_by_value=((w[7] + w[8]) / 2, inf)), w[8:], t)
        for x in (tall, tall.T, a):
            for driver in ("gesdd", "gesvd"):
                u, s, vh = linalg.svd(x, lapack_driver=driver)
                near(u[:, :n] * s @ vh[:n], x, t), near(linalg.svdvals(x), s, t)
                near(u.conj().T @ u, eye(len(u)), t), near(vh @ vh.conj().T, eye(len(vh)), t)
        y = matrix(500, 3, t)
        x, residuals, rank, _ = linalg.lstsq(tall, y)
        near(h @ x, tall.conj().T @ y, t), near(residuals, (abs(tall @ x - y) ** 2).sum(0), t)
        assert rank == n
    """
    letter = "sdcz"["fdFD".index(dtype)]
    stems = "getrf getrs getri potrf potrs potri trtrs geqrf gesvd gesdd gelsd "
    stems += "orgqr syev syevd syevr" if dtype in "fd" else "ungqr heev heevd heevr"
    assert sent_by(daemon, source) >= {letter + stem for stem in stems.split()}


def test_numpys_wheel(daemon):
    source = """
        a, b = matrix(150, 150) + 40 * eye(150), matrix(150, 5)
        h = a @ a.T
        near(h, numpy.einsum("ik,jk", a, a))
        near(a @ numpy.linalg.solve(a, b), b), near(numpy.linalg.inv(a) @ a, eye(150))
        near((l := numpy.linalg.cholesky(h)) @ l.T, h)
        near(numpy.matmul(*numpy.linalg.qr(a)), a)
        near(numpy.linalg.eigvalsh(h)[::-1], numpy.linalg.svd(a).S ** 2)
        near(a @ numpy.linalg.lstsq(a, b)[0], b)
        assert_allclose(numpy.linalg.slogdet(a)[1], numpy.log(l.diagonal()).sum())
    """
    stems = "gemm syrk gesv potrf geqrf orgqr syevd gesdd gelsd getrf"
    assert sent_by(daemon, source) == {"d" + stem for stem in stems.split()}


@pytest.mark.parametrize("dtype", "fdFD")
def test_singular_values_of_matrices_that_lack_rank(daemon, dtype):
    """LAPACK's bound is a modest multiple of epsilon times the largest."""
    source = f"""
        t, n = "{dtype}", 300
        eps = numpy.finfo(t).eps
        u, v = (numpy.linalg.qr(matrix(n, n, "D" if t in "FD" else "d")).Q for _ in "uv")
        half = numpy.arange(n) < n // 2
        graded = [numpy.geomspace(1, least, n) for least in (eps**0.5, 100 * eps, eps / 100)]
        for s in (1.0 * half, eye(n)[0], numpy.where(half, 1, 1000 * eps), 0.0 * half, *graded):
            a = (u * s @ v).astype(t)
            left, found, right = scipy.linalg.svd(a)
            assert abs(found - s).max() <= 60 * eps, abs(found - s).max() / eps
            assert abs(scipy.linalg.svdvals(a) - s).max() <= 60 * eps
            near(left * found @ right, a, t), near(left.conj().T @ left, eye(n), t)
        for a, rank in ((matrix(400, 90, t) @ matrix(90, n, t), 90), (numpy.ones((400, n), t), 1)):
            assert numpy.linalg.matrix_rank(a) == rank
            inverse = scipy.linalg.pinv(a)
            near(a @ inverse @ a, a, t, 1000)
            b = matrix(400, 2, t)
            x, _, found, _ = scipy.linalg.lstsq(a, b, cond=400 * eps)
            assert found == rank
            near(x, inverse @ b, t, 1000)
            q, r = scipy.linalg.qr(a, mode="economic")
            ratio = lambda error: numpy.linalg.norm(error, 1) / (len(a) * eps)  # netlib's.
            assert ratio(q.conj().T @ q - eye(n)) < 30
            assert ratio(q @ r - a) < 30 * numpy.linalg.norm(a, 1)
    """
    ended = run(script(source), preloaded(daemon.address))
    letter = "sdcz"["fdFD".index(dtype)]
    assert [routines(ended.stderr)[letter + stem][1] for stem in ("gesdd", "gelsd")] == [0, 0]


@pytest.mark.parametrize("name", ["{}_", "{}_64_", "{}_64", "scipy_{}_", "scipy_{}_64_"])
def test_lapacks_contract(daemon, name):
    """The plain names have no library of the program's behind them."""
    source = f"""
        name, integer = "{name}".format, "i8" if "64" in "{name}" else "i4"
        a = array([[4, 99], [2, 10], [-7, -7]], float, order="F")
        assert call(name("dpotrf"), "L", 2, a, 3) == 0
        assert_array_equal(a, [[2, 99], [1, 3], [-7, -7]])
        assert call(name("dpotrf"), "u", 2, array([[1.0, 2], [2, 1]]), 2) == 2

        a, pivots, b = numpy.full((3, 3), 2.0, order="F"), numpy.zeros(4, integer), numpy.ones(3)
        assert call(name("dgesv"), 3, 1, a, 3, pivots, b, 3) == 2
        assert_array_equal(a, [[2, 2, 2], [1, 0, 0], [1, 0, 0]])
        assert (list(pivots), list(b)) == ([1, 2, 3, 0], [1, 1, 1])
        assert call(name("dtrtri"), "U", "N", 3, a, 3) == 2
        assert_array_equal(a, [[2, 2, 2], [1, 0, 0], [1, 0, 0]])

        a, w = array([[2.0, 1], [1, 2]]), numpy.zeros(2)
        work, counts = numpy.zeros(999), numpy.zeros(99, integer)
        assert call(name("dsyevd"), "V", "L", 2, a, 2, w, work, -1, counts, -1) == 0
        spaces = work, int(work[0]), counts, int(counts[0])
        assert call(name("dsyevd"), "V", "L", 2, a, 2, w, *spaces) == 0
        near(w, array([1, 3])), near(abs(a), numpy.full((2, 2), 0.5**0.5))
    """
    ended = run(script(source), preloaded(daemon.address))
    expected = {"dpotrf": (2, 0), "dgesv": (1, 0), "dtrtri": (1, 0), "dsyevd": (1, 0)}
    assert routines(ended.stderr) == expected


def test_cholesky_leaves_the_part_before_a_failure_as_lapack_does(daemon):
    """SciPy's trust-region solver goes on from it."""
    source = """
        for lower in (True, False):
            for n, bad in ((5, 3), (700, 450)):
                l = numpy.tril(matrix(n, n), -1) + 50 * eye(n)
                a = numpy.einsum("ik,jk", l, l)
                a[bad, bad] = -1
                factor, info = lapack.dpotrf(a, lower)
                assert info == bad + 1
                near((factor if lower else factor.T)[: bad + 1, :bad], l[: bad + 1, :bad])
    """
    assert sent_by(daemon, source) == {"dpotrf"}


def test_a_call_that_is_sent_tells_the_best_workspace(daemon):
    source = "print(lapack.dgeqrf(matrix(200, 200), lwork=200)[2][0])"
    ended = run(script(source), preloaded(daemon.address))
    assert (ended.stdout, counts(ended.stderr)) == (run(script(source)).stdout, [(1, 0)])


def test_a_routine_that_the_daemon_fails_does_not_hold_up_products(daemon):
    source = """
        within = numpy.ones((9, 1))[3:6]  # The program's LAPACK follows that pivot.
        scipy.linalg.lu_solve((eye(3), array([0, 1, -1])), within, overwrite_b=True)
        eye(3) @ numpy.ones((3, 3))
    """
    ended = run(script(source), preloaded(daemon.address))
    assert routines(ended.stderr) == {"dgetrs": (0, 1), "dgemm": (1, 0)}
    assert "a pivot is 0" in ended.stderr


def test_a_job_that_leaves_nan_on_the_device_spoils_no_other(daemon):
    source = """
        n = 500
        spoil = numpy.full((n, n), nan)
        for attempt in range(2):
            assert numpy.isnan(lapack.dgetrf(spoil)[0]).all()
            a = numpy.where(numpy.tri(n, dtype=bool), 4 * eye(n), nan)
            factor, info = lapack.dpotrf(a, lower=True, clean=False)
            assert_array_equal(factor, a / 2)
    """
    ended = run(script(source), preloaded(daemon.address))
    assert routines(ended.stderr) == {"dgetrf": (0, 2), "dpotrf": (2, 0)}


def test_values_that_libraries_treat_differently_are_kept(daemon):
    source = """
        for value in (nan, inf):
            a = eye(3) + 1
            a[2, 1] = a[1, 2] = value
            for routine in (lapack.dgetrf, lapack.dpotrf, lapack.dsyevd, lapack.dgeqrf):
                print(routine(a)[0], routine(a)[-1])
            print(blas.dtrsm(1, a, a), blas.dsyrk(1, a))
        print(blas.dtrsm(1, numpy.diag([1, 1e-300, 1]), 1e300 * eye(3)))
    """
    ended = run(script(source), preloaded(daemon.address))
    assert ended.stdout == run(script(source)).stdout
    found = routines(ended.stderr)
    assert [found[name][0] for name in ("dgetrf", "dpotrf", "dsyevd", "dgeqrf", "dtrsm")] == [0] * 5
    assert "3 with extreme or non-finite values" in ended.stderr
    assert warnings_in(ended.stderr) == []


def test_extreme_scales_lose_nothing(daemon):
    source = """
        a, b = matrix(40, 30), matrix(40, 2)
        for scale in (2.0**-900, 2.0**900):
            near(scipy.linalg.svdvals(a * scale) / scale, scipy.linalg.svdvals(a))
            near(numpy.linalg.qr(a * scale).R / scale, numpy.linalg.qr(a).R)
            near(numpy.linalg.eigvalsh(a[:30] * scale) / scale, numpy.linalg.eigvalsh(a[:30]))
            near(numpy.linalg.lstsq(a * scale, b)[0] * scale, numpy.linalg.lstsq(a, b)[0])
        scales = 2.0 ** array([900, 0, -900] * 10)
        near(numpy.linalg.qr(a * scales).R / scales, numpy.linalg.qr(a).R)
        near(numpy.linalg.lstsq(a, b * scales[1:3])[0] / scales[1:3], numpy.linalg.lstsq(a, b)[0])
    """
    assert sent_by(daemon, source) == {"dgesdd", "dgeqrf", "dorgqr", "dsyevd", "dgelsd"}


@pytest.mark.parametrize("order", [101, 102])
def test_gemmt(daemon, order):
    """netlib has no tester for it."""
    source = f"""
        from itertools import product
        layout = "C" if {order} == 101 else "F"
        for uplo, ta, tb in product((121, 122), (111, 112, 113), (111, 112, 113)):
            undo = lambda x, t: array({{111: x, 112: x.T, 113: x.conj().T}}[t], order=layout)
            a, b, c = matrix(5, 3, "D"), matrix(3, 5, "D"), array(matrix(5, 5, "D"), order=layout)
            inside = numpy.tri(5, dtype=bool).T if uplo == 121 else numpy.tri(5, dtype=bool)
            expected = numpy.where(inside, 2j * numpy.einsum("ik,kj", a, b) + 3 * c, c)
            arrays = [array(2j), undo(a, ta), undo(b, tb), array(3 + 0j), c]
            alpha, pa, pb, beta, pc = (ctypes.c_void_p(x.ctypes.data) for x in arrays)
            lda, ldb = (max(x.strides) // 16 for x in arrays[1:3])
            gemmt = ctypes.CDLL(None).cblas_zgemmt
            gemmt({order}, uplo, ta, tb, 5, 3, alpha, pa, lda, pb, ldb, beta, pc, 5)
            near(c, expected)
    """
    assert sent_by(daemon, source) == {"zgemmt"}


def test_without_a_library_of_its_own_it_reports_bad_arguments(daemon):
    ended = run(script("call('dpotrf_', 'L', 3, eye(3), 2)"), preloaded(daemon.address), status=2)
    assert "parameter number 4 of dpotrf had an illegal value" in ended.stderr


@pytest.mark.skipif(BACKEND != "cuda", reason="needs a GPU")
def test_without_cusolver_products_still_work(start, tmp_path):
    for version in (11, 12):
        (tmp_path / f"libcusolver.so.{version}").write_text("damaged")
    daemon = start(env={"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"})
    source = "a = numpy.linalg.inv(2 * eye(9)); near(a @ a.T @ a.copy(), eye(9) / 8)"
    ended = run(script(source), preloaded(daemon.address))
    assert routines(ended.stderr) == {"dgesv": (0, 1), "dsyrk": (1, 0), "dgemm": (1, 0)}
    assert "cuSOLVER cannot be loaded" in ended.stderr


def test_a_matrix_that_is_too_large_is_kept(start):
    source = "near(numpy.linalg.inv(2 * eye(500)), eye(500) / 2); numpy.linalg.inv(eye(9))"
    ended = run(script(source), preloaded(start("--device-memory", "2MiB").address))
    assert routines(ended.stderr) == {"dgesv": (1, 1)}
    assert "1 too large for gemmd" in ended.stderr


def test_a_daemon_that_dies_in_a_call_leaves_the_matrix_whole(start):
    daemon = start("--backend", "cpu")
    source = """
        a = array(4 * eye(3000), order="F")
        lapack.dpotrf(a, overwrite_a=True)
        assert_array_equal(a, 2 * eye(3000))
    """
    env = os.environ | preloaded(daemon.address)
    with subprocess.Popen(script(source), stderr=-1, text=True, env=env) as program:
        eventually(lambda: daemon.info()["jobs"] == 1)
        daemon.kill()
        assert (counts(program.communicate()[1]), program.returncode) == ([(0, 1)], 0)


def test_a_link_that_breaks_halfway_through_the_result_leaves_b_whole(start):
    source = """
        b = numpy.full((16, 200000), 6.0, order="F")
        blas.dtrsm(1, 2 * eye(16), b, overwrite_b=True)
        assert (b == 3).all()
    """
    with Relay(start(address="127.0.0.1:0"), most_bytes=16 * 200000 * 8 // 2) as relay:
        ended = run(script(source), preloaded(relay.address))
        assert relay.bytes_left < 0
    assert counts(ended.stderr) == [(0, 1)]


def test_over_tcp(start):
    source = """
        a = matrix(700, 700) + 99 * eye(700)
        near(a @ numpy.linalg.inv(a), eye(700)), near(numpy.matmul(*numpy.linalg.qr(a)), a)
        near((l := numpy.linalg.cholesky(a @ a.T)) @ l.T, a @ a.T)
    """
    assert sent_by(start(address="127.0.0.1:0"), source) >= {"dgesv", "dgeqrf", "dpotrf", "dsyrk"}


def test_a_daemon_that_inherits_the_preload_runs_its_own_lapack(start, sockets):
    address = f"unix:{sockets}/inheritor"
    daemon = start("--backend", "cpu", "--streams", "1", address=address, env=preloaded(address))
    a = daemon.client().put(numpy.diag(numpy.arange(300.0)) + 1e-9)
    assert float(numpy.linalg.eigh(a).eigenvalues[-1]) == pytest.approx(299)


R_SCRIPT = """
set.seed(1); x <- matrix(rnorm(300 * 120), 300); h <- crossprod(x); e <- eigen(h); s <- svd(x)
sums <- c(sum(h), sum(solve(h)), sum(chol(h)), sum(abs(e$vectors)), sum(abs(s$u)))
cat(format(c(sums, e$values, s$d), digits = 15))
"""
OCTAVE_SCRIPT = """
randn("state", 1); x = randn(300, 120); h = x' * x; [v, w] = eig(h); [u, s, ~] = svd(x, 0);
printf("%.15g ", sum(h(:)), sum(x(1:120, :) \\ ones(120, 1)), sum(inv(h)(:)), sum(chol(h)(:)),
       diag(w), sum(abs(v(:))), diag(s), sum(abs(u(:))));
"""


@pytest.mark.parametrize(
    ("command", "stems"),
    [
        (["Rscript", "--vanilla", "-e", R_SCRIPT], "syrk gesv potrf syevr gesdd"),
        (["octave-cli", "--norc", "-H", "--eval", OCTAVE_SCRIPT], "syrk getrf potrf syev gesvd"),
    ],
    ids=["R", "Octave"],
)
def test_other_languages_agree_with_themselves(daemon, command, stems):
    needs(command[0])
    ended = run(command, preloaded(daemon.address))
    unaided = list(map(float, run(command).stdout.split()))
    assert len(unaided) > 240
    assert list(map(float, ended.stdout.split())) == pytest.approx(unaided, rel=1e-9)
    found = routines(ended.stderr)
    assert all(found["d" + stem][0] > 0 and found["d" + stem][1] == 0 for stem in stems.split())
