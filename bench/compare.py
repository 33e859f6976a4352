#!/usr/bin/env python3
"""Measures gemmd and its peers in one run, checks every result, and prints the ratios.

It runs the programs in GEMM_BIN, or else in build/bin. It exits with 1 if a measurement fails, or
if a run on the GPU at full size misses a target.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from parts import PARTS
from problems import Step
from programs import BIN, HERE, LIB, PYTHON
from rows import Record, Results

IN_PYTHON = ("torch", "cupy", "numpy", "python")  # How the subjects of python_peers.py begin.
CORETYPE = "OPENBLAS_CORETYPE"
KERNELS = {"avx512vl": "SkylakeX", "avx2": "Haswell"}  # The best first.
TUNING = ("GEMMD_", "OPENBLAS_", "OMP_", "CUPY_", "NVIDIA_TF32")
WITHOUT_GPU = ("gemmd", "openblas", "bare-tcp", "grpc-echo", "python-gemmd", "preloaded-gemmd")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def cpu_features() -> list[str]:
    words = Path("/proc/cpuinfo").read_text().split()
    return [feature for feature in KERNELS if feature in words]


def choose_openblas_kernels() -> None:
    """OpenBLAS takes a processor that is newer than itself for a Prescott, and is then several
    times slower. That would hide gemmd's overhead, so both are told better."""
    if "Prescott" in output_of(BIN / "measure", "cpu"):
        for feature in cpu_features():
            os.environ.setdefault(CORETYPE, KERNELS[feature])


