"""What the simulator reports about a stream."""

from collections.abc import Iterable

from tosa_lower.base.frozen import frozen
from tosa_lower.errors import Rule
from tosa_lower.ethosu.hw.registers import StreamError

_SHOWN = 10


class Precaution(Rule):
    """Arm's own streams keep it, but a stream that does not still has one plain meaning.

    A command's precautions are checked after its other rules, so that they hide none of those.
    """


@frozen()
class Finding:
    where: str
    """A command, such as "CONV #3 at word 120", or an input or output."""
    rule: Rule
    found: str = ""
    kernel: int | None = None
    """The command's index among its stream's kernel operations, if it is one."""

    @property
    def is_fatal(self) -> bool:
        return not isinstance(self.rule, Precaution)

    def __str__(self) -> str:
        found = f"; found {self.found}" if self.found else ""
        return f"{self.where}: {self.rule.subject}: {self.rule.text}{found}"


class DoubtfulStream(UserWarning):
    """The stream breaks only precautions, and is run as it reads."""


class IllegalStream(StreamError):
    """The stream would fault on the NPU, or relies on behaviour that is not established."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        lines = [f"  {finding}" for finding in self.findings[:_SHOWN]]
        if len(self.findings) > _SHOWN:
            lines.append("  and more")
        return "\n".join(["the command stream is illegal:", *lines])
