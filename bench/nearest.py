#!/usr/bin/env python3
"""Times nearest against PyTorch on the GPU, or against faiss-cpu's flat index on the CPU.

gemmd's times are whole calls from this process, with the queries in host memory and the corpus
stored. PyTorch has the corpus on the GPU, and goes from host queries to host results. Each figure
is a median. It exits with 1 if the two find other scores, or if a ratio is below its target.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy
from numpy.typing import NDArray

from programs import PYTHON, daemon, library

sys.path.insert(0, str(PYTHON))
import gemm_client

Array = NDArray[Any]
ROWS, DEPTH = 1_000_000, 768
CALLERS, CALLER_SECONDS = 64, 2.0


def median_time(call: Callable[[], object]) -> float:
    call()
    times: list[float] = []
    while len(times) < 5 or (sum(times) < 0.3 and len(times) < 300):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Table:
    def __init__(self) -> None:
        self.failed = False
        print(f"{'work':44} {'gemmd, ms':>10} {'peer, ms':>10} {'ratio':>6} {'target':>6}")

    def add(self, work: str, ours: float, theirs: float, target: float | None) -> None:
        missed = target is not None and theirs / ours < target
        self.failed |= missed
        figures = f"{ours * 1e3:10.3f} {theirs * 1e3:10.3f} {theirs / ours:6.2f} {target or '':>6}"
        print(f"{work:44} {figures}{' MISSED' * missed}", flush=True)

    def compare(
        self, work: str, ours: Callable[[], Any], theirs: Callable[[], Any], target: float | None
    ) -> None:
        """Each gives scores and indices. The peer's scores may have f16's rounding."""
        found, expected = ours()[0], numpy.asarray(theirs()[0], "float32")
        if not numpy.allclose(found, expected, rtol=2e-3, atol=2e-3 * abs(expected).max()):
            print(f"{work}: the scores differ")
            self.failed = True
        self.add(work, median_time(ours), median_time(theirs), target)


def torch_top(queries: Array, corpus: Any, k: int) -> tuple[Any, Any]:
    scores, indices = (library("torch").from_numpy(queries).cuda() @ corpus.T).topk(k)
    return scores.cpu(), indices.cpu()


def call_repeatedly(address: str, seed: int, together: Any, counts: Any) -> None:
    client = gemm_client.Client(address)
    corpus = client.matrix("corpus")
    query = numpy.random.default_rng(seed).standard_normal((1, DEPTH)).astype("float16")
    client.nearest(query, corpus, 10)
    together.wait()
    count, end = 0, time.perf_counter() + CALLER_SECONDS
    while time.perf_counter() < end:
        client.nearest(query, corpus, 10)
        count += 1
    counts.put(count)


def time_for_a_query_of_many_callers(address: str) -> float:
    context = multiprocessing.get_context("spawn")
    together, counts = context.Barrier(CALLERS), context.Queue()
    callers = [
        context.Process(target=call_repeatedly, args=(address, seed, together, counts), daemon=True)
        for seed in range(CALLERS)
    ]
    for caller in callers:
        caller.start()
    return CALLER_SECONDS / sum(int(counts.get(timeout=120)) for _ in callers)


def search_embeddings(table: Table, address: str, with_callers: bool) -> None:
    torch, client = library("torch"), gemm_client.Client(address)
    on_gpu = torch.randn(ROWS, DEPTH, dtype=torch.float16, device="cuda")
    stored = client.put(on_gpu.cpu().numpy(), name="corpus")
    queries = torch.randn(4096, DEPTH).half().numpy()

    def compare(work: str, count: int, k: int, target: float | None) -> None:
        ours = partial(client.nearest, queries[:count], stored, k)
        theirs = partial(torch_top, queries[:count], on_gpu, k)
        table.compare(f"{work}top {k} for {count}", ours, theirs, target)

    for k, target in ((10, 2), (100, 1.2), (1000, 1.2)):
        for count in (1024, 4096):
            compare("", count, k, target)
    compare("", 1, 10, 0.7)
    compare("", 64, 10, None)
    if with_callers:
        alone = median_time(partial(torch_top, queries[:1], on_gpu, 10))
        table.add(
            f"{CALLERS} callers, each query", time_for_a_query_of_many_callers(address), alone, 10
        )

    # Every query finds each row better than those before it.
    queries = abs(queries)
    rising = torch.linspace(0.1, 1, ROWS, device="cuda")[:, None]
    row = on_gpu[:1].abs()
    for work, times in (("sorted rows, ", rising), ("equal rows, ", torch.ones_like(rising))):
        on_gpu = (times * row).half()
        stored = client.put(on_gpu.cpu().numpy(), name="corpus")
        for count, k in ((1024, 10), (1024, 1000), (1, 10)):
            compare(work, count, k, None)
    client.delete("corpus")


def assign_to_centres(table: Table, address: str) -> None:
    torch, client = library("torch"), gemm_client.Client(address)
    for work, shift, target in (("", 0, 1.3), (", mean 1000 sigma", 1000, None)):
        on_gpu = torch.randn(ROWS, 128, device="cuda") + shift
        stored, centres = client.put(on_gpu.cpu().numpy()), on_gpu[:4096].cpu().numpy()

        def theirs(points: Any = on_gpu, centres: Array = centres) -> Any:
            own = torch.from_numpy(centres).cuda()
            return torch.addmm((own * own).sum(1) / -2, points, own.T).argmax(1).cpu().numpy()

        ours = partial(client.nearest, stored, centres, 1, "l2")
        agreeing = (ours().indices[:, 0] == theirs()).mean()
        table.failed |= target is not None and agreeing < 0.999
        work = f"4096 centres{work} ({agreeing:.1%} agree)"
        table.add(work, median_time(ours), median_time(theirs), target)


def search_on_cpu(table: Table, address: str) -> None:
    faiss, client = library("faiss"), gemm_client.Client(address)
    random = numpy.random.default_rng(0)
    rows, queries = (random.standard_normal((n, 128), "float32") for n in (200_000, 1000))
    rising = numpy.linspace(0.1, 1, len(rows), dtype="float32")[:, None] * abs(rows[:1])
    for work, metric, corpus, asked, target in (
        ("dot", "dot", rows, queries, 0.8),
        ("l2", "l2", rows, queries, 0.8),
        ("sorted rows, dot", "dot", rising, abs(queries), None),
        ("equal rows, l2", "l2", rows[[0] * len(rows)], rows[0] + queries / 4, None),
    ):
        index = (faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(128)
        index.add(corpus)
        ours = partial(
            client.nearest, asked, client.put(corpus), 10, "l2" if metric == "l2" else "dot"
        )
        table.compare(f"{work}, top 10 for 1000", ours, partial(index.search, asked, 10), target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--no-callers", action="store_true", help="leave out the 64 processes")
    arguments = parser.parse_args()
    table = Table()
    with daemon(arguments.backend) as address:
        if arguments.backend == "cpu":
            search_on_cpu(table, address)
        else:
            search_embeddings(table, address, not arguments.no_callers)
            assign_to_centres(table, address)
    sys.exit(int(table.failed))


if __name__ == "__main__":
    main()
