"""The parts of the comparison: what each measures, and its rows with their targets."""

from dataclasses import dataclass, replace
from functools import partial

from problems import Problem, Step, real_shapes, square
from rows import Results, Row, speed_over, time_over


@dataclass(frozen=True)
class Part:
    steps: list[Step]
    rows: list[Row]


SHARED = "shared-memory"
# For stored operands: each clock, with gemmd's subject and that of cuBLAS.
CLOCKS = {
    "device time": ("kernels-gemmd", "kernels-cublas"),
    "whole call": ("gemmd-stored-call", "cublas"),
}
LARGE = [square(dtype, n) for n in (4096, 8192) for dtype in ("f32", "f64")]
TEN_SIZES = [square("f64", 3000 + 6000 * i // 9) for i in range(10)]
SWEEP = [square("f32", 2**power) for power in range(6, 14)]
I8 = [
    replace(square("i8", 4096), name=f"i8 4096 {'nt'[a]}{'nt'[b]}", trans_a=a, trans_b=b)
    for a in (0, 1)
    for b in (0, 1)
]


def first() -> Part:
    work = "large, a new process's first call"
    speed = speed_over("torch-new")
    row = Row(work, "PyTorch, warm, new result", "gemmd-first", LARGE, speed, transport=SHARED)
    return Part(
        [Step(["gemmd-first", "gemmd-first-seen", "torch-new"], LARGE)],
        [
            replace(row, must=4, aim=6),
            replace(row, work=f"{work}, of a size seen", subject="gemmd-first-seen"),
        ],
    )


def sizes() -> Part:
    # They ascend, so that no block of an earlier product is large enough for a later one.
    work = "ten f64 products of new sizes"
    speed = speed_over("torch-new-once")
    row = Row(work, "PyTorch, warm, new result", "gemmd-once", TEN_SIZES, speed, transport=SHARED)
    return Part(
        [Step(["gemmd-once", "torch-new-once"], TEN_SIZES, seconds=0)],
        [replace(row, must=4, aim=6, in_total=True)],
    )


def ordinary() -> Part:
    work = "large, warm, to a new result"
    speed = speed_over("torch", "cupy")
    row = Row(work, "PyTorch or CuPy, kept array", "gemmd", LARGE, speed, transport=SHARED)
    return Part(
        [Step(["gemmd", "gemmd-into", "torch", "cupy", "torch-staged"], LARGE)],
        [
            replace(
                row, work="large, warm, into a kept array", subject="gemmd-into", must=3.7, aim=5
            ),
            replace(row, must=3.3, aim=5),
            replace(row, against="PyTorch, staged by hand", ratio=speed_over("torch-staged")),
        ],
    )


def huge() -> Part:
    one = [square("f64", 16384)]
    work = "f64 16384, a new process's first call"
    speed = speed_over("torch-new")
    row = Row(work, "PyTorch, warm, new result", "gemmd-first", one, speed, transport=SHARED)
    return Part([Step(["gemmd-first", "torch-new"], one)], [replace(row, must=4, aim=6)])


def allocated() -> Part:
    def over_floor(r: Results, subject: str, p: Problem) -> float:
        return r.ms(subject, p) / max(r.ms("cublas", p), r.ms("cuda-upload", p))

    row = Row(
        "large, client-allocated",
        "the floor",
        "gemmd-allocated",
        LARGE,
        over_floor,
        transport=SHARED,
    )
    return Part(
        [Step(["gemmd-allocated", "cublas", "cuda-upload", "cublasxt", "torch-pinned"], LARGE)],
        [
            replace(row, must=1.6, aim=1.2, at_most=True),
            replace(row, against="cuBLASXt", ratio=speed_over("cublasxt"), must=1.3, aim=2),
            replace(
                row, against="PyTorch, pinned", ratio=speed_over("torch-pinned"), must=1.3, aim=2
            ),
        ],
    )


def tcp() -> Part:
    one = [square("f32", 4096)]
    row = Row(
        "large, over TCP",
        "bare TCP",
        "gemmd-tcp",
        LARGE,
        speed_over("bare-tcp"),
        transport="stream",
    )
    unary = replace(row, work="f32 4096, over TCP", against="PyTorch behind grpcio", problems=one)
    return Part(
        [Step(["gemmd-tcp", "bare-tcp"], LARGE), Step(["torch-grpc"], one)],
        [
            replace(row, must=0.6, aim=0.9),
            replace(unary, ratio=speed_over("torch-grpc"), must=8, aim=20),
        ],
    )


def small() -> Part:
    def over_both(r: Results, subject: str, p: Problem) -> float:
        return r.ms(subject, p) / (r.ms("grpc-echo", p) + r.ms("cuda-round-trip", p))

    one = [Problem("f32 64 alone", 64, 64, 64)]
    row = Row("f32 64, one at a time", "gRPC echo + CUDA", "gemmd", one, over_both, at_most=True)
    return Part(
        [Step(["gemmd", "gemmd-tcp", "grpc-echo", "cuda-round-trip"], one, seconds=0.4)],
        [
            replace(row, must=1.5, aim=1.1),
            replace(
                row, work="f32 64, one at a time, over TCP", subject="gemmd-tcp", must=2, aim=1.2
            ),
        ],
    )


def put() -> Part:
    one = [square("f64", 8192)]
    row = Row("Put of 512 MiB, local", "over TCP", "gemmd-put", one, time_over("gemmd-put-tcp"))
    return Part(
        [Step(["gemmd-put", "gemmd-put-tcp"], one)], [replace(row, must=1, aim=0.5, at_most=True)]
    )


def callers() -> Part:
    one = [Problem("64 vectors by f32 16384", 64, 16384, 16384)]
    speed = speed_over("cublas-by-row")
    return Part(
        [Step(["gemmd-callers", "cublas-by-row"], one)],
        [Row("64 callers", "a cuBLAS call a job", "gemmd-callers", one, speed, must=3, aim=10)],
    )


def shapes() -> Part:
    every = real_shapes()
    row = Row("shapes.csv", "cublasGemmEx", "kernels-gemmd", every, speed_over("kernels-cublas"))
    return Part(
        [Step(["kernels-gemmd", "kernels-cublas"], every, seconds=0.04)],
        [
            replace(row, must=0.97, aim=1.2),
            replace(row, work="shapes.csv, the worst", combine=min, must=0.8),
        ],
    )


def launches() -> Part:
    every = real_shapes()
    work = "shapes.csv, with the launch"
    row = Row(work, "cublasGemmEx", "gemmd-stored", every, speed_over("cublas"))
    return Part(
        [Step(["gemmd-stored", "cublas"], every, seconds=0.02)],
        [row, replace(row, work=f"{work}, the worst", combine=min)],
    )


def awkward() -> Part:
    def where_slow(peer: str, r: Results, subject: str, p: Problem) -> float | None:
        slow = r.ms(peer, p) > 2 * min(r.ms(peer, layout) for layout in I8)
        return speed_over(peer)(r, subject, p) if slow else None

    bf16 = [square("bf16", 4095)]
    part = Part([], [])
    for clock, (subject, peer) in CLOCKS.items():
        row = Row("", "cublasGemmEx", subject, I8, speed_over(peer), combine=min)
        slow = partial(where_slow, peer)
        part.steps.append(Step([subject, peer], bf16 + I8))
        part.rows.extend(
            [
                replace(row, work=f"bf16 4095, {clock}", problems=bf16, must=2.5, aim=4),
                replace(row, work=f"i8 4096 where slow, {clock}", ratio=slow, must=5, aim=9),
                replace(row, work=f"i8 4096, the worst layout, {clock}"),
            ]
        )
    return part


def i32() -> Part:
    one = [square("i32", 4096)]
    speed = speed_over("cupy-resident")
    return Part(
        [Step([subject, "cupy-resident"], one) for subject, _ in CLOCKS.values()],
        [
            Row(f"i32 4096, {clock}", "CuPy", subject, one, speed, must=0.7, aim=3)
            for clock, (subject, _) in CLOCKS.items()
        ],
    )


def f32() -> Part:
    def error_over(r: Results, subject: str, p: Problem) -> float:
        ours, theirs = (r.find(s, p)[0]["largest_error"] for s in (subject, "torch-error"))
        return float(ours / theirs)

    squares = [square("f32", n) for n in (4096, 8192, 16384)]
    kinds = ("normal", "uniform", "lognormal", "wide")
    data = [replace(squares[0], name=f"f32 4096 {kind}") for kind in kinds]
    real = [problem for problem in real_shapes() if problem.dtype == "f32"]
    call = Row("", "cublasGemmEx", "gemmd-stored-call", squares, speed_over("cublas"))
    error = Row("", "cuBLAS's", "python-error", data, error_over, must=1.5, aim=0.2, at_most=True)
    worst = replace(call, work="f32 in shapes.csv, the worst call", problems=real, combine=min)
    on_device = replace(worst, subject="kernels-gemmd", ratio=speed_over("kernels-cublas"))
    ordinary = Row(
        "f32 8192, ordinary arrays", "--split-f32 off", "gemmd", [], speed_over("gemmd-unsplit")
    )
    return Part(
        [
            Step(["gemmd-stored-call", "cublas"], squares + real, seconds=0.04),
            Step(["kernels-gemmd", "kernels-cublas"], real, seconds=0.04),
            Step(["gemmd", "gemmd-unsplit"], squares[1:2], seconds=0.5),
            Step(["python-error", "torch-error"], data),
        ],
        [
            *(
                replace(call, work=f"{p.name}, stored", problems=[p], must=1.7, aim=2.2)
                for p in squares
            ),
            *(replace(error, work=f"the largest error, {p.name}", problems=[p]) for p in data),
            replace(on_device, work="f32 in shapes.csv, the worst device time", must=0.9, aim=1),
            worst,
            replace(ordinary, problems=squares[1:2], must=1.2, aim=1.5),
        ],
    )


def fp8() -> Part:
    one = Problem("fp8 8192 with scales", 8192, 8192, 8192, trans_b=1, dtype="f8e4m3")
    row = Row(one.name, "torch._scaled_mm", "gemmd-scaled-call", [one], speed_over("torch-scaled"))
    return Part(
        [
            Step(["gemmd-scaled-call"], [one]),
            # These make their own operands, since NumPy has no such type.
            Step(["python-scaled", "torch-scaled"], [replace(one, dtype="f32")]),
        ],
        [
            replace(row, must=0.9, aim=1.1),
            replace(row, work=f"{one.name}, from Python", subject="python-scaled"),
        ],
    )


def cpu() -> Part:
    one = [Problem("f32 4096 on the CPU", 4096, 4096, 4096)]
    work = "CPU device, f32 4096"
    row = Row(work, "OpenBLAS", "gemmd", one, time_over("openblas"), at_most=True, transport=SHARED)
    return Part(
        [Step(["gemmd", "gemmd-allocated", "openblas"], one, seconds=2, backend="cpu")],
        [
            replace(row, must=1.25, aim=1.03),
            replace(row, work=f"{work}, client-allocated", subject="gemmd-allocated"),
        ],
    )


def memory() -> Part:
    def excess(r: Results, subject: str, p: Problem) -> float:
        size: dict[str, int] = r.find(subject, p)[0]["bytes"]  # "idle" has the operands in it.
        return (size["peak"] - size["idle"] - size["result"]) / 2**20

    work = "memory, large, the worst"
    row = Row(work, "idle, arrays and result", "gemmd-memory", LARGE, excess, unit="MiB more")
    return Part(
        [Step(["gemmd-memory"], [problem]) for problem in LARGE],  # Each in a process of its own.
        [replace(row, must=256, aim=128, at_most=True, combine=max, transport=SHARED)],
    )


def python() -> Part:
    # They run for longer than those of `ordinary`, since the margin is small.
    large = [replace(problem, name=f"{problem.name} for 1 s") for problem in LARGE]
    row = Row(
        "large, from Python",
        "the C++ client",
        "python-gemmd",
        large,
        time_over("gemmd"),
        at_most=True,
    )
    return Part(
        [Step(["gemmd", "python-gemmd"], large, seconds=1)],
        [replace(row, must=1.1), replace(row, work="large, from Python, the worst", combine=max)],
    )


def blas() -> Part:
    def over_first(r: Results, subject: str, p: Problem) -> float:
        return r.first_ms("preloaded-nvblas", p) / r.ms(subject, p)

    one = [square("f64", 8192)]
    only = Row("a program's only dgemm_, 8192", "NVBLAS", "preloaded-gemmd-once", one, over_first)
    speed = speed_over("preloaded-nvblas")
    return Part(
        [Step(["preloaded-gemmd-once", "preloaded-gemmd", "preloaded-nvblas"], one)],
        [
            replace(only, must=3, aim=5),
            Row("dgemm_ 8192, warm", "NVBLAS", "preloaded-gemmd", one, speed, must=2),
        ],
    )


def sweep() -> Part:
    # NumPy's threads can share one core for a tenth of a second before the kernel spreads them.
    return Part([Step(["gemmd", "torch"], SWEEP, 0.05), Step(["numpy"], SWEEP, 0.4)], [])


PARTS = {
    part.__name__: part()
    for part in (
        first,
        sizes,
        ordinary,
        huge,
        allocated,
        tcp,
        small,
        put,
        callers,
        shapes,
        launches,
        awkward,
        i32,
        f32,
        fp8,
        cpu,
        memory,
        python,
        blas,
        sweep,
    )
}
