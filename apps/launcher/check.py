"""One line of `sandgate doctor`'s report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    """The outcome of one check. One that passed but has a fix is shown as a note."""

    name: str
    passed: bool
    finding: str
    fix: str = ""

    def __str__(self) -> str:
        lines = [f"{self._mark:<5} {self.name}: {self.finding}"]
        if self.fix:
            lines += [f"      {line}" for line in f"Fix: {self.fix}".splitlines()]
        return "\n".join(lines)

    @property
    def _mark(self) -> str:
        if not self.passed:
            return "FAIL"
        return "note" if self.fix else "ok"
