"""Translation of waza's `program` grader to a `command` predicate.

The grader's scripts are hidden from the agent, so the command receives copies of them.
"""

import re
import shlex

from skill_evals.errors import InputError
from skill_evals.formats.external.translation import PredicateSpec, UntranslatableGraderError
from skill_evals.project.documents import Document
from skill_evals.project.files import Project
from skill_evals.text.paths import get_parent_path, join_path

_STAGING_DIRECTORY = ".waza-graders"
_WORKSPACE_VARIABLE = "WAZA_WORKSPACE_DIR"
_PATH_PATTERN = re.compile(r"(?<![\w./$-])\.?/?\w[\w./-]*")
_FILENAME_PATTERN = re.compile(r"[\w.-]+")
_PYTHON_IMPORT_PATTERN = re.compile(r"^(?:from|import) (\w+)", re.MULTILINE)
_STDIN_READ_PATTERN = re.compile(
    r"stdin|\$\(\s*cat\s*-?\s*\)|readFileSync\(0|\binput\(\)|^\s*read\s|^\s*cat\s*>", re.IGNORECASE | re.MULTILINE
)


def translate_program_grader(document: Document, argv: list[str]) -> PredicateSpec:
    """Return a `command` predicate that runs `argv` among copies of its scripts.

    waza also pipes the reply to the program, which a `command` predicate cannot do. Raise UntranslatableGraderError if
    the program may read stdin, if it does not use the workspace variable, or if a script is unreadable.
    """
    try:
        script_paths = find_referenced_scripts(document, argv)
        script_texts = {name: document.project.read_text(path) for name, path in script_paths.items()}
    except InputError:
        raise UntranslatableGraderError from None
    source_text = "\n".join([*argv, *script_texts.values()])
    if _WORKSPACE_VARIABLE not in source_text or _STDIN_READ_PATTERN.search(source_text):
        raise UntranslatableGraderError
    commands = (
        f'export {_WORKSPACE_VARIABLE}="$PWD"',
        f"mkdir -p {_STAGING_DIRECTORY}",
        f"cd {_STAGING_DIRECTORY}",
        "chmod -R u+x .",
        shlex.join(argv),
    )
    files = {join_path(_STAGING_DIRECTORY, name): text for name, text in script_texts.items()}
    return {"type": "command", "run": " && ".join(commands), "files": files}


def find_referenced_scripts(document: Document, arguments: list[str]) -> dict[str, str]:
    """Return the project files that `arguments` refer to, and the sibling files that those refer to.

    The result maps the relative path that the command uses to the project path.
    """
    project = document.project
    script_paths = {}
    for argument in arguments:
        for candidate in _PATH_PATTERN.findall(argument):
            relative_path = candidate.removeprefix("./")
            if relative_path.startswith("/") or ".." in relative_path:
                continue
            path = project.find_path(relative_path, get_parent_path(document.file))
            if path and project.is_file(path):
                script_paths[relative_path] = path

    sibling_paths = {}
    for relative_path, path in script_paths.items():
        for filename in _find_referenced_siblings(project, path):
            relative_sibling_path = join_path(get_parent_path(relative_path), filename)
            sibling_paths[relative_sibling_path] = join_path(get_parent_path(path), filename)
    return script_paths | sibling_paths


def _find_referenced_siblings(project: Project, script_path: str) -> list[str]:
    """Return the names of the files in the directory of `script_path` that the script mentions or imports."""
    text = project.read_bytes(script_path).decode(errors="replace")
    candidate_names = set(_FILENAME_PATTERN.findall(text))
    for module_name in _PYTHON_IMPORT_PATTERN.findall(text):
        candidate_names.add(f"{module_name}.py")
    return sorted(project.list_directory(get_parent_path(script_path)).files & candidate_names)
