"""Unchanged programs with libgemm_blas.so preloaded."""

import os
import platform
import re
import signal
import subprocess

import numpy
import pytest

from daemons import BIN, LIB, eventually, needs, python, run
from preload import NETLIB, SHIM, compiled, counts, preloaded, warnings_in
from relay import Relay

GOOD, UNTOUCHED = "28 40 -9 32 46\n", "1 1 -9 1 1\n"
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it is about x86-64")


@pytest.fixture(scope="module")
def callers(tmp_path_factory):
    """The same programs with netlib's BLAS, and with the shim as its only one."""
    folder = tmp_path_factory.mktemp("callers")
    for name, library in (("own", NETLIB / "libblas.so.3"), ("alone", SHIM)):
        compiled("caller.c", folder / name, library=library)
        compiled("float_caller.c", folder / f"float-{name}", library=library)
    compiled("forker.c", folder / "forker", "-O2", library=NETLIB / "libblas.so.3")
    return folder


def test_numpy_and_scipy_wheels(daemon):
    source = """
        import numpy, scipy.linalg
        random = numpy.random.default_rng(1)
        for dtype in "fdFD":
            a, b, c = random.integers(-3, 4, (3, 300, 300, 2)) @ [1, 1j if dtype in "FD" else 0]
            a, b, c = (x.astype(dtype) for x in (a, b, c))
            expected = numpy.einsum("ki,kj->ij", a[:, :200], b)  # Without the BLAS.
            assert (a[:, :200].T @ b == expected).all()
            assert (a[:, :2].T @ b[:, :2] == expected[:2, :2]).all()
            gemm = scipy.linalg.get_blas_funcs("gemm", [a])
            found = gemm(2, a[:, :200].conj(), b, 3, c[:200], trans_a=2)
            assert (found == 2 * expected + 3 * c[:200]).all()
            assert gemm(1, a[:2, :2], numpy.eye(2))[1, 1] == a[1, 1]
    """
    assert counts(run(python(source), preloaded(daemon.address, "1e6")).stderr) == [(8, 8)]


@pytest.mark.parametrize(
    "name", ["dgemm_64", "dgemm_64_", "scipy_dgemm_64_", "cblas_dgemm_64", "cblas_dgemm64_"]
)
def test_names_with_64_bit_integers(daemon, name):
    source = f"""
        from ctypes import *
        a, c = c_double(3), c_double(0)
        one, zero, n, huge = c_double(1), c_double(0), c_int64(1), c_int64(2**32)
        arguments = [n, n, n, one, byref(a), huge, byref(a), huge, zero, byref(c), huge]
        if "cblas" in "{name}":
            arguments = [102, 111, 111, *arguments]
        else:
            arguments = [b"N", b"N", *(byref(x) if hasattr(x, "value") else x for x in arguments)]
        CDLL(None).{name}(*arguments)
        print(c.value)
    """
    assert run(python(source), preloaded(daemon.address)).stdout == "9.0\n"


@pytest.mark.parametrize("name", ["dgemm_", "cblas_dgemm", pytest.param("dgemm", marks=ON_X86)])
@pytest.mark.parametrize(
    ("bits", "flags", "expected"),
    [
        (32, [], (2, 0)),
        (64, [], (2, 0)),
        (32, ["-DNO_AMAX", "-DWIDE_NAMES"], (2, 0)),
        (64, ["-DNO_AMAX", "-DWIDE_NAMES_ARE_ALIASES"], (2, 0)),
        pytest.param(64, ["-DNO_AMAX"], None, marks=ON_X86),
    ],
)
def test_the_plain_names_have_their_librarys_integers(
    daemon, tmp_path, name, bits, flags, expected
):
    """A library with 32-bit integers reads `far` as 1. One that cannot be asked keeps its calls."""
    blas = compiled(
        "small_blas.c", tmp_path / "own.so", "-shared", "-fPIC", f"-DINT=int{bits}_t", *flags
    )
    source = f"""
        import mmap
        from ctypes import *
        CDLL("{blas}")
        far = 2**32 + 1
        memory = mmap.mmap(-1, 8 * (far + 1), mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
        a, b = (c_double * (far + 1)).from_buffer(memory), (c_double * 2)(1, 10)
        a[0], a[1], a[far] = 1, 2, 3

        def multiply(m, n, k, lda):
            m, n, k, lda, ldb, ldc = map(c_int64, (m, n, k, lda, 2, m))
            c = (c_double * 1)(-1)
            arguments = [m, n, k, c_double(1), a, lda, b, ldb, c_double(0), c, ldc]
            if "cblas" in "{name}":
                arguments = [102, 111, 111, *arguments]
            else:
                arguments = [b"N", b"N", *map(byref, arguments)]
            CDLL(None).{name}(*arguments)
            print(c[0])

        multiply(1, 1, 2, far)
        multiply(1, 1 if {bits} == 64 else far, 2, 1)
    """
    ended = run(python(source), preloaded(daemon.address))
    assert ended.stdout.split() == ["31.0" if bits == 64 else "21.0", "21.0"]
    assert counts(ended.stderr) == ([expected] if expected else [])


