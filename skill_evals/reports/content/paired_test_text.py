"""The result of the paired test of `--baseline`, as text for every report."""

from skill_evals.model.paired_test import PairedTest
from skill_evals.text.formatting import format_count


def describe_paired_test(agent: str, test: PairedTest) -> str:
    """Return the conclusion of `agent`'s `test`, its counts, and the smallest drop that it could detect."""
    subject = f"Paired test of {agent}" if agent else "Paired test"
    case_total = format_count(test.case_count, "case")
    counts = f"{test.worse_count:,} of {case_total} did worse and {test.better_count:,} better"
    if test.min_detectable_drop is None:
        return f"{subject}: {counts}. The suite has too few cases to detect any drop."
    conclusion = "the suite regressed" if test.failed else "no significant drop"
    p_value = "p < 0.0001" if test.p_value < 0.0001 else f"p = {test.p_value:.2g}"
    drop_share = test.min_detectable_drop / test.case_count
    return (
        f"{subject}: {conclusion}. {counts} ({p_value}, alpha = {test.alpha:.2g}). "
        f"Smallest detectable drop: a net {format_count(test.min_detectable_drop, 'case')} ({drop_share * 100:.3g}%)."
    )
