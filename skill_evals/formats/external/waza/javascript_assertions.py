"""Conversion of the common JavaScript assertions of waza's `code` grader to equivalent Python expressions."""

import re

from skill_evals.formats.external.regex_dialects import translate_javascript_regex
from skill_evals.formats.external.translation import UntranslatableGraderError

# A string literal has only escape sequences that mean the same in both languages. A comparison cannot follow `!`,
# which binds tighter than Python's `not`.
_TOKEN_PATTERN = re.compile(
    r"""
    output(?P<lowercase>\.toLowerCase\(\))?\.includes\(\s*
        (?P<substring>'(?:[^'\\\n]|\\[nrt\\'"])*'|"(?:[^"\\\n]|\\[nrt\\'"])*")\s*\)
    | /(?P<pattern>(?:[^/\\\n\[]|\\.|\[(?:[^\]\\\n]|\\.)*\])+)/(?P<flags>[gimsu]*)\.test\(\s*output\s*\)
    | (?P<collection>output|tool_calls)\.length\s*(?P<comparison>[<>]=?|==)=?\s*(?P<length>\d+)
    | (?P<operator>&&|\|\||!(?!\s*\w+\.length)|[()\s])
    """,
    re.VERBOSE,
)
_PYTHON_OPERATORS = frozendict({"&&": "and", "||": "or", "!": "not"})


def convert_javascript_assertion(expression: str) -> str:
    """Return the Python equivalent of the JavaScript `expression`, or raise UntranslatableGraderError."""
    source = expression.strip().removesuffix(";")
    python_tokens = []
    offset = 0
    while offset < len(source):
        token = _TOKEN_PATTERN.match(source, offset)
        if token is None:
            raise UntranslatableGraderError
        python_tokens.append(_convert_token(token))
        offset = token.end()
    return " ".join(python_tokens)


def _convert_token(token: re.Match[str]) -> str:
    if token["substring"]:
        subject = "output.lower()" if token["lowercase"] else "output"
        return f"({token['substring']} in {subject})"
    if token["pattern"]:
        pattern = translate_javascript_regex(token["pattern"], token["flags"])
        return f"re.search({pattern!r}, output)"
    if token["collection"]:
        return f"(len({token['collection']}) {token['comparison']} {token['length']})"
    return _PYTHON_OPERATORS.get(token["operator"], token["operator"].strip())
