"""Times the peers that live in Python, for compare.py, and prints what `measure` would.

The first argument is gemmd's back end. Each other is a JSON list: a duration, subjects joined
by commas, and lines as in shapes.csv.
"""

import json
import multiprocessing
import struct
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from multiprocessing.connection import Connection

import numpy

import python_resident
from problems import Problem
from programs import daemon, library
from python_trial import Array, Trial, milliseconds
from rows import Record

GRPC_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
]
EXTENTS = struct.Struct("<4i")  # m, n and k, and padding that keeps the operands aligned.


def torch_product(a: Array, b: Array, out: Array) -> Callable[[], None]:
    """A call that multiplies these host tensors into `out`, by way of kept ones on the GPU."""
    torch = library("torch")
    gpu_a, gpu_b, gpu_out = (torch.empty_like(x, device="cuda") for x in (a, b, out))

    def multiply() -> None:
        gpu_a.copy_(a, non_blocking=True)
        gpu_b.copy_(b, non_blocking=True)
        out.copy_(torch.matmul(gpu_a, gpu_b, out=gpu_out), non_blocking=True)
        torch.cuda.synchronize()

    return multiply


def tensors(trial: Trial) -> list[Array]:
    return [library("torch").from_numpy(x) for x in (trial.a, trial.b, trial.out)]


def time_torch(trial: Trial) -> Iterator[Record]:
    yield trial.time_into(trial.out, torch_product(*tensors(trial)))


def time_torch_new(trial: Trial, runs: int) -> Iterator[Record]:
    """As one writes it. PyTorch reuses its blocks on the GPU, and `cpu` waits for the result."""
    a, b = (library("torch").from_numpy(x) for x in (trial.a, trial.b))
    yield trial.time_new(lambda: (a.cuda() @ b.cuda()).cpu().numpy(), runs)


def time_torch_pinned(trial: Trial) -> Iterator[Record]:
    a, b, out = (x.pin_memory() for x in tensors(trial))
    yield trial.time_into(out.numpy(), torch_product(a, b, out))


def time_torch_staged(trial: Trial) -> Iterator[Record]:
    """Ordinary arrays, which all cores copy to and from kept pinned tensors."""
    a, b, out = tensors(trial)
    pinned_a, pinned_b, pinned_out = (x.pin_memory() for x in (a, b, out))
    product = torch_product(pinned_a, pinned_b, pinned_out)

    def multiply() -> None:
        pinned_a.copy_(a)
        pinned_b.copy_(b)
        product()
        out.copy_(pinned_out)

    yield trial.time_into(trial.out, multiply)


def time_cupy(trial: Trial) -> Iterator[Record]:
    cupy = library("cupy")
    a, b, out = (cupy.empty(x.shape, x.dtype) for x in (trial.a, trial.b, trial.out))

    def with_set() -> None:
        a.set(trial.a)
        b.set(trial.b)
        cupy.matmul(a, b, out=out).get(out=trial.out)

    def with_asarray() -> None:
        cupy.matmul(cupy.asarray(trial.a), cupy.asarray(trial.b), out=out).get(out=trial.out)

    yield trial.time_into(trial.out, with_set) | {"setting": "set"}
    yield trial.time_into(trial.out, with_asarray) | {"setting": "asarray"}


def time_cupy_resident(trial: Trial) -> Iterator[Record]:
    """The GPU's time alone, between two events."""
    cupy = library("cupy")
    a, b, out = (cupy.asarray(x) for x in (trial.a, trial.b, trial.out))
    start, end = cupy.cuda.Event(), cupy.cuda.Event()

    def run() -> float:
        out.fill(0)
        start.record()
        cupy.matmul(a, b, out=out)
        end.record()
        trial.check_spots(out.get(out=trial.out)[trial.spots])
        return float(cupy.cuda.get_elapsed_time(start, end))

    yield trial.repeat(run)


def time_numpy(trial: Trial) -> Iterator[Record]:
    yield trial.time_into(trial.out, lambda: numpy.matmul(trial.a, trial.b, out=trial.out))


def time_gemmd(trial: Trial, backend: str) -> Iterator[Record]:
    with daemon(backend) as address, library("gemm_client").Client(address) as client:
        client.info()
        yield trial.time_new(lambda: client.matmul(trial.a, trial.b))