@ON_X86
@pytest.mark.parametrize("loaded", ["at the start", "by dlopen"])
@pytest.mark.parametrize("needs", [[], ["-Wl,--no-as-needed", NETLIB / "libblas.so.3"]])
def test_a_programs_own_functions_of_the_same_names(daemon, tmp_path, loaded, needs):
    library = compiled("namesakes.c", tmp_path / "libown.so", "-shared", "-fPIC", *needs)
    program = tmp_path / "program"
    if loaded == "at the start":
        command = [compiled("namesakes.c", program, "-DPROGRAM", library=library)]
    else:
        compiled("namesakes.c", program, "-DPROGRAM", "-shared", "-fPIC", library=library)
        command = python(f"import ctypes, numpy; ctypes.CDLL('{program}').main()")
    unaided = run(command).stdout
    assert unaided.count("7.5 2 36 102 123456789 -7 42 7\nown dgemm: 5.5\n") == 2
    assert run(command, preloaded(daemon.address, "1e6")).stdout == unaided


def plugin(path, *flags):
    path.parent.mkdir(exist_ok=True)
    return compiled("plugin.c", path, "-O2", "-shared", "-fPIC", *flags)


def with_plugins(folder, steps, name="dgemm_"):
    """A program in which `a` and `b` are the paths of two plugins with a function of that name."""
    a, b = (plugin(folder / f"{x}.so", f"-DNAME={name}", f"-DFACTOR={x}") for x in (10, 100))
    return python(f"""
        from ctypes import *
        from _ctypes import dlclose
        a, b, folder, blas = "{a}", "{b}", "{folder}", "{NETLIB}/libblas.so.3"

        def show(*functions):
            for function in functions:
                function.restype = c_double
                print(int(function(c_double(1))), flush=True)

        {steps}
    """)


def test_plugins_keep_their_undecorated_names(tmp_path):
    command = with_plugins(tmp_path, "show(CDLL(a).Call, CDLL(b).Call)", "dgemm")
    assert run(command, preloaded("")).stdout.split() == ["11", "101"]


@ON_X86
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("show(CDLL(a).Call, CDLL(b).Call)", "11 101"),
        ("x = CDLL(a); show(x.TailCall); dlclose(x._handle); show(CDLL(b).TailCall)", "20 200"),
        ("x = CDLL(a); show(x.Call); dlclose(x._handle); show(CDLL(b).Call)", "11 101"),
        (
            "x = CDLL(a, RTLD_GLOBAL); show(x.Call); dlclose(x._handle); show(CDLL(b).Call)",
            "11 101",
        ),
        ("x = CDLL(a); CDLL(blas, RTLD_GLOBAL); show(x.Call)", "11"),
        ("x = CDLL(a); show(CDLL(b, RTLD_GLOBAL).Call, x.Call)", "101 11"),
        ("CDLL(a, RTLD_GLOBAL); show(CDLL(b).Call, CDLL(b).TailCall)", "11 20"),
    ],
)
def test_plugins_get_what_the_dynamic_linker_gives_them(tmp_path, steps, expected):
    command = with_plugins(tmp_path, steps)
    assert run(command, preloaded("")).stdout.split() == expected.split()
    assert run(command).stdout.split() == expected.split()


