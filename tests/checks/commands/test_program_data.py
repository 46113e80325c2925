"""programs.toml, compared with the help of the real programs that are installed."""

import os
import re
import shutil
import subprocess

import pytest

from skill_evals.text.programs import load_definitions

DEFINITIONS = {definition.path: definition for definition in load_definitions().values()}
HELP_ARGUMENTS = {"git": ["--help-all"], "curl": ["--help", "all"]}
PROGRAMS = (
    "git",
    "gh",
    "rm",
    "pip",
    "docker",
    "kubectl",
    "curl",
    "uv",
    "env",
    "xargs",
    "timeout",
    "make",
    "cp",
    "node",
)
SHORT_AND_LONG_OPTION = re.compile(r"^ *(-\w), (?:-\w, )?--(?:\[no-\])?([\w-]+)", re.M)


@pytest.fixture
def run_program(tmp_path):
    """Return a function that runs a program without the user's configuration, and returns its output."""
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "DOCKER_HOST": f"unix://{tmp_path}/absent.sock",
        "GH_NO_UPDATE_NOTIFIER": "1",
        "DO_NOT_TRACK": "1",
        "npm_config_update_notifier": "false",
    }

    def run(*argv):
        if not shutil.which(argv[0]):
            pytest.skip(f"{argv[0]} is not installed")
        process = subprocess.run(argv, cwd=tmp_path, env=env, input="", capture_output=True, text=True, timeout=60)
        return process.stdout + process.stderr

    return run


@pytest.mark.parametrize("program", PROGRAMS)
def test_option_synonyms_agree_with_help(run_program, program):
    if program == "git":
        run_program("git", "init")
    synonym_count = 0
    disagreements = []
    for path, definition in DEFINITIONS.items():
        if path[0] != program or not definition.options:
            continue
        options = definition.options_by_name
        help_text = run_program(*path, *HELP_ARGUMENTS.get(program, ["--help"]))
        if " ".join(path) not in help_text:
            continue  # The subcommand is a plugin that is not installed, so this is the help of its parent.
        for short_name, long_name in SHORT_AND_LONG_OPTION.findall(help_text):
            synonym_count += 1
            is_own_help = short_name == "-h" and len(path) > 1
            if not is_own_help and options.get(short_name) != options.get(f"--{long_name}"):
                disagreements.append((*path, short_name, long_name))
    if not synonym_count:
        pytest.skip(f"{program} prints no help without its configuration")
    assert disagreements == []


@pytest.mark.parametrize("subcommand", ["install", "uninstall", "update", "ci", "exec"])
def test_npm_aliases_agree_with_help(run_program, subcommand):
    aliases = re.search(r"^alias(?:es)?: (.*)", run_program("npm", subcommand, "-h"), re.M)[1].split(", ")
    assert {f"npm {alias}" for alias in aliases} <= set(DEFINITIONS["npm", subcommand].aliases)


def test_aliases_are_unique():
    aliases = [*definition.aliases for definition in DEFINITIONS.values()]
    assert len(load_definitions()) == len(DEFINITIONS) + len(aliases)
