"""Detection and masking of API keys and tokens in everything that is stored or displayed."""

import json
import os
import re
import shlex
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec

from skill_evals.agents.adapters.user_config import parse_assignments
from skill_evals.model import limits
from skill_evals.model.serialization import encode_json

_SECRET_MASK = "***"

_UPDATE_LOCK = threading.Lock()

_MIN_PASSED_KEY_LENGTH = 16
_MIN_SECRET_LENGTH = 8
_MIN_WORD_SECRET_LENGTH = 16
_MIN_FRAGMENT_LENGTH = 4

_SECRET_KEYWORD = r"(?:key|token|secret|password|passwd|credentials?|auth|authorization)"
_SECRET_NAME_PATTERN = re.compile(rf"{_SECRET_KEYWORD}$|[-_](?:{_SECRET_KEYWORD}|pass)(?:[-_]|$)", re.I)
# opencode stores OAuth tokens as `access` and `refresh`.
_STORED_SECRET_NAME_PATTERN = re.compile(rf"{_SECRET_KEYWORD}$|^(?:access|refresh)$", re.I)
_PATH_NAME_PATTERN = re.compile(r"(?:file|path|dir|sock|socket)$", re.I)
_LABELLED_SECRET_PATTERN = re.compile(
    rf"""(?:{_SECRET_KEYWORD}["']?\s*[=:]\s*["']?(?:(?:bearer|basic)\s+)?|bearer\s+)([^\s"'&,]+)""", re.I
)
_URL_PASSWORD_PATTERN = re.compile(r"://(?:[^/\s:@]*:|(?=[^/\s:@]{16}))([^/\s@]+)@")
_API_KEY_PATTERN = re.compile(r"\b(?:sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AIza|AKIA|hf_|gsk_|xai-)[\w-]{12,}")
_JSON_MEMBER_PATTERN = re.compile(r'"([^"]+)"\s*:\s*"([^"]*)"')
_WORDS_PATTERN = re.compile(r"[^\W\d_]+|[a-z]+(?:[-_][a-z]+)+")


class SecretMasker:
    """Masks the secrets that an agent may print: those in `commands` and `environment`, and `extra_secrets`."""

    def __init__(
        self, commands: Sequence[Sequence[str]], environment: Mapping[str, str], extra_secrets: Iterable[str] = ()
    ) -> None:
        secrets = {*iter_secret_values(environment), *extra_secrets}
        for argv in commands:
            secrets.update(_iter_command_secrets(argv))
        self.secret_variants: list[str] = []
        """Each secret in each of its escaped forms, longest first."""
        self._json_secrets: list[bytes] = []
        self._secrets: set[str] = set()
        self.add_secrets(secrets)

    def add_secrets(self, secrets: Iterable[str]) -> None:
        """Mask `secrets` too from now on. This is thread-safe."""
        with _UPDATE_LOCK:
            new_secrets = set(secrets) - self._secrets
            if not new_secrets:
                return
            self._secrets |= new_secrets
            variants = set(self.secret_variants)
            for secret in new_secrets:
                for part in filter(_is_distinctive, _iter_secret_parts(secret)):
                    variants |= _build_escaped_variants(part)
            self.secret_variants = sorted(variants, key=len, reverse=True)
            self._json_secrets = [encode_json(secret)[1:-1] for secret in self.secret_variants]

    def mask_secrets[T: msgspec.Struct](self, record: T) -> T:
        """Return a copy of `record` with its secrets masked, or `record` itself if it contains none."""
        if not self.secret_variants:
            return record
        record_json = encode_json(record)
        if not any(secret in record_json for secret in self._json_secrets):
            return record
        return msgspec.convert(self._mask_value(msgspec.to_builtins(record)), type(record))

    def _mask_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._mask_value(key): self._mask_value(member) for key, member in value.items()}
        if isinstance(value, list | tuple):
            return [self._mask_value(item) for item in value]
        if isinstance(value, str):
            for secret in self.secret_variants:
                value = value.replace(secret, _SECRET_MASK)
                value = _mask_truncated_secret(value, secret)
        return value


def format_masked_command(argv: Sequence[str]) -> str:
    """Return `argv` as a shell command, with the secrets in its arguments masked."""
    secrets = sorted(filter(None, _iter_command_secrets(argv)), key=len, reverse=True)
    if not secrets:
        return shlex.join(argv)
    pattern = re.compile("|".join(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])" for secret in secrets))
    masked_arguments = [pattern.sub(_SECRET_MASK, argument) for argument in argv[1:]]
    return shlex.join([argv[0], *masked_arguments])


def mask_api_keys(text: str) -> str:
    """Mask each string in `text` that has the format of an API key.

    A program's error output may quote a key from a file that skill-eval never read.
    """
    return _API_KEY_PATTERN.sub(_SECRET_MASK, text)


def is_secret_name(name: str) -> bool:
    """Return whether the variable, flag or setting `name` suggests that its value is a secret."""
    return bool(_SECRET_NAME_PATTERN.search(name))


