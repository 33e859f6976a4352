"""Subjects of python_peers.py whose operands are made on the GPU: errors in f32, and scaled fp8."""

from collections.abc import Callable, Iterator
from typing import Any

from programs import daemon, library
from python_trial import Array, Trial, milliseconds
from rows import Record


def draw(kind: str, rows: int, cols: int, seed: int) -> Array:
    torch = library("torch")
    torch.manual_seed(seed)
    normal = torch.randn(rows, cols, device="cuda")
    if kind == "normal":
        return normal
    if kind == "lognormal":
        return torch.exp(2 * normal)
    uniform = torch.rand_like(normal)
    if kind == "uniform":
        return uniform
    return torch.sign(normal) * 10 ** (34 * uniform - 17) * (torch.rand_like(normal) < 0.1)


def largest_error(trial: Trial, multiply: Callable[[Array, Array], Array]) -> Iterator[Record]:
    """Over |A||B|, in units of 2^-24. The problem's name ends with the kind of data."""
    p = trial.problem
    kind = p.name.split()[-1]
    a, b = draw(kind, p.m, p.k, 1), draw(kind, p.k, p.n, 2)
    error = (multiply(a, b).double() - a.double() @ b.double()).abs()
    size = a.double().abs() @ b.double().abs()
    yield {"largest_error": float((error / size.clamp(min=1e-300)).max()) * 2**24}


def error_of_torch(trial: Trial) -> Iterator[Record]:
    return largest_error(trial, lambda a, b: a @ b)


def error_of_gemmd(trial: Trial) -> Iterator[Record]:
    def multiply(*factors: Array) -> Array:
        with daemon("cuda") as address, library("gemm_client").Client(address) as client:
            a, b = (client.put(x.cpu().numpy()) for x in factors)
            result = library("numpy").asarray(client.matmul(a, b, keep=True))
            return library("torch").tensor(result, device="cuda")

    return largest_error(trial, multiply)


class ScaledProduct:
    """fp8 factors, both with k contiguous, and a scale for each row and column of the result."""

    SAMPLE = 64  # The last rows, which are checked.

    def __init__(self, trial: Trial) -> None:
        torch, p = library("torch"), trial.problem
        self.a = draw("normal", p.m, p.k, 1).to(torch.float8_e4m3fn)
        self.bt = draw("normal", p.n, p.k, 2).to(torch.float8_e4m3fn)
        self.rows, self.cols = draw("uniform", p.m, 1, 3) + 0.5, draw("uniform", 1, p.n, 4) + 0.5
        scales = self.rows[-self.SAMPLE :].double() * self.cols
        self.expected = self.a[-self.SAMPLE :].double() @ self.bt.double().T * scales
        self.tolerance = 2**-7 * (self.expected.abs() + p.k**0.5 * scales)

    def check(self, last_rows: Array) -> None:
        if not ((last_rows.cuda().double() - self.expected).abs() <= self.tolerance).all():
            raise ArithmeticError("the result is wrong")


def in_bursts(
    trial: Trial, multiply: Callable[[], Any], check: Callable[[Any], None]
) -> Iterator[Record]:
    """Eight calls follow each other before their results are checked."""
    times: list[float] = []
    results: list[Any] = []

    def run() -> float:
        if not times:
            times.extend(milliseconds(lambda: results.append(multiply())) for _ in range(8))
            while results:
                check(results.pop())
        return times.pop(0)

    for _ in range(8):  # Each of the first results needs new memory.
        run()
    yield trial.repeat(run, least_runs=63)


def time_torch_scaled(trial: Trial) -> Iterator[Record]:
    torch, p = library("torch"), ScaledProduct(trial)

    def multiply() -> Array:
        result = torch._scaled_mm(p.a, p.bt.T, p.rows, p.cols, out_dtype=torch.bfloat16)
        torch.cuda.synchronize()
        return result

    return in_bursts(trial, multiply, lambda result: p.check(result[-p.SAMPLE :]))


def time_gemmd_scaled(trial: Trial) -> Iterator[Record]:
    torch, p = library("torch"), ScaledProduct(trial)
    fp8 = library("ml_dtypes").float8_e4m3fn
    with daemon("cuda") as address, library("gemm_client").Client(address) as client:
        a, bt = (client.put(x.view(torch.uint8).cpu().numpy().view(fp8)) for x in (p.a, p.bt))
        rows, cols = (client.put(x.cpu().numpy()) for x in (p.rows, p.cols))
        b, identity = bt.T, library("numpy").eye(p.SAMPLE, dtype="float32")
        # A product fetches the sample, and leaves the rest on the device. torch.tensor would copy
        # it on threads that go on spinning, on every core, into the next burst.
        yield from in_bursts(
            trial,
            lambda: client.matmul(a, b, scale_a=rows, scale_b=cols, keep=True),
            lambda result: p.check(torch.from_numpy(client.matmul(identity, result[-p.SAMPLE :]))),
        )
