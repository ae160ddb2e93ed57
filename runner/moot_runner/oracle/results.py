"""How a solution's run can end."""

from typing import NamedTuple

PASS, FAIL, TIMEOUT, FLAKY, UNCLEAR, BROKEN = "pass", "fail", "timeout", "flaky", "unclear", "broken"
UNSUPPORTED = "unsupported"  # The sandbox lacks the solution's language, compiler or header.
COMPILE_ERROR = "CompileError"
_LASTING = ("SyntaxError", "IndentationError", "TabError", "ModuleNotFoundError", "ImportError", COMPILE_ERROR)


class Result(NamedTuple):
    verdict: str
    why: str = ""

    @property
    def worth_repeating(self) -> bool:
        """Code that does not compile or import will not the next time, and a timeout is dear."""
        return self.verdict == PASS or (self.verdict == FAIL and not self.why.startswith(_LASTING))


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:200]