@ON_X86
def test_a_dependency_gets_the_function_of_the_plugin_that_loaded_it(tmp_path):
    """And another library with the same file name does not."""
    plugin(tmp_path / "libinner.so", "-DFACTOR=2")
    plugin(tmp_path / "other" / "libinner.so", "-DFACTOR=3")
    needs = ["-Wl,--no-as-needed", f"-L{tmp_path}", "-linner", f"-Wl,-rpath,{tmp_path}"]
    plugin(tmp_path / "outer.so", "-DFACTOR=4", *needs)
    names = "'outer', 'libinner', 'other/libinner'"
    command = with_plugins(
        tmp_path, f"show(*(CDLL(f'{{folder}}/{{x}}.so').Call for x in ({names})))"
    )
    assert run(command, preloaded("")).stdout == run(command).stdout == "5\n5\n4\n"


@ON_X86
@pytest.mark.parametrize("other", ["b", "blas", "blas, RTLD_GLOBAL"])
def test_a_tail_call_that_could_mean_two_functions_is_refused(tmp_path, other):
    steps = f"x = CDLL(a); show(x.TailCall); CDLL({other}); show(x.TailCall)"
    ended = run(with_plugins(tmp_path, steps), preloaded(""), status=1)
    assert ended.stdout == "20\n"
    assert "call of dgemm_: several libraries have unlike functions" in ended.stderr


@pytest.mark.parametrize(("bits", "status"), [(32, 0), (64, 1)])
def test_any_blas_with_the_same_integers_will_do(daemon, tmp_path, bits, status):
    blas = compiled("small_blas.c", tmp_path / "own.so", "-shared", "-fPIC", f"-DINT=int{bits}_t")
    source = f"""
        from ctypes import *
        CDLL("{blas}"), CDLL("{NETLIB}/libblas.so.3")
        a, c = (c_double * 1)(3), (c_double * 1)()
        CDLL(None).cblas_dgemm(102, 111, 111, 1, 1, 1, c_double(1), a, 1, a, 1, c_double(0), c, 1)
        assert c[0] == 9
    """
    ended = run(python(source), preloaded(daemon.address), status=status)
    assert ("several libraries" if status else "1 calls sent") in ended.stderr


@pytest.mark.parametrize(
    ("arguments", "sent"),
    [
        ("default 1 1 2 3 4 2 5", True),
        ("default 0.1 0.1 0.1 1 0 0 0", True),
        ("default 1 1e200 0 1e-200 0 0 0", True),
        ("default 1 1 2 3 4 0 nan", True),
        ("default 0 inf nan 3 4 2 5", True),
        ("raised 1 1 2 3 4 2 5", True),
        ("traps 0.1 0.1 0.1 1 0 0 0", True),
        ("default 1 1e200 1 1e200 1 0 0", False),
        ("default 1 1e308 1e308 1 1 0 0", False),
        ("default 1e200 1 1 1e200 1 0 0", False),
        ("default 1 1 1 1 1 1e200 1e200", False),
        ("default 1 inf 1 0 1 0 0", False),
        ("default 1 1 1 1 nan 0 0", False),
        ("default 1 1e-200 0 1e-200 0 0 0", False),
        ("default 1 1e-200 1 1e-200 1 0 0", False),
        ("default 1 1 1 1 1 1e-200 1e-200", False),
        ("all-traps 1 1 2 3 4 2 5", False),
        ("up 1 1 0x1p-60 1 1 0 0", False),
        ("down 1 1 -0x1p-60 1 1 0 0", False),
        ("to-zero 1 1 -0x1p-60 1 1 0 0", False),
        pytest.param("sse-up 1 1 0x1p-60 1 1 0 0", False, marks=ON_X86),
        pytest.param("flush-to-zero 1 0x1p-1000 0 0x1p-50 0 0 0", False, marks=ON_X86),
        pytest.param("denormals-are-zero 1 0x1p-1050 0 0x1p50 0 0 0", False, marks=ON_X86),
    ],
)
def test_floating_point_modes_and_flags_are_as_unaided(daemon, callers, arguments, sent):
    command = [callers / "float-own", *arguments.split()]
    ended = run(command, preloaded(daemon.address))
    assert ended.stdout == run(command).stdout
    assert (counts(ended.stderr), warnings_in(ended.stderr)) == ([(sent, not sent)], [])


@ON_X86
def test_an_enabled_trap_fires(daemon, callers):
    command = [callers / "float-own", "traps", "1", "1e200", "1", "1e200", "1", "0", "0"]
    run(command, preloaded(daemon.address), status=-signal.SIGFPE)


