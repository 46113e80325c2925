"""Detection and disabling of the features of a skill that start programs or extend the agent's permissions."""

import re

# This is more lenient than skill-eval's own parsing of front matter, because each CLI parses it differently.
_FRONT_MATTER_PATTERN = re.compile(r"\A[\s\ufeff]*---.*?\n---", re.S)
_CAPABILITY_NAME = r"(?<![\w-])(allowed[-_]?tools|hooks|mcp[-_]?servers|permission[-_]?mode)(?![\w-])"
_CAPABILITY_KEY_PATTERN = re.compile(rf"""{_CAPABILITY_NAME}(?=["']?\s*:)""", re.I)
_CAPABILITY_NAME_PATTERN = re.compile(_CAPABILITY_NAME, re.I)
# YAML's explicit key indicator (`? key`) or an anchor (`&name`).
_INDIRECT_KEY_PATTERN = re.compile(r"(?:^|[\s{,])(?:\?\s|&\S)")
# A YAML escape of a letter, a hyphen or an underscore, or an escaped line break.
_YAML_ESCAPE_PATTERN = re.compile(r"\\(?:x|u00|U000000)(2[dD]|5[fF]|[46][1-9a-fA-F]|[57][0-9aA])|\\\r?\n\s*")
# A shell command in the skill's text: !`command`, or a code block that opens with ```!
_INLINE_COMMAND_PATTERN = re.compile(r"(?:^|\s)!`|```!")


def find_skill_capabilities(skill_text: str) -> list[str]:
    """Return a label for each feature of `skill_text` that starts a program or extends the agent's permissions."""
    capabilities = []
    front_matter_match = _FRONT_MATTER_PATTERN.match(skill_text)
    if front_matter_match:
        front_matter = _decode_yaml_escapes(front_matter_match[0])
        keys = _select_key_pattern(front_matter).findall(front_matter)
        capabilities = [f"`{key}`" for key in dict.fromkeys(keys)]
    if has_inline_commands(skill_text):
        capabilities.append("inline commands")
    return capabilities


def has_inline_commands(skill_text: str) -> bool:
    """Return whether `skill_text` has a command that a CLI may run when it loads the skill."""
    return bool(_INLINE_COMMAND_PATTERN.search(skill_text))


def disable_skill_capabilities(skill_text: str) -> str:
    """Return `skill_text` with each capability key in its front matter renamed, so that no CLI recognizes it.

    Inline commands stay in the text. The adapter of a CLI that runs them disables them with a setting.
    """
    return _FRONT_MATTER_PATTERN.sub(_rename_capability_keys, skill_text)


def _rename_capability_keys(front_matter_match: re.Match[str]) -> str:
    front_matter = _decode_yaml_escapes(front_matter_match[0])
    renamed_front_matter, rename_count = _select_key_pattern(front_matter).subn(r"ignored-\1", front_matter)
    return renamed_front_matter if rename_count else front_matter_match[0]


def _select_key_pattern(front_matter: str) -> re.Pattern[str]:
    """Return the pattern that finds the capability keys in `front_matter`."""
    # A YAML key that follows `?`, or that is defined by an anchor, needs no colon of its own.
    if _INDIRECT_KEY_PATTERN.search(front_matter):
        return _CAPABILITY_NAME_PATTERN
    return _CAPABILITY_KEY_PATTERN


def _decode_yaml_escapes(front_matter: str) -> str:
    def decode_escape(escape: re.Match[str]) -> str:
        hex_digits = escape[1]
        return chr(int(hex_digits, 16)) if hex_digits else ""

    return _YAML_ESCAPE_PATTERN.sub(decode_escape, front_matter)
