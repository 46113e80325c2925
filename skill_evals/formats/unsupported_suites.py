"""Detection of files that no format claims but that appear to contain cases.

Such a file gets a warning, and is hidden from agents.
"""

import re

from skill_evals.errors import InputError
from skill_evals.formats.filenames import RESERVED_FILENAMES, YAML_SUFFIXES
from skill_evals.project.files import DirectoryListing, Project, is_in_eval_directory
from skill_evals.project.input_files import SKILL_CREATOR_RESULT_FILENAMES, is_report_content
from skill_evals.text.paths import get_parent_path, join_path

NOT_LOADED_RULE = "not-loaded"
"""The rule id of a warning about cases that were not loaded."""
RUN_RESULT_KEYS = frozenset(
    {"pass", "passed", "pass_rate", "trigger_rate", "triggered", "evidence", "judgment", "actual"}
)
"""The keys that identify the results of a run, which repeat its cases."""

_DATA_FILE_SUFFIXES = (".json", ".jsonl", ".jsonc", ".json5", ".yaml", ".yml", ".toml", ".csv", ".tsv")
_HARBOR_TASK_FILENAME = "task.toml"
_HARBOR_PROTECTED_NAMES = ("tests", "solution", "steps")
_HARBOR_TABLE_PATTERN = re.compile(r"^\[+(?:verifier|agent|environment|steps)\b", re.MULTILINE)
_SUITE_FILENAME_PATTERN = re.compile(
    r"promptfoo|skillgrade|skill-?up|(?:^|[-_.])(?:evals?|triggers?|cases|scenarios|test-prompts)[-_.]", re.IGNORECASE
)
_DOCUMENTATION_FILENAME_PATTERN = re.compile(
    "readme|skill|changelog|contributing|agents|claude|benchmark|result|report", re.IGNORECASE
)
_MARKDOWN_LABEL_PATTERN = re.compile(
    r"^(?:#++ |[-*> ]*+)(?:user |test |pass )?([a-z]++)[a-z ]{0,20}+(?:[:*]|\r?$)", re.IGNORECASE | re.MULTILINE
)
_CLOSING_TAG_PATTERN = re.compile(r"</(\w++)>")
_QUERY_LIST_KEY_PATTERN = r"should[-_]?(?:not[-_]?)?(?:trigger|activate|fire)"
_PROMPT_KEY_PATTERN = r"(?:\w+_)?(?:prompts?|request|query|queries|question|task|input|inputs|vars|messages|stimuli)"
_CONVERSATION_KEY_PATTERN = "conversation|turns|instruction"
_EXPECTATION_KEY_PATTERN = (
    r"expect\w*+|assert\w*+|checks|rubrics?|graders?|\w{0,20}criteria|should_\w++|must_\w++|ground_truth|ideal"
)
_RUN_RESULT_KEY_PATTERN = "|".join(RUN_RESULT_KEYS - {"pass"})


def is_unsupported_suite_candidate(directory: str, filename: str) -> bool:
    """Return whether the name and location of `filename` in `directory` justify inspecting its content."""
    if filename in RESERVED_FILENAMES or filename in SKILL_CREATOR_RESULT_FILENAMES:
        return False
    if filename.endswith(".eval.md") or filename == _HARBOR_TASK_FILENAME:
        return True
    if filename.endswith(".md"):
        return is_in_eval_directory(directory) and not _DOCUMENTATION_FILENAME_PATTERN.match(filename)
    if filename.endswith(_DATA_FILE_SUFFIXES):
        return bool(_SUITE_FILENAME_PATTERN.search(filename)) or is_in_eval_directory(directory)
    return False


def get_unsupported_suite_reason(project: Project, file: str) -> str | None:
    """Return why the unclaimed `file` is not loaded, or None if it does not appear to contain cases."""
    directory = get_parent_path(file)
    filename = project.get_basename(file)
    if filename.startswith("promptfooconfig"):
        return "it is a promptfoo configuration, which is not supported"
    if filename == "criteria.json" and project.exists(join_path(directory, "task.md")):
        return "it defines a case together with task.md, in a format that is not supported"
    try:
        content = project.read_bytes(file)
    except InputError as error:
        return f"it {error.problem.message}" if is_in_eval_directory(directory) else None
    if is_report_content(content):
        return None
    text = _convert_labels_to_keys(file, content.replace(b"\0", b"").decode(errors="replace"))
    if filename == _HARBOR_TASK_FILENAME and _is_harbor_task(project, directory, text):
        return "it is a Harbor task, which is not supported"
    tool_contents = _identify_tool_contents(file, text)
    if tool_contents:
        return f"it contains {tool_contents}, which are not supported"
    if has_case_keys(text):
        return "it looks like cases, in no known format"
    if is_in_eval_directory(directory) and not file.endswith(".md") and _has_prompt_list(text):
        return "it lists prompts, but no checks in a known format"
    return None


