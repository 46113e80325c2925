"""Feed mutated text to the parsers. Only a SkillEvalError may be raised, and no input may exceed a CPU time limit."""

import argparse
import random
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import mutations
from msgspec import Struct

import skill_evals
from skill_evals.agents.adapters.registry import BUILTIN_ADAPTERS
from skill_evals.agents.output import parse_saved_output
from skill_evals.checks.json_extraction import find_last_json_answer
from skill_evals.checks.text_search import extract_visible_text
from skill_evals.errors import SkillEvalError
from skill_evals.project.yaml_parser import parse_yaml
from skill_evals.text import markdown

type Parser = Callable[[str], object]
_SHRINK_TIMEOUT_SECONDS = 3


class FuzzTarget(Struct, frozen=True):
    """A parser, and the seed inputs to mutate for it."""

    parse: Parser
    seeds: list[str]


class CpuTimeout(BaseException):
    """An input exceeded the CPU time limit. It is not an Exception, so that no parser can catch it."""


def parse_answer(text: str) -> None:
    find_last_json_answer(extract_visible_text(text), ["verdict"])


def parse_markdown(text: str) -> None:
    for section in markdown.list_nonempty_sections(text)[:3]:
        markdown.find_section(text, section.heading)
        markdown.extract_lines(text, section.subtree_line_range)
    list(markdown.iter_relative_links(text))
    list(markdown.iter_import_paths(text))


def parse_agent_output(text: str) -> None:
    for adapter_name in (None, *BUILTIN_ADAPTERS):
        parse_saved_output(text, adapter_name)


def check_project(mutated_path: str, text: str) -> None:
    """Load and lint a project in which `mutated_path` contains `text` and all other files are valid."""
    files = mutations.PROJECT_FILES | {mutated_path: text}
    with tempfile.TemporaryDirectory() as root:
        for relative_path, content in files.items():
            path = Path(root, relative_path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode(errors="replace"))
        skill_evals.check(Path(root, mutated_path).parent, skill_evals.Selection(root=root))


TARGETS = {
    "answer": FuzzTarget(parse_answer, mutations.REPLY_SEEDS),
    "markdown": FuzzTarget(parse_markdown, mutations.MARKDOWN_SEEDS),
    "yaml": FuzzTarget(lambda text: parse_yaml(text, "tests.yaml"), mutations.YAML_SEEDS),
    "agent-output": FuzzTarget(parse_agent_output, mutations.AGENT_OUTPUT_SEEDS),
    **{path: FuzzTarget(partial(check_project, path), [text]) for path, text in mutations.PROJECT_FILES.items()},
}


def detect_failure(parse: Parser, text: str, timeout_seconds: float) -> str | None:
    """Return the type and location of the unexpected exception that `parse` raises for `text`, or None.

    `timeout_seconds` limits CPU time, which does not grow with the load on the machine.
    """
    try:
        signal.setitimer(signal.ITIMER_PROF, timeout_seconds)
        try:
            parse(text)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except SkillEvalError:
        pass
    except (Exception, CpuTimeout) as error:
        frames = traceback.extract_tb(error.__traceback__)
        package_frames = [frame for frame in frames if "skill_evals" in frame.filename]
        last_frame = package_frames[-1]
        return f"{type(error).__name__} at {Path(last_frame.filename).name}:{last_frame.lineno}"
    return None


def shrink_input(parse: Parser, text: str, failure: str, timeout_seconds: float) -> str:
    """Delete ever smaller chunks of `text` for as long as `parse` still produces `failure`."""
    deadline = time.monotonic() + _SHRINK_TIMEOUT_SECONDS
    chunk_length = len(text) // 2
    while chunk_length:
        offset = 0
        while offset < len(text) and time.monotonic() < deadline:
            candidate = text[:offset] + text[offset + chunk_length :]
            if detect_failure(parse, candidate, timeout_seconds) == failure:
                text = candidate
            else:
                offset += chunk_length
        if chunk_length < 32:
            chunk_length -= 1
        else:
            chunk_length //= 2
    return text


def format_input(text: str) -> str:
    """Return a truncated repr of `text`, with each long repetition written as «fragment»*count."""

    def format_repetition(match: re.Match[str]) -> str:
        fragment = match[1]
        return f"«{fragment}»*{len(match[0]) // len(fragment)}"

    return repr(re.sub(r"(?s)(.{1,40}?)\1{30,}+", format_repetition, text))[:600]


def run_target(name: str, corpus_seeds: list[str], options: argparse.Namespace) -> int:
    """Fuzz the target `name`, print one small input for each distinct failure, and return the failure count."""
    target = TARGETS[name]
    rng = random.Random(options.seed)
    deadline = time.monotonic() + options.seconds / len(options.targets)
    failures = set()
    input_count = 0
    while time.monotonic() < deadline:
        input_count += 1
        seeds = rng.choice([target.seeds, corpus_seeds]) or target.seeds
        text = mutations.mutate_text(rng.choice(seeds), rng, options.size)
        failure = detect_failure(target.parse, text, options.timeout)
        if failure is None or failure in failures:
            continue
        failures.add(failure)
        if not failure.startswith(CpuTimeout.__name__):
            text = shrink_input(target.parse, text, failure, options.timeout)
        print(f"{name}: {failure}: {format_input(text)}", flush=True)
    print(f"{name}: {input_count:,} inputs, {len(failures)} distinct failures", flush=True)
    return len(failures)


def load_corpus(directory: Path) -> list[str]:
    """Return the text of each non-empty file under `directory`, sorted by path."""
    paths = sorted(filter(Path.is_file, directory.rglob("*")))
    texts = [path.read_text("utf-8", "replace") for path in paths]
    return [text for text in texts if text]


def _raise_cpu_timeout(*_: object) -> None:
    raise CpuTimeout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS), help="the parsers to fuzz")
    parser.add_argument("--seconds", type=float, default=180, help="time to share among the targets")
    parser.add_argument("--seed", type=int, default=0, help="determines the sequence of inputs")
    parser.add_argument("--corpus", type=Path, metavar="DIR", help="also use each file under DIR as a seed")
    parser.add_argument("--size", type=int, default=200_000, help="characters in the longest inputs")
    parser.add_argument("--timeout", type=float, default=2, help="CPU seconds after which an input is a failure")
    options = parser.parse_args()
    corpus_seeds = load_corpus(options.corpus) if options.corpus else []
    signal.signal(signal.SIGPROF, _raise_cpu_timeout)
    failure_count = sum(run_target(name, corpus_seeds, options) for name in options.targets)
    sys.exit(1 if failure_count else 0)


if __name__ == "__main__":
    main()
