"""What a benchmark reports."""

import statistics
from dataclasses import dataclass


def p95(times):
    return statistics.quantiles(times, n=20, method="inclusive")[-1]


@dataclass
class Comparison:
    """Times are in milliseconds, and were taken in turns."""

    work: str
    beside: str
    ours: list[float]
    theirs: list[float]
    target: float
    by_p95: bool = False

    @property
    def ratio(self):
        figure = p95 if self.by_p95 else statistics.median
        return figure(self.ours) / figure(self.theirs)

    @property
    def is_met(self):
        return self.ratio <= self.target

    def __str__(self):
        sides = [
            f"  {name:<52} median {statistics.median(times):8.1f} ms   p95 {p95(times):8.1f} ms   n={len(times)}"
            for name, times in (("Sandgate", self.ours), (self.beside, self.theirs))
        ]
        ratio = f"  Ratio of the {'p95s' if self.by_p95 else 'medians'}: {self.ratio:.2f}, target {self.target:g}"
        return "\n".join([self.work, *sides, ratio + "  MISSED" * (not self.is_met)])


@dataclass
class Amount:
    what: str
    value: float
    unit: str
    target: float | None = None

    @property
    def is_met(self):
        return self.target is None or self.value <= self.target

    def __str__(self):
        target = "" if self.target is None else f", target {self.target:g}"
        return f"{self.what}: {self.value:.1f} {self.unit}{target}" + "  MISSED" * (not self.is_met)
