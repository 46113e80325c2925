"""Measure the time and input cost of the real `claude` on a mock API, and print Markdown tables. No model is called."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from measurement import SKILL_EVAL_PROGRAM, describe_machine, exit_unless, measure_command, print_progress, print_table
from mock_api import ApiRequest, compute_billed_characters, serve_mock_api
from workloads import write_file

SKILL_MARKER = "knots-and-hitches"
EXPECTED_ANSWER = "bowline"
WRONG_ANSWER = "A granny knot."
_PEER_ARGV = ["claude", "plugin", "eval", ".", "--trust-plugin", "--no-publish", "--threshold", "0"]


def write_plugin(directory: Path, case_count: int) -> None:
    """Write a plugin with one suite of `case_count` cases, which both tools read, to `directory`."""
    write_file(directory / ".claude-plugin/plugin.json", {"name": "ropes"})
    skill_text = (
        f"---\nname: knots\ndescription: Use for {SKILL_MARKER} questions.\n---\nPrefer the {EXPECTED_ANSWER}.\n"
    )
    write_file(directory / "skills/knots/SKILL.md", skill_text)
    for index in range(case_count):
        write_file(
            directory / f"evals/case-{index}/prompt.md", f"---\nmax_turns: 3\n---\nWhich knot suits job {index}?\n"
        )
        write_file(
            directory / f"evals/case-{index}/graders/named.md", f"---\ntype: regex\npattern: {EXPECTED_ANSWER}\n---\n"
        )


def generate_skill_dependent_reply(request: ApiRequest) -> str:
    """Return the expected answer only if `request` contains the skill."""
    if SKILL_MARKER in json.dumps(request):
        return EXPECTED_ANSWER
    return WRONG_ANSWER


def print_speed_table(scratch_directory: Path, options: argparse.Namespace) -> None:
    """Print the duration of `bench` and of the peer on `options.cases` cases.

    The peer's call count does not depend on the replies, so it is timed once for each of `options.peer_jobs`.
    """
    plugin_directory = scratch_directory / "plugin"
    home_directory = scratch_directory / "home"
    write_plugin(plugin_directory, options.cases)
    peer_durations = []
    with serve_mock_api(generate_skill_dependent_reply, home_directory, options.delay) as environment:
        for jobs in options.peer_jobs:
            measurement = measure_command([*_PEER_ARGV, "-j", str(jobs)], plugin_directory, environment)
            peer_durations.append(measurement.duration_seconds)

    reply_generators = {
        "The skill changes nothing": lambda _: WRONG_ANSWER,
        "The skill clearly helps": generate_skill_dependent_reply,
    }
    bench_argv = [SKILL_EVAL_PROGRAM, "bench", "evals", "--cli", "claude -p", "--json"]
    rows = []
    for title, generate_reply in reply_generators.items():
        with serve_mock_api(generate_reply, home_directory, options.delay) as environment:
            measurement = measure_command(bench_argv, plugin_directory, environment)
        report = json.loads(measurement.output.splitlines()[-1])
        bench_seconds = measurement.duration_seconds
        row = [title, f"{bench_seconds:.1f} s, {report['summary']['agent_calls']} calls, {report['bench']['verdict']}"]
        for peer_seconds in peer_durations:
            row.append(f"{peer_seconds:.1f} s: {peer_seconds / bench_seconds:.2f} x")
        print_progress(": ".join(row))
        rows.append(row)
    peer_headers = [f"claude plugin eval -j {jobs}" for jobs in options.peer_jobs]
    print_table(["Work", "skill-eval bench", *peer_headers], rows)


def record_requests(scratch_directory: Path, suite_path: Path, *extra_options: str) -> list[ApiRequest]:
    """Run `suite_path` serially with `extra_options`, and return the API requests. Exit if there are fewer than 2."""
    requests = []

    def record_request(request: ApiRequest) -> str:
        requests.append(request)
        return "{}"

    argv = [SKILL_EVAL_PROGRAM, str(suite_path), "-q", "-j", "1", "--cli", "claude -p", "--min-pass-rate", "0"]
    with serve_mock_api(record_request, scratch_directory / "home") as environment:
        environment["SKILL_EVAL_STORE"] = str(scratch_directory / "store")
        measure_command([*argv, *extra_options], suite_path, environment)
    exit_unless(len(requests) > 1, f"{suite_path} needs at least 2 cases")
    return requests


def print_cost_table(scratch_directory: Path, suite_path: Path) -> None:
    """Print the mean number of characters billed for a call of `suite_path`, with and without `--no-tools`."""
    mean_counts = []
    for extra_options in ([], ["--no-tools"]):
        requests = record_requests(scratch_directory, suite_path, *extra_options)
        billed_counts = compute_billed_characters(requests)
        mean_counts.append(statistics.mean(billed_counts[1:]))  # The first call only warms the cache.
    default_mean, no_tools_mean = mean_counts
    ratio = default_mean / no_tools_mean
    row = [f"{len(requests)} cases", f"{default_mean:,.0f}", f"{no_tools_mean:,.0f}", f"{ratio:.1f} x"]
    print_table(["Characters billed for a call", "claude -p", "With --no-tools", "Less by"], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--cases", type=int, default=20, help="cases to benchmark; 0 for none")
    parser.add_argument("--delay", type=float, default=1, help="seconds that the API takes to answer")
    parser.add_argument(
        "--peer-jobs",
        type=int,
        nargs="*",
        default=[1, 8],
        help="the peer's -j values; its default is 1, and skill-eval's is 8",
    )
    parser.add_argument("--bill", type=Path, default=Path("evals/release-prepare"), help="the suite to bill")
    options = parser.parse_args()
    machine_description = describe_machine()
    with tempfile.TemporaryDirectory() as scratch_directory:
        if options.cases:
            print_speed_table(Path(scratch_directory), options)
        print_cost_table(Path(scratch_directory), options.bill.resolve())
    print(machine_description)


if __name__ == "__main__":
    main()
