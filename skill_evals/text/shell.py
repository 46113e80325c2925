"""The commands that a shell script would run, as far as its text shows."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator
from itertools import dropwhile

lazy from skill_evals.text.programs import is_shell, is_wrapper

_SEPARATORS = ";&|()`\n"
_REDIRECTIONS = "<>"
# A token that can precede the program: an assignment, a file descriptor or a keyword.
_COMMAND_PREFIX = re.compile(r"\w+=.*|\d+|[!{$]|if|then|elif|else|while|until|do", re.S)
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-? ?['\"]?(\w+)")
_MAX_NESTING_DEPTH = 3


def iter_shell_commands(script: str, program_names: Collection[str]) -> Iterator[tuple[str, ...]]:
    """Yield the argv of each command in `script`, with the base name of its program.

    In the arguments of a wrapper such as `sudo`, only shells and `program_names` are recognized as programs.
    """
    return map(_strip_program_directory, _iter_commands(script, program_names))


def iter_written_commands(script: str, program_names: Collection[str]) -> Iterator[tuple[str, ...]]:
    """Yield what `iter_shell_commands` does for `script` and `program_names`, with each program as written."""
    return _iter_commands(script, program_names)


def has_redirected_stdin(script: str, program: str) -> bool:
    """Return whether a command in `script` that names `program` reads from a pipe, a file or a here-document."""
    is_redirected = False
    names_program = False
    for token in _tokenize_script(script):
        if _is_redirection(token):
            is_redirected |= token.startswith("<")
        elif _is_operator(token):
            is_redirected = "|" in token and "||" not in token
            names_program = False
        else:
            names_program |= posixpath.basename(token) == program
        if is_redirected and names_program:
            return True
    return False


def _strip_program_directory(argv: tuple[str, ...]) -> tuple[str, ...]:
    return (posixpath.basename(argv[0]), *argv[1:])


def _iter_commands(script: str, program_names: Collection[str], depth: int = 0) -> Iterator[tuple[str, ...]]:
    """Yield the argv of each command in `script` as written, including wrapped commands and nested scripts."""
    for tokens in _split_simple_commands(_remove_here_documents(script)):
        argv = tuple(dropwhile(_COMMAND_PREFIX.fullmatch, tokens))
        if argv and is_wrapper(argv[0]):
            yield argv
            argv = _find_wrapped_command(argv, program_names)
        if not argv:
            continue
        yield argv
        if depth >= _MAX_NESTING_DEPTH:
            continue
        has_script_arguments = _evaluates_text(argv[0])
        for argument in argv[1:]:
            if has_script_arguments or "$(" in argument or "`" in argument:
                yield from _iter_commands(argument, program_names, depth + 1)


def _evaluates_text(program: str) -> bool:
    return program == "eval" or is_shell(program)


def _find_wrapped_command(wrapper_argv: tuple[str, ...], program_names: Collection[str]) -> tuple[str, ...]:
    """Return the arguments in `wrapper_argv` from the first shell or member of `program_names`, or an empty tuple."""
    for index in range(1, len(wrapper_argv)):
        name = posixpath.basename(wrapper_argv[index])
        if name in program_names or _evaluates_text(name):
            return wrapper_argv[index:]
    return ()


def _remove_here_documents(script: str) -> str:
    """Remove the here-documents from `script`, except those that a shell reads. If one is unterminated, remove none."""
    command_lines = []
    delimiter = None
    for line in script.split("\n"):
        if delimiter is not None:
            if line.strip() == delimiter:
                delimiter = None
            continue
        command_lines.append(line)
        match = _HERE_DOCUMENT.search(line)
        if match and not any(map(_evaluates_text, re.findall(r"\w+", line))):
            delimiter = match[1]
    if delimiter is not None:
        return script
    return "\n".join(command_lines)


def _split_simple_commands(script: str) -> Iterator[list[str]]:
    """Yield the tokens of each simple command in `script`, without its redirections."""
    command_tokens: list[str] = []
    tokens = iter(_tokenize_script(script))
    for token in tokens:
        if _is_redirection(token):
            next(tokens, None)  # Skip the target of the redirection.
        elif _is_operator(token):
            yield command_tokens
            command_tokens = []
        else:
            command_tokens.append(token)
    yield command_tokens


def _tokenize_script(script: str) -> list[str]:
    joined_lines = script.replace("\\\n", " ")
    lexer = shlex.shlex(joined_lines, posix=True, punctuation_chars=_SEPARATORS + _REDIRECTIONS)
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:  # A quote is not closed, as with an apostrophe in a here-document.
        return re.findall(rf"[{_SEPARATORS}]|[^\s{_SEPARATORS}]+", script)


def _is_redirection(token: str) -> bool:
    """Return whether `token` is an operator such as `>`, `<<` or `>&`, and not `&` or `&&`."""
    return not token.strip(_REDIRECTIONS + "&") and bool(token.strip("&"))


def _is_operator(token: str) -> bool:
    return bool(token) and not token.strip(_SEPARATORS + _REDIRECTIONS)