def serve_torch(parent: Connection, parents_end: Connection) -> None:
    """Once asked, multiplies f32 matrices for unary calls, until the parent's end is closed."""
    parents_end.close()
    parent.recv()
    grpc, torch = library("grpc"), library("torch")
    warnings.filterwarnings("ignore", "The given buffer is not writable")  # It is only read.

    @cache
    def prepare(m: int, n: int, k: int) -> tuple[Array, Array]:
        return torch.empty((m + n) * k, device="cuda"), torch.empty(m, n, pin_memory=True)

    def multiply(request: bytes, _context: object) -> bytes:
        m, n, k, _ = EXTENTS.unpack_from(request)
        both, out = prepare(m, n, k)
        both.copy_(torch.frombuffer(request, dtype=torch.float32, offset=EXTENTS.size))
        out.copy_(both[: m * k].view(m, k) @ both[m * k :].view(k, n))
        return bytes(out.numpy().data)

    methods = {"Multiply": grpc.unary_unary_rpc_method_handler(multiply)}
    handler = grpc.method_handlers_generic_handler("Torch", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler], options=GRPC_OPTIONS)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    parent.send(port)
    parent.poll(None)


class TorchServer:
    """Make it before CUDA or gRPC starts: it forks, so that PyTorch is imported only once."""

    def __init__(self) -> None:
        library("torch")
        self.pipe, childs_end = multiprocessing.Pipe()
        fork = multiprocessing.get_context("fork")
        fork.Process(target=serve_torch, args=(childs_end, self.pipe), daemon=True).start()
        childs_end.close()

    def time(self, trial: Trial) -> Iterator[Record]:
        self.pipe.send("start")
        address = f"127.0.0.1:{self.pipe.recv()}"
        extents = EXTENTS.pack(*trial.out.shape, trial.a.shape[1], 0)
        with self.pipe, library("grpc").insecure_channel(address, GRPC_OPTIONS) as channel:
            call = channel.unary_unary("/Torch/Multiply")

            def run() -> float:
                answers = []
                elapsed = milliseconds(
                    lambda: answers.append(call(b"".join((extents, trial.a.data, trial.b.data))))
                )
                result = numpy.frombuffer(answers[0], "float32").reshape(trial.out.shape)
                trial.check_spots(result[trial.spots])
                return elapsed

            yield trial.repeat(run)


def main() -> bool:
    subjects: dict[str, Callable[[Trial], Iterator[Record]]] = {
        "torch": time_torch,
        "torch-new": partial(time_torch_new, runs=3),
        "torch-new-once": partial(time_torch_new, runs=1),
        "torch-pinned": time_torch_pinned,
        "torch-staged": time_torch_staged,
        "cupy": time_cupy,
        "cupy-resident": time_cupy_resident,
        "numpy": time_numpy,
        "python-gemmd": partial(time_gemmd, backend=sys.argv[1]),
        "torch-error": python_resident.error_of_torch,
        "python-error": python_resident.error_of_gemmd,
        "torch-scaled": python_resident.time_torch_scaled,
        "python-scaled": python_resident.time_gemmd_scaled,
    }
    # Each problem's operands are made once, for all of its subjects.
    work: dict[str, list[tuple[str, float]]] = {}
    for duration, names, *lines in map(json.loads, sys.argv[2:]):
        for line in lines:
            work.setdefault(line, []).extend((n, float(duration[:-1])) for n in names.split(","))
    if any(name == "torch-grpc" for wanted in work.values() for name, _ in wanted):
        subjects["torch-grpc"] = TorchServer().time

    all_right = True
    for line, wanted in work.items():
        problem = Problem.parse(line)
        trial = Trial(problem)
        for name, seconds in wanted:
            trial.seconds = seconds
            try:
                records = list(subjects[name](trial))
            except Exception as error:  # The other peers can still be measured.
                records = [{"error": f"{type(error).__name__}: {error}"}]
                all_right = False
            for record in records:
                print(json.dumps({"subject": name, "problem": problem.name} | record), flush=True)

    used = [sys.modules.get(name) for name in ("numpy", "torch", "cupy", "grpc")]
    print(json.dumps({"versions": {f"python-{m.__name__}": m.__version__ for m in used if m}}))
    return all_right


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
