"""`--save-outputs`: write each reply to a file that `grade` can read.

Each named agent has its own subdirectory, and so does each variant of a benchmark other than `WITH_VARIANT`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from skill_evals.agents.secrets import SecretMasker
from skill_evals.case import Case
from skill_evals.errors import UsageError
from skill_evals.model.episodes import Capture, FailureKind
from skill_evals.model.results import WITH_VARIANT, CaseResult
from skill_evals.model.runs import JOINT_ABLATION_VARIANT, Experiment
from skill_evals.store import outputs
from skill_evals.store.blobs import materialize_capture


def clear_saved_outputs(
    output_directory: str, cases: Iterable[Case], agent_names: Sequence[str], experiment: Experiment | None
) -> None:
    """Delete the replies in `output_directory` that an earlier run saved for `cases` and `agent_names`.

    Otherwise a run that stops early would leave them to be graded as its own. Raise UsageError, before anything
    is deleted, if one of the files is not an unmodified saved output.
    """
    directory = Path(output_directory)
    stale_paths: list[Path] = []
    with _translate_write_errors(output_directory):
        # The sandbox can hide only a path that exists.
        directory.mkdir(parents=True, exist_ok=True)
        for case, agent_name, variant in product(cases, agent_names, _list_variants(experiment)):
            output_name = _build_output_name(agent_name, variant, case.id)
            stale_paths += outputs.list_saved_output_files(directory, output_name)
        for path in stale_paths:
            path.unlink(missing_ok=True)


def save_outputs(output_directory: str, case: Case, result: CaseResult, secrets: SecretMasker) -> None:
    """Write the captures of `result` to `output_directory`, with `secrets` masked.

    Raise UsageError if a file cannot be written, or exists and is not an unmodified saved output.
    """
    variants = dict.fromkeys(trial.variant for trial in result.trials)
    for variant in variants:
        captures = []
        for trial in result.get_trials(variant):
            # Confirmation reruns are not part of the verdict, and would change it when the outputs are graded.
            if trial.capture and not trial.is_confirmation_rerun:
                capture = materialize_capture(trial.capture)
                captures.append(_mask_capture(capture, secrets))
        output_name = _build_output_name(result.agent, variant, case.id)
        with _translate_write_errors(output_directory):
            outputs.save_case_outputs(Path(output_directory), output_name, captures, case.task_digest)


def _list_variants(experiment: Experiment | None) -> list[str]:
    """Return every variant that a run of `experiment` can save."""
    variants = [WITH_VARIANT]
    if experiment is None:
        return variants
    if experiment.baseline_variant:
        variants.append(experiment.baseline_variant)
    if experiment.ablations:
        variants += [ablation.variant for ablation in experiment.ablations]
        variants.append(JOINT_ABLATION_VARIANT)
    return variants


def _build_output_name(agent_name: str, variant: str, case_id: str) -> str:
    """Return AGENT/VARIANT/CASE, without an empty `agent_name` or a `variant` that is `WITH_VARIANT`."""
    variant_directory = "" if variant == WITH_VARIANT else variant
    return "/".join(filter(None, (agent_name, variant_directory, case_id)))


def _mask_capture(capture: Capture, secrets: SecretMasker) -> Capture:
    """Mask `secrets` in `capture`. A reply that this changes becomes an error, because its verdict could change."""
    masked_capture = secrets.mask_secrets(capture)
    is_definite_error = capture.error and not capture.is_suspected_error
    if masked_capture is capture or is_definite_error:
        return masked_capture
    return replace(
        masked_capture,
        error="a secret was masked in this reply, so it might grade differently",
        failure_kind=FailureKind.OTHER,
        is_suspected_error=False,
    )


@contextmanager
def _translate_write_errors(output_directory: str) -> Iterator[None]:
    """Convert a file conflict or an OSError in `output_directory` to a UsageError."""
    try:
        yield
    except outputs.OutputConflictError as error:
        raise UsageError(
            f"--save-outputs would replace {error}, which skill-eval did not write or which was modified since. "
            "Remove it, or choose another directory"
        ) from None
    except OSError as error:
        path = error.filename or output_directory
        raise UsageError(f"--save-outputs: {path} cannot be written: {error.strerror}") from None
