"""Input files keep their links and modes, and a large fixture stays on disk."""

import pickle
import tracemalloc

import pytest
from repo import posix_only

from skill_evals.errors import InputError
from skill_evals.model import limits
from skill_evals.model.episodes import Episode
from skill_evals.model.input_files import compute_files_digest
from skill_evals.project.files import Project
from skill_evals.project.git import open_project_at_ref
from skill_evals.project.input_files import InputFileCache
from skill_evals.store.cache_keys import compute_cache_key
from skill_evals.workspace.files import write_files

LARGE_CONTENT = b"x" * (limits.MAX_CAPTURED_FILE_BYTES + 1)


def read_fixture(repo):
    return InputFileCache(Project(repo.root)).read_tree("fixture")


def test_read_tree_keeps_large_content_out_of_memory(repo):
    repo.write_file("fixture/large", b"x" * 20 * limits.MB)
    tracemalloc.start()
    try:
        write_files(str(repo.parent_directory), read_fixture(repo))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * limits.MB
    assert (repo.parent_directory / "large").stat().st_size == 20 * limits.MB


def test_digests_equal_those_of_plain_mapping(repo):
    contents = {"large": LARGE_CONTENT, "run.sh": b"#!/bin/sh\n"}
    repo.write_file("fixture/large", LARGE_CONTENT)
    repo.write_file("fixture/run.sh", contents["run.sh"]).chmod(0o755)
    files = read_fixture(repo)
    assert dict(files) == contents
    assert compute_files_digest(files) == compute_files_digest(contents)
    assert compute_cache_key("", Episode("q", files=files), ()) == compute_cache_key(
        "", Episode("q", files=contents), ()
    )


def test_pickled_episode_has_content_when_project_is_unavailable(repo):
    path = repo.write_file("fixture/large", LARGE_CONTENT)
    pickled_episode = pickle.dumps(Episode("q", files=read_fixture(repo)))
    path.unlink()
    assert pickle.loads(pickled_episode).files["large"] == LARGE_CONTENT


def test_write_files_raises_when_source_changed_after_load(repo):
    path = repo.write_file("fixture/large", LARGE_CONTENT)
    files = read_fixture(repo)
    path.write_text("edited")
    with pytest.raises(OSError, match="has changed since the case was loaded"):
        write_files(str(repo.parent_directory), files)


@pytest.mark.parametrize("limit_name", ["MAX_WORKSPACE_FILES", "MAX_WORKSPACE_BYTES"])
def test_read_tree_raises_when_limit_is_exceeded(repo, monkeypatch, limit_name):
    monkeypatch.setattr(limits, limit_name, 1)
    repo.write_file("fixture/a", "a")
    repo.write_file("fixture/b", "b")
    with pytest.raises(InputError, match="exceeds the limit"):
        read_fixture(repo)


@posix_only
def test_read_tree_preserves_only_links_that_stay_inside(repo):
    repo.write_file("fixture/lib/a", "a")
    outside_path = repo.write_file("outside", "o")
    preserved_targets = {"file": "lib/a", "directory": "lib", "lib/parent": "..", "dangling": "build/out"}
    copied_targets = {"escaping": "../outside", "absolute": outside_path, "reentering": "../fixture/lib/a"}
    for path, target in (preserved_targets | copied_targets).items():
        (repo.root / "fixture" / path).symlink_to(target)
    files = read_fixture(repo)
    link_targets = {path: entry.link_target for path, entry in files.entries.items() if entry.link_target}
    assert link_targets == preserved_targets
    assert [files[path] for path in ("file", *copied_targets)] == [b"a", b"o", b"o", b"a"]
    assert "directory/a" in dict(files.iter_reachable_files())


@posix_only
def test_read_tree_has_same_links_and_modes_at_git_ref(repo):
    repo.write_file("fixture/tool", "echo no shebang").chmod(0o755)
    (repo.root / "fixture/link").symlink_to("tool")
    repo.commit()
    with open_project_at_ref(Project(repo.root), "HEAD") as project:
        files = InputFileCache(project).read_tree("fixture")
    assert files == read_fixture(repo)
    write_files(str(repo.parent_directory), files)
    assert (repo.parent_directory / "link").is_symlink()
    assert (repo.parent_directory / "tool").stat().st_mode & 0o100


@posix_only
def test_checks_follow_input_links_to_changed_file(repo):
    repo.write_file("fixture/lib/a", "old")
    (repo.root / "fixture/alias").symlink_to("lib")
    checks = {"edited": {"type": "contains", "file": "alias/a", "substring": "new"}}
    repo.write_file("cases.yaml", {"cases": [{"name": "a", "prompt": "q", "files": "fixture", "assertions": checks}]})
    assert repo.run_with_agent("sh -c 'echo new > lib/a; echo done'").statuses == ["PASS"]


@pytest.mark.parametrize("directory", ["evals", "evals/files"])
def test_files_glob_matches_when_it_has_no_directory_part(repo, directory):
    repo.write_skill()
    for name in ("a.csv", "b.txt", "sub/c.csv"):
        repo.write_file(f"skills/deploy/{directory}/{name}", "x")
    repo.write_evals_json({"files": ["*.csv"], "expectations": ["It works."]})
    repo.run_with_agent(repo.create_agent("import glob; note(glob.glob('*')); print('done')"))
    assert repo.agent_log == [["a.csv"]]
