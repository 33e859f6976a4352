"""Tests of compare.py that need no GPU."""

import json
import subprocess
import sys
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

import compare
from parts import I8, LARGE, PARTS, TEN_SIZES
from problems import Problem
from programs import BIN
from rows import Record, Results


def timed(subject: str, ms: float, problems: list[Problem], transport: str = "") -> list[Record]:
    return [
        {"subject": subject, "problem": problem.name, "median_ms": ms, "transport": transport}
        for problem in problems
    ]


class RowTest(unittest.TestCase):
    row = PARTS["ordinary"].rows[1]
    peers = timed("torch", 50, LARGE) + timed("cupy", 60, LARGE) + timed("cupy", 40, LARGE)

    def judge(self, records: list[Record]) -> Record:
        return self.row.judge(Results(self.peers + records))

    def test_the_best_setting_of_the_best_peer_counts(self) -> None:
        for ms, met in ((12, True), (13, False)):
            verdict = self.judge(timed("gemmd", ms, LARGE, "shared-memory"))
            self.assertAlmostEqual(verdict["ratio"], 40 / ms)
            self.assertIs(verdict["met"], met)

    def test_another_transport_misses(self) -> None:
        verdict = self.judge(timed("gemmd", 1, LARGE, "stream"))
        self.assertIs(verdict["met"], False)
        self.assertEqual(verdict["note"], "by stream, not shared-memory")

    def test_one_wrong_or_missing_result_misses(self) -> None:
        rest = timed("gemmd", 1, LARGE[1:], "shared-memory")
        wrong = {"subject": "gemmd", "problem": LARGE[0].name, "error": "the result is wrong"}
        for records, cause in ((rest, "not measured"), ([*rest, wrong], "the result is wrong")):
            verdict = self.judge(records)
            self.assertIs(verdict["met"], False)
            self.assertIn(cause, verdict["note"])

    def test_the_floor_is_the_longer_time_and_an_upper_bound(self) -> None:
        floor = timed("cublas", 10, LARGE) + timed("cuda-upload", 5, LARGE)
        for ms, met in ((15, True), (17, False)):
            results = Results(floor + timed("gemmd-allocated", ms, LARGE, "shared-memory"))
            self.assertIs(PARTS["allocated"].rows[0].judge(results)["met"], met)

    def test_a_layout_where_cublas_is_fast_is_left_out(self) -> None:
        cublas = timed("kernels-cublas", 1, I8[:1]) + timed("kernels-cublas", 8, I8[1:])
        verdict = PARTS["awkward"].rows[1].judge(Results(cublas + timed("kernels-gemmd", 1, I8)))
        self.assertEqual(verdict["ratio"], 8)

    def test_a_first_call_is_judged_on_a_daemon_that_has_not_seen_the_size(self) -> None:
        records = timed("torch-new", 100, LARGE) + timed("gemmd-first", 50, LARGE, "shared-memory")
        records += timed("gemmd-first-seen", 10, LARGE, "shared-memory")
        verdicts = [row.judge(Results(records)) for row in PARTS["first"].rows]
        self.assertEqual(
            [(round(v["ratio"]), v["met"]) for v in verdicts], [(2, False), (10, None)]
        )

    def test_new_sizes_are_judged_by_their_total_time(self) -> None:
        records = timed("torch-new-once", 100, TEN_SIZES)
        records += timed("gemmd-once", 10, TEN_SIZES[:-1], "shared-memory")
        records += timed("gemmd-once", 410, TEN_SIZES[-1:], "shared-memory")
        verdict = PARTS["sizes"].rows[0].judge(Results(records))
        self.assertAlmostEqual(verdict["ratio"], 1000 / 500)
        self.assertIs(verdict["met"], False)

    def test_an_only_call_meets_the_best_first_call_of_nvblas(self) -> None:
        row = PARTS["blas"].rows[0]
        records = timed("preloaded-gemmd-once", 200, list(row.problems))
        for first, warm in ((900, 100), (500, 300)):
            (record,) = timed("preloaded-nvblas", warm, list(row.problems))
            records.append(record | {"first_ms": first})
        self.assertEqual(row.judge(Results(records))["ratio"], 2.5)

    def test_memory_is_the_worst_excess_over_idle_and_the_result(self) -> None:
        for worst, met in ((256, True), (257, False)):
            records = timed("gemmd-memory", 0, LARGE, "shared-memory")
            for record, excess in zip(records, (0, worst, 10, 20), strict=True):
                mebibytes = {"idle": 1000, "result": 512, "peak": 1512 + excess}
                record["bytes"] = {key: size * 2**20 for key, size in mebibytes.items()}
            verdict = PARTS["memory"].rows[0].judge(Results(records))
            self.assertEqual((verdict["ratio"], verdict["met"]), (worst, met))


class RunTest(unittest.TestCase):
    def test_all_that_needs_no_gpu_is_measured_once(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "report.json")
            flags = ["--backend", "cpu", "--shrink", "32", "--out", str(out)]
            subprocess.run([sys.executable, compare.__file__, *flags], check=True)
            report = json.loads(out.read_text())
        expected = {
            (subject, problem.name)
            for part in PARTS.values()
            for step in part.steps
            for problem in step.problems
            for subject in step.subjects
            if subject.startswith(compare.WITHOUT_GPU)
        }
        records = report["measurements"]
        self.assertCountEqual([(r["subject"], r["problem"]) for r in records], expected)
        cold = {"gemmd-once": 1, "gemmd-first": 3, "gemmd-first-seen": 3, "preloaded-gemmd-once": 3}
        for record in records:
            if record["subject"] in cold:
                self.assertEqual(record["runs"], cold[record["subject"]])
            elif "bytes" not in record:
                self.assertGreaterEqual(record["runs"], 5)
        self.assertEqual({row["met"] for row in report["rows"]}, {None})

    def test_a_first_call_that_fails_prints_no_time(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            words = ["first-call", f"unix:{folder}/socket", Problem("small", 8, 8, 8).line()]
            ended = subprocess.run([BIN / "measure", *words], capture_output=True, text=True)
        self.assertEqual((ended.returncode, ended.stdout), (1, ""))

    def test_a_failure_loses_no_other_measurement(self) -> None:
        good = Problem("good", 8, 8, 8)
        bad = replace(good, name="bad", dtype="i8")
        report: Record = {"measurements": [], "failures": [], "seconds": {}}
        command = [str(BIN / "measure"), "cpu", "0s", "openblas", bad.line(), good.line()]
        compare.collect("blas", command, report)
        self.assertEqual(["error" in record for record in report["measurements"]], [True, False])
        self.assertEqual(report["failures"], ["blas ended with status 1"])


if __name__ == "__main__":
    unittest.main()
