"""The exceptions that reach a user as a message, never as a traceback."""

from skill_evals.model.diagnostics import Problem


class SkillEvalError(Exception):
    """The base class of the exceptions that this package raises deliberately."""


class UsageError(SkillEvalError):
    """An option, an argument or the environment is invalid."""


class InputError(SkillEvalError):
    """An input file is missing or invalid. `problem` has its location and the suggested fix."""

    def __init__(self, rule: str, file: str, message: str, fix: str = "", line: int = 1) -> None:
        self.problem = Problem(rule, file, line, message, fix)
        super().__init__(str(self.problem))


class CheckError(SkillEvalError):
    """A check cannot reach a verdict, which makes its status ERROR. Raise it for missing or incomplete evidence."""


class InconclusiveError(CheckError):
    """The evidence was recorded, but it allows more than one verdict. The check's status is MANUAL."""
