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
SWEEP = [square("f32", 2**power) for power in range(6, 14)]
I8 = [
    replace(square("i8", 4096), name=f"i8 4096 {'nt'[a]}{'nt'[b]}", trans_a=a, trans_b=b)
    for a in (0, 1)
    for b in (0, 1)
]


def ordinary() -> Part:
    work = "large, ordinary arrays"
    peers = "PyTorch or CuPy"
    speed = speed_over("torch", "cupy")
    return Part(
        [Step(["gemmd", "gemmd-into", "torch", "cupy", "torch-staged"], LARGE)],
        [
            Row(work, peers, "gemmd", LARGE, speed, must=2, aim=3, transport=SHARED),
            Row(
                f"{work}, into a kept one",
                peers,
                "gemmd-into",
                LARGE,
                speed,
                must=2,
                aim=3,
                transport=SHARED,
            ),
            Row(work, "PyTorch, staged by hand", "gemmd", LARGE, speed_over("torch-staged")),
        ],
    )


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
            replace(row, must=0.3, aim=0.6),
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
            replace(row, work="f32 64, one at a time, over TCP", subject="gemmd-tcp"),
        ],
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


def cpu() -> Part:
    one = [Problem("f32 4096 on the CPU", 4096, 4096, 4096)]
    work = "CPU device, f32 4096"
    row = Row(work, "OpenBLAS", "gemmd", one, time_over("openblas"), at_most=True, transport=SHARED)
    return Part(
        [Step(["gemmd", "gemmd-allocated", "openblas"], one, seconds=2, backend="cpu")],
        [
            replace(row, must=1.15, aim=1.03),
            replace(row, work=f"{work}, client-allocated", subject="gemmd-allocated"),
        ],
    )


def memory() -> Part:
    def held(r: Results, subject: str, p: Problem) -> float:
        size: dict[str, int] = r.find(subject, p)[0]["bytes"]
        return (size["peak"] - size["idle"]) / size["product"]

    row = Row("memory, large, the worst", "operands and result", "gemmd-memory", LARGE, held)
    return Part(
        [Step(["gemmd-memory"], LARGE)],
        [replace(row, must=1.2, at_most=True, combine=max, transport=SHARED)],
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
    one = [square("f64", 8192)]
    speed = speed_over("preloaded-nvblas")
    return Part(
        [Step(["preloaded-gemmd", "preloaded-nvblas"], one)],
        [Row("dgemm_ 8192, preloaded", "NVBLAS", "preloaded-gemmd", one, speed, must=2)],
    )


def sweep() -> Part:
    # NumPy's threads can share one core for a tenth of a second before the kernel spreads them.
    return Part([Step(["gemmd", "torch"], SWEEP, 0.05), Step(["numpy"], SWEEP, 0.4)], [])


PARTS = {
    part.__name__: part()
    for part in (
        ordinary,
        allocated,
        tcp,
        small,
        callers,
        shapes,
        launches,
        awkward,
        i32,
        cpu,
        memory,
        python,
        blas,
        sweep,
    )
}