def test_with_no_other_blas_only_a_rounding_mode_is_refused(daemon, callers):
    env, values = preloaded(daemon.address), ["1", "1e200", "1", "1e200", "1", "0", "0"]
    assert run([callers / "float-alone", "flush-to-zero", *values], env).stdout.startswith("inf ")
    assert "rounding mode" in run([callers / "float-alone", "up", *values], env, status=1).stderr


def test_numpy_raises_its_floating_point_errors(daemon):
    """One element decides, wherever it lies, and none in the padding does."""
    source = """
        import numpy
        numpy.seterr(all="raise")
        for dtype in "fdFD":
            limits = numpy.finfo(dtype)
            for at in (0, 123, -1):
                for x, y in ((limits.max, 2), (numpy.inf, 0), (limits.tiny, 1e-30), (3, 0.1)):
                    whole = numpy.full((700, 410), numpy.nan, dtype)
                    a, b = whole[:, :400], numpy.zeros((400, 2), dtype, order="F")
                    a[...] = 0
                    a[at, at], b[at, -1] = complex(0, x) if dtype in "FD" else x, y
                    try:
                        print((a @ b)[at, -1])
                    except FloatingPointError as error:
                        print(error)
    """
    env = {"OPENBLAS_NUM_THREADS": "1"}  # The flags of its other threads are lost.
    unaided = run(python(source), env).stdout
    assert [unaided.count(word) for word in ("overflow", "invalid", "underflow")] == [12] * 3
    ended = run(python(source), env | preloaded(daemon.address))
    assert (ended.stdout, counts(ended.stderr)) == (unaided, [(12, 36)])


@pytest.mark.parametrize("first", ["import gemm_client", "a @ b"])
def test_the_python_package_works_beside_it(start, first):
    """Each has a copy of the client, and both get an error from the daemon too."""
    daemon = start("--host-memory", "64KiB")  # Too little for 80 x 80, which is sent whole.
    source = f"""
        import numpy
        a, b = numpy.ones((2, 30, 30))
        large = numpy.ones((80, 80))
        {first}
        import gemm_client
        client = gemm_client.Client()
        try:
            client.matmul(large, large)
        except gemm_client.TooLargeError:
            print((large @ large.copy()).max(), (a @ b).max(), client.matmul(a, b).max())
    """
    ended = run(python(source), preloaded(daemon.address, "1e4"))
    assert ended.stdout == "80.0 30.0 30.0\n"
    assert counts(ended.stderr) == [(1 + (first == "a @ b"), 1)]


def test_its_client_works_beside_a_programs_own_stubs(daemon):
    """gemm-client is such a program, and libgemm_client is also what the MEX files load."""
    library = LIB / "libgemm_client.so"
    command = [BIN / "gemm-client", "--server", daemon.address, "multiply", "[2]", "[3]"]
    assert run(command, {"LD_PRELOAD": str(library)}).stdout.split() == ["6"]
    exported = run(["nm", "--dynamic", "--defined-only", "--demangle", library]).stdout
    assert "gemm::Client::Multiply" in exported
    assert not re.search(r" \w (vtable for )?gemm::v1::|gemm_2fv1", exported)


def test_octave(daemon):
    needs("octave-cli")
    source = """
        A = complex(randi(7, 200, 300), randi(7, 200, 300)); B = randi(7, 200, 100);
        expected = squeeze(sum(conj(A) .* permute(B, [1 3 2]), 1));
        assert(A' * complex(B, B), expected * (1 + i));
        assert(single(real(A)).' * single(B), single(real(expected)));
        assert([1 2; 3 4] * [5 6; 7 8], [19 22; 43 50]);
    """
    ended = run(
        ["octave-cli", "--norc", "--no-history", "--eval", source], preloaded(daemon.address, "1e6")
    )
    assert counts(ended.stderr) == [(2, 1)]


@pytest.mark.parametrize(
    ("threshold", "expected"), [("16", (1, 0)), ("16.5", (0, 1)), ("", (0, 1))]
)
def test_the_threshold(daemon, callers, threshold, expected):
    ended = run([callers / "own", "good"], preloaded(daemon.address, threshold))
    assert (ended.stdout, counts(ended.stderr)) == (GOOD, [expected])


