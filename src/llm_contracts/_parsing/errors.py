"""Parse errors, and the size limits of the parser."""

from dataclasses import dataclass

from .._types import Path

MAX_REPLY_LENGTH = 16_000_000
MAX_NESTING_DEPTH = 128
MAX_CANDIDATE_COUNT = 200


@dataclass(frozen=True)
class ParseProblem:
    message: str
    path: Path = ()


class ParseError(Exception):
    """The reply has no unambiguous valid parse. `answer` is the closest JSON candidate, if any."""

    def __init__(self, *problems: ParseProblem | str, answer: str | None = None) -> None:
        self.problems = [
            ParseProblem(problem) if isinstance(problem, str) else problem for problem in problems
        ]
        self.answer = answer
