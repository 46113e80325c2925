"""Measure how much of a real suite's prose `pin` converts to checks, and the error rates of its pins.

python benchmarks/pins.py MAGPIE_CHECKOUT
"""

import copy
import json
import sys
from collections import defaultdict
from pathlib import Path

from skill_evals.authoring.pin import PinDecision, propose_pins
from skill_evals.checks.comparison import ValueComparer
from skill_evals.lint.expectations import iter_case_leaves
from skill_evals.model.results import Status
from skill_evals.pipeline.selection import SelectionResult, select_cases
from skill_evals.pipeline.settings import Selection
from skill_evals.text.formatting import format_key_path

EVALS_DIRECTORY = "tools/skill-evals/evals"
PARAPHRASES_PATH = Path(__file__).with_name("pins-rewordings.jsonl")
"""Paraphrases of the reference texts of Apache Magpie's cases (Apache-2.0), by a model that did not see the pins."""


def grade_pin(pin: PinDecision, value: object) -> Status:
    """Return the status of `value` under the matcher of `pin`, without a judge."""
    differences = list(ValueComparer().iter_differences(pin.matcher.wrap_reference(None), value))
    if not differences:
        return Status.PASS
    return Status.MANUAL if all(difference.is_prose_mismatch for difference in differences) else Status.FAIL


def format_fraction(count: int, total: int) -> str:
    return f"{count} of {total} ({count / total:.1%})"


def match_sibling_values(
    selection: SelectionResult, pins: list[PinDecision], sibling_id: str | None = None
) -> list[bool]:
    """Return whether each of `pins` matches each different prose value under the same key in its suite.

    With `sibling_id`, use only the values of that case.
    """
    references_by_field = {}
    values_by_group = defaultdict(list)
    for case in selection.cases:
        for leaf in iter_case_leaves(case):
            if leaf.is_prose:
                group_key = (case.suite, leaf.answer_keys)
                references_by_field[case.id, format_key_path(leaf.key_path)] = (group_key, leaf.value)
                values_by_group[group_key].append((case.id, leaf.value))
    results = []
    for pin in pins:
        group_key, reference_value = references_by_field[pin.case_ids[0], pin.field]
        for case_id, value in values_by_group[group_key]:
            is_sibling = case_id not in pin.case_ids and sibling_id in (None, case_id)
            if is_sibling and value != reference_value:
                results.append(grade_pin(pin, value) is Status.PASS)
    return results


def match_held_out_values(selection: SelectionResult) -> list[bool]:
    """Hold out each case of `selection`, and match its prose against the pins proposed for the rest of its suite."""
    cases_by_suite = defaultdict(list)
    for case in selection.cases:
        cases_by_suite[case.suite].append(case)
    results = []
    for suite_cases in cases_by_suite.values():
        suite_selection = copy.replace(selection, cases=suite_cases)
        for held_out_case in suite_cases:
            if not any(leaf.is_prose for leaf in iter_case_leaves(held_out_case)):
                continue
            training_cases = [case for case in suite_cases if case is not held_out_case]
            training_selection = copy.replace(selection, discovered_cases=training_cases, cases=training_cases)
            pins = propose_pins(training_selection).pinned
            results += match_sibling_values(suite_selection, pins, held_out_case.id)
    return results


def grade_paraphrases(pins: list[PinDecision], sample_name: str) -> list[Status]:
    """Return the status, without a judge, of each paraphrase in the sample `sample_name` that has one of `pins`."""
    pins_by_field = {}
    for pin in pins:
        case_id = pin.case_ids[0].removeprefix(f"{EVALS_DIRECTORY}/")
        pins_by_field[case_id, pin.field] = pin
    results = []
    for line in PARAPHRASES_PATH.read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        pin = pins_by_field.get((row["case"], row["field"]))
        if row["sample"] == sample_name and pin is not None:
            results.append(grade_pin(pin, row["rewording"]))
    return results


def main(checkout_path: str) -> None:
    selection = select_cases([f"{checkout_path}/{EVALS_DIRECTORY}"], Selection(root=checkout_path))
    proposal = propose_pins(selection)
    pinned_ids = {*decision.case_ids for decision in proposal.pinned}
    skipped_ids = {*decision.case_ids for decision in proposal.skipped}
    case_count = len(pinned_ids | skipped_ids)
    print("cases with a pin:", format_fraction(len(pinned_ids), case_count))
    print("cases with all their prose pinned:", format_fraction(len(pinned_ids - skipped_ids), case_count))
    results_by_label = {
        "sibling values that pass a pin": match_sibling_values(selection, proposal.pinned),
        "the same, with the sibling held out": match_held_out_values(selection),
    }
    for sample_name in ("tuning", "test"):
        statuses = grade_paraphrases(proposal.pinned, sample_name)
        for expected_status in (Status.MANUAL, Status.FAIL):
            label = f"correct paraphrases that are {expected_status}, in the {sample_name} sample"
            results_by_label[label] = [status is expected_status for status in statuses]
    for label, results in results_by_label.items():
        print(f"{label}: {format_fraction(results.count(True), len(results))}")


if __name__ == "__main__":
    main(sys.argv[1])
