"""The result of one diagnostic check."""

from typing import Any, NamedTuple

SIGNIFICANCE_LEVEL = 0.005  # per test, so that a report of 12 tests seldom warns by chance
RESIDUAL_SEED = 8_675_309  # for randomised residuals; unlikely to be a user's simulation seed


class Check(NamedTuple):
    """One row of a diagnostic report."""

    name: str
    statistic: float
    warns: bool
    advice: str  # what the statistic is and, if it warns, what to do

    @classmethod
    def create(cls, name: str, statistic: float, warns: Any, finding: str, remedy: str) -> Check:
        """Create a check whose advice is `finding`, followed by `remedy` if it warns."""
        return cls(name, float(statistic), bool(warns), f"{finding} {remedy}" if warns else finding)

    @property
    def verdict(self) -> str:
        return "warn" if self.warns else "ok"
