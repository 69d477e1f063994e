"""What can go wrong, in the words users see."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace


class Error(Exception):
    """Anything tosa-lower reports as a message rather than a traceback."""


class UsageError(Error):
    """The call is wrong, whatever the model holds."""


class FileError(Error):
    """A file cannot be read or written. The message names it and the cause."""


@dataclass(frozen=True)
class Problem:
    """Why one part of a model is refused."""

    sources: tuple[str, ...]
    """The offending nodes, by the names they have in the user's model."""
    subject: str
    rule: str
    found: str = ""
    remedy: str = ""

    def __str__(self) -> str:
        return self.worded(listed(self.sources))

    def worded(self, names: str) -> str:
        where = f"{names} ({self.subject})" if names else self.subject
        found = f"; found {self.found}" if self.found else ""
        return f"{where}: {self.rule}{found}. {self.remedy}".rstrip()


class Refused(Error):
    """The model cannot be compiled. Holds every offender, not only the first."""

    def __init__(self, problems: Iterable[Problem], advice: str = "") -> None:
        self.problems = tuple(dict.fromkeys(problems))
        self.advice = advice
        super().__init__(self.problems, advice)

    def __str__(self) -> str:
        alike: dict[Problem, list[str]] = {}
        for problem in self.problems:
            alike.setdefault(replace(problem, sources=()), []).append(listed(problem.sources))
        lines = ("  " + each.worded(", ".join(names)) for each, names in alike.items())
        return "\n".join(["the model is refused:", *lines, self.advice]).rstrip()


@dataclass(frozen=True)
class Rule:
    """A limit with its wording. Module-level rules also make the operator pages."""

    subject: str
    text: str
    remedy: str = ""

    def require(self, holds: object, found: object = "") -> None:
        if not holds:
            raise self.broken(found)

    def broken(self, found: object = "") -> "Unsupported":
        return Unsupported(self, str(found))


class Unsupported(Error):
    """A broken rule, raised where the node's name is unknown. Its caller makes it a `Problem`."""

    def __init__(self, rule: Rule, found: str = "") -> None:
        super().__init__(rule, found)
        self.rule, self.found = rule, found

    def at(self, sources: Iterable[str], subject: str = "") -> Problem:
        rule = self.rule
        return Problem(tuple(sources), subject or rule.subject, rule.text, self.found, rule.remedy)

    def __str__(self) -> str:
        return str(self.at(()))


def listed(names: Sequence[str], shown: int = 8) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(f"'{name}'" for name in names[:shown]) + more


def require_option(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{name} is {value!r}; it can be {', '.join(choices)}")
