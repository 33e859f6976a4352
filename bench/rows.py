"""From measurements to ratios, and from ratios to verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean, median
from typing import Any

from problems import Problem

Record = dict[str, Any]


def timing(first: float, warm: Sequence[float]) -> Record:
    return {
        "median_ms": median(warm),
        "first_ms": first,
        "least_ms": min(warm),
        "most_ms": max(warm),
        "runs": len(warm),
    }


class NotMeasuredError(Exception):
    pass


@dataclass(frozen=True)
class Results:
    records: list[Record]

    def find(self, subject: str, problem: Problem) -> list[Record]:
        """One record for each setting that was tried."""
        found = [r for r in self.records if (r["subject"], r["problem"]) == (subject, problem.name)]
        errors = [record["error"] for record in found if "error" in record]
        if errors or not found:
            cause = errors[0] if errors else "not measured"
            raise NotMeasuredError(f"{subject}, {problem.name}: {cause}")
        return found

    def ms(self, subject: str, problem: Problem) -> float:
        """The median time, at the best setting."""
        return float(min(record["median_ms"] for record in self.find(subject, problem)))

    def first_ms(self, subject: str, problem: Problem) -> float:
        """The time of the first call, at the setting that is best for it."""
        return float(min(record["first_ms"] for record in self.find(subject, problem)))


@dataclass(frozen=True)
class Row:
    """A line of the table. With no `must`, it is there for information."""

    work: str
    against: str
    subject: str
    problems: Sequence[Problem]
    # Of the results, the subject and one problem. None leaves that problem out.
    ratio: Callable[[Results, str, Problem], float | None]
    must: float | None = None
    aim: float | None = None
    at_most: bool = False
    combine: Callable[[list[float]], float] = geometric_mean
    in_total: bool = False  # In place of `combine`: the speed over all problems, one after another.
    unit: str = ""  # If the figure is an amount, and no ratio.
    transport: str | None = None  # The only one that counts.

    def judge(self, results: Results) -> Record:
        record: Record = {
            "work": self.work,
            "against": self.against,
            "bound": "at most" if self.at_most else "at least",
            "unit": self.unit,
            "must": self.must,
            "aim": self.aim,
            "ratio": None,
            "met": None if self.must is None else False,
        }
        try:
            every = {p.name: self.ratio(results, self.subject, p) for p in self.problems}
        except NotMeasuredError as error:
            return record | {"note": str(error)}
        ratios = {name: ratio for name, ratio in every.items() if ratio is not None}
        if not ratios:
            return record | {"met": None, "note": "it applies to none of the problems"}
        if self.in_total:
            times = [results.ms(self.subject, p) for p in self.problems if p.name in ratios]
            ratio = fmean(ratios.values(), weights=times)
        else:
            ratio = self.combine(list(ratios.values()))
        record |= {"ratio": ratio, "ratios": ratios}
        if self.transport:
            used = {results.find(self.subject, p)[0]["transport"] for p in self.problems}
            if used != {self.transport}:
                return record | {"note": f"by {' and '.join(sorted(used))}, not {self.transport}"}
        if self.must is not None:
            record["met"] = ratio <= self.must if self.at_most else ratio >= self.must
        return record


def speed_over(*peers: str) -> Callable[[Results, str, Problem], float]:
    """How many times as fast the subject is as the fastest of the peers."""
    return lambda r, subject, p: min(r.ms(peer, p) for peer in peers) / r.ms(subject, p)


def time_over(peer: str) -> Callable[[Results, str, Problem], float]:
    """How many times as long the subject takes as the peer."""
    return lambda r, subject, p: r.ms(subject, p) / r.ms(peer, p)