def list_harbor_protected_paths(project: Project, listing: DirectoryListing) -> list[str]:
    """Return the directories with verifiers and reference solutions if `listing` is a Harbor task."""
    names = listing.directories.intersection(_HARBOR_PROTECTED_NAMES)
    if not names or _HARBOR_TASK_FILENAME not in listing.files:
        return []
    content = project.read_bytes(join_path(listing.path, _HARBOR_TASK_FILENAME))
    if not _is_harbor_task(project, listing.path, content.decode(errors="replace")):
        return []
    return [join_path(listing.path, name) for name in sorted(names)]


def has_case_keys(text: str) -> bool:
    """Return whether `text` has keys for prompts and expectations, or for trigger queries, and none for results."""
    has_prompts = _has_key(text, f"{_PROMPT_KEY_PATTERN}|{_CONVERSATION_KEY_PATTERN}")
    has_checked_prompts = has_prompts and _has_key(text, _EXPECTATION_KEY_PATTERN)
    has_cases = has_checked_prompts or _has_key(text, _QUERY_LIST_KEY_PATTERN)
    return has_cases and not _has_key(text, _RUN_RESULT_KEY_PATTERN)


def _is_harbor_task(project: Project, directory: str, config_text: str) -> bool:
    """Return whether `directory`, whose task.toml contains `config_text`, is a Harbor task."""
    return project.exists(join_path(directory, "instruction.md")) or bool(_HARBOR_TABLE_PATTERN.search(config_text))


def _identify_tool_contents(file: str, text: str) -> str | None:
    """Return the tool and the kind of cases that `text`, the content of `file`, has the keys of, or None."""
    if _has_key(text, "vars") and _has_key(text, "assert"):
        return "promptfoo tests"
    if not file.endswith(YAML_SUFFIXES):
        return None
    if _has_root_key(text, "tasks") and _has_key(text, "instruction"):
        return "skillgrade tasks"
    is_skill_up_case = _has_root_key(text, "input") and _has_key(text, "prompt|turns")
    is_skill_up_config = _has_root_key(text, "cases") and _has_root_key(text, "engine")
    if is_skill_up_config or (is_skill_up_case and _has_root_key(text, "id|judge|expect")):
        return "skill-up cases"
    return None


def _has_root_key(yaml_text: str, key_pattern: str) -> bool:
    return bool(re.search(rf"""^\ufeff?["']?(?:{key_pattern})["']?[ ]?:""", yaml_text, re.MULTILINE))


def _convert_labels_to_keys(file: str, text: str) -> str:
    """Return the headings, labels and tags of Markdown, or the column names of a table, as `key:` text."""
    if file.endswith(".md"):
        labels = [*_MARKDOWN_LABEL_PATTERN.findall(text), *_CLOSING_TAG_PATTERN.findall(text)]
        return "".join(f"{label}: " for label in labels)
    if file.endswith((".csv", ".tsv")):
        header_row = text.partition("\n")[0].replace("__", "")
        return re.sub(r"[,;\t\r]|$", ": ", header_row)
    return text


def _has_prompt_list(text: str) -> bool:
    """Return whether `text` lists prompts. A single prompt does not count: it can be a setting, such as a judge's."""
    prompt_keys = re.findall(r"""\b(?:prompt|query|request)["']?:""", text)
    has_positive_and_negative = _has_key(text, r"positive\w*+") and _has_key(text, r"negative\w*+")
    has_prompts = len(prompt_keys) > 1 or has_positive_and_negative
    return has_prompts and not _has_key(text, _RUN_RESULT_KEY_PATTERN)


def _has_key(text: str, key_pattern: str) -> bool:
    return bool(re.search(rf"""\b(?:{key_pattern})["']?[ ]?[:=]""", text, re.IGNORECASE))
