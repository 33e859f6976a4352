"""What is to be measured: products, and who is to compute them."""

from dataclasses import astuple, dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Problem:
    """A line of shapes.csv."""

    name: str
    m: int
    n: int
    k: int
    batch: int = 1
    trans_a: int = 0
    trans_b: int = 0
    dtype: str = "f32"

    @staticmethod
    def parse(line: str) -> "Problem":
        name, *numbers, dtype = line.split(",")
        m, n, k, batch, trans_a, trans_b = map(int, numbers)
        return Problem(name, m, n, k, batch, trans_a, trans_b, dtype)

    def line(self) -> str:
        return ",".join(map(str, astuple(self)))

    def shrunk(self, factor: int) -> "Problem":
        """It keeps its name."""
        m, n, k, batch = (max(1, x // factor) for x in (self.m, self.n, self.k, self.batch))
        return replace(self, m=m, n=n, k=k, batch=batch)


@dataclass(frozen=True)
class Step:
    """Each subject on each problem. One with warm runs goes on until `seconds` have passed."""

    subjects: list[str]
    problems: list[Problem]
    seconds: float = 0.1
    backend: str | None = None  # gemmd's, if it is not that of the whole run.


def square(dtype: str, n: int) -> Problem:
    return Problem(f"{dtype} {n}", n, n, n, dtype=dtype)


def real_shapes() -> list[Problem]:
    lines = Path(__file__).with_name("shapes.csv").read_text().splitlines()
    return [Problem.parse(line) for line in lines[1:]]