@pytest.mark.parametrize("threshold", ["1e9 flops", "-1", "nan"])
def test_a_wrong_threshold_is_named(daemon, callers, threshold):
    ended = run([callers / "own", "good", "good"], preloaded(daemon.address, threshold))
    assert ended.stderr.count("GEMM_BLAS_MIN_FLOPS must be a number") == 1
    assert (ended.stdout, counts(ended.stderr)) == (2 * GOOD, [(0, 2)])


@pytest.mark.parametrize("program", ["own", "alone"])
def test_unset_operands_and_bad_arguments(daemon, callers, program):
    ended = run([callers / program, "good", "unset", "bad"], preloaded(daemon.address))
    assert ended.stdout == GOOD + "2 2 -9 2 2\n" + "DGEMM 8\n" + UNTOUCHED
    assert counts(ended.stderr) == [(2, 0)]


def test_without_a_daemon(sockets, callers):
    for address in (f"unix:{sockets}/none", "", "nonsense"):
        ended = run([callers / "own", "good", "good"], preloaded(address))
        assert ended.stderr.count("the program's own BLAS") == 1
        assert (ended.stdout, counts(ended.stderr)) == (2 * GOOD, [(0, 2)])
    ended = run([callers / "alone", "good"], preloaded(f"unix:{sockets}/none"), status=1)
    assert "no BLAS of its own" in ended.stderr


def test_with_a_sender_that_cannot_be_loaded(daemon, callers, tmp_path):
    env = preloaded(daemon.address)
    (tmp_path / "libgemm_blas_sender.so").write_text("damaged")
    ended = run([callers / "own", "good"], env | {"LD_LIBRARY_PATH": str(tmp_path)})
    assert "libgemm_blas_sender.so" in ended.stderr
    assert (ended.stdout, counts(ended.stderr)) == (GOOD, [(0, 1)])


@pytest.mark.parametrize("program", ["own", "alone"])
def test_a_forked_child_goes_on_sending(daemon, callers, program):
    ended = run([callers / program, "good", "fork", "good"], preloaded(daemon.address))
    assert (ended.stdout, counts(ended.stderr), warnings_in(ended.stderr)) == (
        3 * GOOD,
        [(3, 0)],
        [],
    )


def test_over_tcp_a_forked_child_keeps_its_calls(start, callers):
    daemon = start(address="127.0.0.1:0")
    ended = run([callers / "own", "good", "fork", "good"], preloaded(daemon.address))
    assert "fork" in ended.stderr
    assert (ended.stdout, counts(ended.stderr)) == (3 * GOOD, [(2, 1)])


def test_children_that_are_forked_during_the_first_call_send_theirs(daemon, callers):
    for _ in range(5):
        ended = run([callers / "forker", "often"], preloaded(daemon.address))
        children, wrong = map(int, ended.stdout.split())
        ((sent, kept),) = counts(ended.stderr)
        assert (wrong, sent + kept) == (0, children + 1), ended.stderr
        # The scheduler can make one fork as slow as the next test's.
        assert kept == ended.stderr.count("forked while the client was loading") <= 1


def test_a_fork_that_spans_the_first_call_gives_a_child_that_keeps_its_own(daemon, callers):
    """It runs none of the client's fork handlers, since it began before there were any."""
    ended = run([callers / "forker", "slowly"], preloaded(daemon.address))
    assert "forked while the client was loading" in ended.stderr
    assert (ended.stdout, counts(ended.stderr)) == ("1 0\n", [(1, 1)])


@pytest.mark.parametrize("calls_before", [0, 1])
def test_the_calls_of_a_pools_workers_are_counted(daemon, calls_before):
    source = f"""
        import multiprocessing, numpy
        def work(i):
            a = numpy.ones((300, 300))
            return (a @ (i * a)).max()
        for i in range({calls_before}):
            work(i)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(work, range(4)))
    """
    ended = run(python(source), preloaded(daemon.address, "1e6"))
    assert ended.stdout == "0.0 300.0 600.0 900.0\n"
    assert (counts(ended.stderr), warnings_in(ended.stderr)) == ([(4 + calls_before, 0)], [])


@pytest.mark.parametrize(("leave", "expected"), [("exit", [(0, 1), (0, 2)]), ("_exit", [(0, 3)])])
def test_a_child_that_outlives_the_program_prints_the_rest(callers, leave, expected):
    shell = ["sh", "-c", f"'{callers}/own' good detach-{leave} good good; true"]  # It reaps.
    ended = run(shell, preloaded("", "1e9"))
    assert (ended.stdout, counts(ended.stderr)) == (3 * GOOD, expected)