def describe_host(backend: str) -> Record:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in cpuinfo if line.startswith("model name"))
    hardware = {
        "cpu": next(models, platform.machine()),
        "cpu_features": cpu_features(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }
    versions = {
        "gemmd": output_of(BIN / "gemmd", "--version").split()[-1],
        "linux": platform.release(),
        "python": platform.python_version(),
        **json.loads(output_of(BIN / "measure", backend)),
    }
    if backend == "cuda":
        query = "--query-gpu=name,driver_version,pcie.link.gen.max,pcie.link.width.max"
        answer = output_of("nvidia-smi", "--id=0", query, "--format=csv,noheader")
        hardware["gpu"], versions["driver"], generation, width = answer.split(", ")
        hardware["link"] = f"PCIe {generation} x{width}"
    return {"hardware": hardware, "versions": versions}


def plan(names: list[str], backend: str, shrink: int) -> list[tuple[str, Step]]:
    """The steps of these parts, less what an earlier one measures and what needs a missing GPU."""
    steps = []
    planned: set[tuple[str, str]] = set()
    for name in names:
        for step in PARTS[name].steps:
            subjects = [s for s in step.subjects if backend == "cuda" or s.startswith(WITHOUT_GPU)]
            groups: dict[tuple[str, ...], Step] = {}
            for problem in step.problems:
                new = [s for s in subjects if (s, problem.name) not in planned]
                planned.update((s, problem.name) for s in new)
                for in_python in (False, True):
                    if some := [s for s in new if s.startswith(IN_PYTHON) == in_python]:
                        empty = Step(some, [], step.seconds / shrink, step.backend or backend)
                        groups.setdefault(tuple(some), empty).problems.append(
                            problem.shrunk(shrink)
                        )
            steps += [(name, group) for group in groups.values()]
    return steps


def words_of(step: Step) -> list[str]:
    lines = [problem.line() for problem in step.problems]
    return [f"{step.seconds:f}s", ",".join(step.subjects), *lines]


def measurement_line(record: Record) -> str:
    if "error" in record:
        figures = f"FAILED: {record['error']}"
    elif "largest_error" in record:
        figures = f"error {record['largest_error']:.2f} x 2^-24"
    elif "bytes" in record:
        figures = ", ".join(
            f"{key} {size / 2**20:.0f} MiB" for key, size in record["bytes"].items()
        )
    else:
        figures = f"{record['median_ms']:9.3f} ms, first {record['first_ms']:9.3f}"
    details = record.get("transport", record.get("setting", ""))
    return f"{record['problem'][-32:]:32} {record['subject']:20} {figures}  {details}".rstrip()


def collect(
    label: str, command: list[str], report: Record, env: dict[str, str] | None = None
) -> None:
    """Adds what the command measures to the report, even if it then fails."""
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        for line in process.stdout or ():
            record = json.loads(line)
            if "versions" in record:
                report["versions"] |= record["versions"]
            else:
                report["measurements"].append(record)
                print(measurement_line(record), file=sys.stderr, flush=True)
    if process.returncode != 0:
        report["failures"].append(f"{label} ended with status {process.returncode}")
    seconds = time.monotonic() - start
    report["seconds"][label] = report["seconds"].get(label, 0) + seconds
    print(f"-- {label}: {seconds:.1f} s", file=sys.stderr, flush=True)


def run_measure(label: str, step: Step, report: Record) -> None:
    with tempfile.TemporaryDirectory() as folder:
        env = dict(os.environ)
        if step.subjects[0].startswith("kernels-"):
            library = LIB / "libkernel_clock.so"
            env |= {"CUDA_INJECTION64_PATH": str(library), "GEMM_KERNEL_CLOCK": folder}
        program = [str(BIN / "measure")]
        if step.subjects[0].startswith("preloaded-"):
            program = [sys.executable, str(HERE / "preloaded.py")]
        collect(label, [*program, str(step.backend), *words_of(step)], report, env)


def table(rows: list[Record]) -> str:
    lines = [["work", "against", "ratio", "must", "aim", "met", ""]]
    for row in rows:
        sign = "<=" if row["bound"] == "at most" else ">="
        lines.append(
            [
                row["work"],
                row["against"],
                "-" if row["ratio"] is None else f"{row['ratio']:.2f} {row['unit']}".rstrip(),
                *("" if row[key] is None else f"{sign} {row[key]:g}" for key in ("must", "aim")),
                {True: "yes", False: "NO", None: ""}[row["met"]],
                row.get("note", ""),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(PARTS)}")
    parser.add_argument("--out", type=Path, metavar="FILE.json", help="where to write it all")
    parser.add_argument(
        "--backend", choices=["cuda", "cpu"], default="cuda", help="cpu leaves out most peers"
    )
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide each extent")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"{unknown[0]} is not one of: {' '.join(PARTS)}")
    if arguments.shrink < 1:
        parser.error("--shrink must be at least 1")
    return arguments


def main() -> bool:
    arguments = parse_arguments()
    names = list(dict.fromkeys(arguments.parts or PARTS))
    choose_openblas_kernels()
    report: Record = {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "backend": arguments.backend,
        "shrink": arguments.shrink,
        **describe_host(arguments.backend),
        "environment": {k: v for k, v in os.environ.items() if k.startswith(TUNING)},
        "seconds": {},
        "failures": [],
        "rows": [],
        "measurements": [],
    }

    def save() -> None:
        if arguments.out:
            arguments.out.write_text(json.dumps(report, indent=1) + "\n")

    # The peers in Python share one process, since importing them takes many seconds.
    python_steps = []
    for name, step in plan(names, arguments.backend, arguments.shrink):
        if step.subjects[0].startswith(IN_PYTHON):
            python_steps.append(json.dumps(words_of(step)))
        else:
            save()
            run_measure(name, step, report)
    if python_steps:
        os.environ.pop(CORETYPE, None)  # NumPy has a later OpenBLAS of its own.
        save()
        paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(PYTHON)]))
        command = [sys.executable, str(HERE / "python_peers.py"), arguments.backend, *python_steps]
        collect("in Python", command, report, os.environ | {"PYTHONPATH": paths})

    results = Results(report["measurements"])
    rows = [{"part": name} | row.judge(results) for name in names for row in PARTS[name].rows]
    if arguments.backend != "cuda" or arguments.shrink != 1:
        rows = [row | {"met": None} for row in rows]
    report["rows"] = rows
    save()
    print("A ratio with <= is gemmd's cost over the peer's; one with >= is its speed over theirs.")
    print(table(rows))
    for failure in report["failures"]:
        print(f"compare.py: {failure}", file=sys.stderr)
    return not report["failures"] and all(row["met"] is not False for row in rows)


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare.py: {error}")
