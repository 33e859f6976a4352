"""Tests of compare.py that need no GPU."""

import json
import subprocess
import sys
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

import compare
from parts import I8, LARGE, PARTS
from problems import Problem
from programs import BIN
from rows import Record, Results


def timed(subject: str, ms: float, problems: list[Problem], transport: str = "") -> list[Record]:
    return [
        {"subject": subject, "problem": problem.name, "median_ms": ms, "transport": transport}
        for problem in problems
    ]


class RowTest(unittest.TestCase):
    row = PARTS["ordinary"].rows[0]
    peers = timed("torch", 50, LARGE) + timed("cupy", 60, LARGE) + timed("cupy", 40, LARGE)

    def judge(self, records: list[Record]) -> Record:
        return self.row.judge(Results(self.peers + records))

    def test_the_best_setting_of_the_best_peer_counts(self) -> None:
        for ms, met in ((19, True), (21, False)):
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
        self.assertGreaterEqual(min(r["runs"] for r in records if "bytes" not in r), 5)
        self.assertEqual({row["met"] for row in report["rows"]}, {None})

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