def test_a_program_may_close_all_descriptors(daemon, tmp_path):
    source = """
        import os, numpy
        a = numpy.ones((300, 300))
        print((a @ (2 * a)).mean())
        os.closerange(3, 1024)
        files = [os.open(str(i), os.O_RDWR | os.O_CREAT) for i in range(20)]
        print((a @ (3 * a)).mean(), (a @ (4 * a)).mean())
        for i, file in enumerate(files):
            os.write(file, b"own %d" % i)
    """
    ended = run(python(source), preloaded(daemon.address, "1e6"), cwd=tmp_path)
    assert ended.stdout == "600.0\n900.0 1200.0\n"
    assert [(tmp_path / str(i)).read_bytes() for i in range(20)] == [
        b"own %d" % i for i in range(20)
    ]
    assert (counts(ended.stderr), warnings_in(ended.stderr)) == ([(3, 0)], [])


def test_its_threads_take_none_of_the_programs_signals(daemon, callers):
    ended = run([callers / "own", "good", "sigwait"], preloaded(daemon.address))
    assert (ended.stdout, counts(ended.stderr)) == (GOOD + "signal 15\n", [(1, 0)])


def test_a_thread_is_cancelled_only_after_its_call(daemon, callers):
    ended = run([callers / "own", "cancel", "good"], preloaded(daemon.address))
    assert (ended.stdout, counts(ended.stderr)) == (GOOD + "cancelled\n" + GOOD, [(2, 0)])


def test_a_daemon_that_dies_in_a_call_leaves_c_whole(start):
    daemon = start("--backend", "cpu")
    source = """
        import numpy, scipy.linalg.blas
        a, c = numpy.ones((2, 3000, 3000))
        scipy.linalg.blas.dgemm(1, a.T, a.T, 2, c.T, overwrite_c=True)
        print(c.min(), c.max())
    """
    env = os.environ | preloaded(daemon.address)
    with subprocess.Popen(python(source), stdout=-1, stderr=-1, text=True, env=env) as program:
        eventually(lambda: daemon.info()["jobs"] == 1)
        daemon.kill()
        out, err = program.communicate()
    assert (out, counts(err)) == ("3002.0 3002.0\n", [(0, 1)])


@pytest.mark.parametrize(("beta", "before", "after"), [(0, "nan", 48), (2, 5, 58)])
def test_a_link_that_breaks_halfway_through_the_result(start, beta, before, after):
    source = f"""
        import numpy, scipy.linalg.blas
        a = numpy.ones((2000, 16), order="F")
        c = numpy.full((2000, 2000), float("{before}"), order="F")
        scipy.linalg.blas.dgemm(3, a, a, {beta}, c, trans_b=True, overwrite_c=True)
        print(int(c.min()), int(c.max()))
    """
    with Relay(start(address="127.0.0.1:0"), most_bytes=2000 * 2000 * 8 // 2) as relay:
        ended = run(python(source), preloaded(relay.address))
        assert relay.bytes_left < 0
    assert (ended.stdout, counts(ended.stderr)) == (f"{after} {after}\n", [(0, 1)])


def test_a_product_that_is_too_large_does_not_stop_the_next(start):
    daemon = start("--host-memory", "64KiB")  # Too little for 80 x 80, which is sent whole.
    source = """
        import numpy
        for n in (80, 30):
            a, b = numpy.ones((2, n, n))
            assert (a @ b == n).all()
    """
    assert counts(run(python(source), preloaded(daemon.address, "1e4")).stderr) == [(1, 1)]


def test_a_daemon_that_inherits_it_sends_nothing(start, daemon):
    daemon.send(signal.SIGSTOP)  # So a call that came here would never return.
    try:
        inheritor = start("--backend", "cpu", env=preloaded(daemon.address))
        x = numpy.ones((64, 64))
        assert (inheritor.client().matmul(x, x, timeout=5) == 64).all()
    finally:
        daemon.send(signal.SIGCONT)


def test_it_brings_nothing_into_other_programs(daemon):
    ended = run(["cat", "/proc/self/maps"], preloaded(daemon.address))
    assert "libgemm_blas.so" in ended.stdout
    assert not re.search(r"libstdc\+\+|grpc|sender", ended.stdout)
    assert ended.stderr == ""