def iter_secret_values(settings: Mapping[str, Any]) -> Iterator[str]:
    """Yield the secrets in `settings`, which is an environment or a CLI's settings, at any depth."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from iter_secret_values(value)
        elif isinstance(value, str):
            yield from _URL_PASSWORD_PATTERN.findall(value)
            is_api_key = _API_KEY_PATTERN.fullmatch(value.strip())
            if is_api_key or (is_secret_name(name) and not _is_path(name, value)):
                yield value
                yield from _LABELLED_SECRET_PATTERN.findall(value)


def iter_file_secrets(path: Path) -> Iterator[str]:
    """Yield the secrets in the login file `path`: JSON, lines of names and values, or a key alone.

    A file that is missing or unreadable has none.
    """
    try:
        if not path.is_file() or path.stat().st_size > limits.MB:
            return
        text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError:
        return
    yield from _API_KEY_PATTERN.findall(text)
    if re.fullmatch(r"[\w./+-]+=*", text):
        yield text
    for name, value in (*_JSON_MEMBER_PATTERN.findall(text), *parse_assignments(text)):
        if _STORED_SECRET_NAME_PATTERN.search(name):
            yield value.replace("\\n", "\n")  # A private key in JSON has escaped line breaks.


def iter_passed_env_secrets(names: Iterable[str], environment: Mapping[str, str]) -> Iterator[str]:
    """Yield the values of `names` in `environment` that could be keys: long, with a digit, and not a path."""
    for name in names:
        value = environment.get(name, "")
        if len(value) >= _MIN_PASSED_KEY_LENGTH and re.search(r"\d", value) and not _is_path(name, value):
            yield value


def _iter_command_secrets(argv: Sequence[str]) -> Iterator[str]:
    """Yield the secrets in the arguments of `argv`. A secret may be empty or repeated."""
    for previous_argument, argument in pairwise(argv):
        is_flag = argument.startswith("-")
        follows_bare_flag = previous_argument.startswith("-") and "=" not in previous_argument
        if follows_bare_flag and is_secret_name(previous_argument) and not is_flag:
            yield argument
        if previous_argument in ("-u", "--user") and ":" in argument:
            yield argument.partition(":")[2]
        flag, _, flag_value = argument.partition("=")
        if is_flag and is_secret_name(flag):
            yield flag_value
        for pattern in (_LABELLED_SECRET_PATTERN, _URL_PASSWORD_PATTERN, _API_KEY_PATTERN):
            yield from pattern.findall(argument)
        script_tokens = argument.split()
        if len(script_tokens) > 1:  # The argument may be a script, as passed to `sh -c`.
            yield from _iter_command_secrets([token.strip("'\";") for token in script_tokens])


def _is_path(name: str, value: str) -> bool:
    """Return whether `value`, of the variable `name`, is an absolute path. A base64 key can start with a slash too."""
    if not os.path.isabs(value):
        return False
    if _PATH_NAME_PATTERN.search(name) or os.path.exists(value):
        return True
    return os.path.isdir(os.path.dirname(value).rstrip("/"))


def _iter_secret_parts(secret: str) -> Iterator[str]:
    """Yield `secret` and each of its lines, which a program may print separately or indent."""
    yield secret.strip()
    for line in secret.splitlines():
        if not line.startswith("-----"):
            yield line.strip()


def _is_distinctive(value: str) -> bool:
    """Return whether to mask `value`. Masking "postgres" or "billing-api" would hide ordinary words in every reply."""
    min_length = _MIN_WORD_SECRET_LENGTH if _WORDS_PATTERN.fullmatch(value) else _MIN_SECRET_LENGTH
    return len(value) >= min_length


def _build_escaped_variants(secret: str) -> set[str]:
    """Return `secret` as it appears in a URL, a shell command, Python or JSON, and in JSON that quotes any of those."""
    escaped_once = {
        secret,
        quote(secret, safe="", errors="replace"),
        quote_plus(secret, errors="replace"),
        secret.replace("'", "'\"'\"'"),
        secret.replace("'", "'\\''"),
        repr(secret)[1:-1],
        secret.replace("/", "\\/"),
        *_escape_for_json(secret),
    }
    variants = set(escaped_once)
    for variant in escaped_once:
        variants.update(_escape_for_json(variant))
    return variants


def _escape_for_json(text: str) -> tuple[str, str]:
    """Return `text` as the content of a JSON string, with and without escapes for non-ASCII characters."""
    return json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]


def _mask_truncated_secret(text: str, secret: str) -> str:
    """Mask each prefix of `secret` before an ellipsis in `text`, and each suffix after one.

    A message that quotes part of a reply may have truncated the secret.
    """
    segments = text.split("...")
    for index in range(len(segments) - 1):
        for length in reversed(range(_MIN_FRAGMENT_LENGTH, len(secret))):
            if segments[index].endswith(secret[:length]):
                segments[index] = segments[index][:-length] + _SECRET_MASK
            if segments[index + 1].startswith(secret[-length:]):
                segments[index + 1] = _SECRET_MASK + segments[index + 1][length:]
    return "...".join(segments)
