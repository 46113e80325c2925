"""The settings in waza's project file, .waza.yaml, which apply to every eval file below it."""

from typing import Any

from msgspec import Struct

from skill_evals.formats.common.leftovers import ExternalRecord, LeftoverTracker
from skill_evals.formats.external.waza.specs import NonNegativeSeconds
from skill_evals.project.documents import Document
from skill_evals.project.files import SKILL_FILENAME
from skill_evals.text.paths import get_parent_path, iter_ancestors, join_path

_CONFIG_FILENAME = ".waza.yaml"


class _WazaProjectSpec(ExternalRecord, frozen=True):
    metadata_keys = ("schemaVersion", "files", "cache", "server", "dev", "tokens", "storage")

    paths: Any = None
    defaults: Any = None
    graders: Any = None


class _WazaPathsSpec(ExternalRecord, frozen=True):
    metadata_keys = ("evals", "results")

    skills: str = ""


class _WazaDefaultsSpec(ExternalRecord, frozen=True):
    metadata_keys = ("parallel", "workers", "verbose", "sessionLog")
    unapplied_keys = ("engine", "model", "model_reasoning_effort", "judgeModel")

    timeout: NonNegativeSeconds = 0


class _WazaGraderDefaultsSpec(ExternalRecord, frozen=True):
    unapplied_keys = ("programTimeout",)


class WazaProjectConfig(Struct, frozen=True):
    """The settings of a .waza.yaml that apply to one eval file."""

    timeout_seconds: float = 0
    skill_directory: str | None = None
    """The directory of the skill under test, if it is in `paths.skills`."""


def read_project_config(eval_document: Document, skill_name: str, tracker: LeftoverTracker) -> WazaProjectConfig:
    """Read the .waza.yaml nearest to `eval_document`, which tests `skill_name`. Pass its leftovers to `tracker`."""
    project = eval_document.project
    directories = iter_ancestors(get_parent_path(eval_document.file))
    candidates = (join_path(directory, _CONFIG_FILENAME) for directory in directories)
    file = next(filter(project.is_file, candidates), None)
    if file is None:
        return WazaProjectConfig()
    document = Document(project, file, infer_types=True)
    spec = tracker.read_record(document, (), document.data, _WazaProjectSpec)
    paths = tracker.read_record(document, ("paths",), spec.paths, _WazaPathsSpec)
    defaults = tracker.read_record(document, ("defaults",), spec.defaults, _WazaDefaultsSpec)
    tracker.read_record(document, ("graders",), spec.graders, _WazaGraderDefaultsSpec)
    skill_file = None
    if paths.skills and skill_name:
        skill_file = project.find_path(
            f"{paths.skills.rstrip('/')}/{skill_name}/{SKILL_FILENAME}", get_parent_path(file)
        )
    return WazaProjectConfig(defaults.timeout, skill_file and get_parent_path(skill_file))
