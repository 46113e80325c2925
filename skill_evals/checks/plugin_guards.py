"""Guards that turn an omission in a plugin's predicate class into an error instead of a wrong verdict.

The built-in predicates test the completeness of their evidence themselves, and are not guarded.
"""

from annotationlib import Format, get_annotations
from functools import wraps

import msgspec
from msgspec.structs import replace

from skill_evals.checks.base import (
    Check,
    CheckContext,
    CheckRequirements,
    EvidenceKind,
    OperandError,
    Predicate,
    TurnPredicate,
)
from skill_evals.checks.completeness import require_complete_evidence
from skill_evals.checks.plugin_context import AccessLog, PluginContext
from skill_evals.checks.predicates.values import NonEmptyCheck
from skill_evals.errors import CheckError
from skill_evals.model.results import CheckResult, Status
from skill_evals.text.field_paths import MISSING

_EMPTY_ANSWER_KEYS_MESSAGE = "`answer_keys` must not be empty: the keys distinguish the answer from other JSON"


def reject_reserved_fields(predicate_class: type[Predicate]) -> None:
    """Raise TypeError if `predicate_class` redeclares a field of `Check`, whose value the loader would overwrite.

    The operand `turn` is reserved for a `TurnPredicate`, because any other class would be graded on the last turn.
    """
    if "turn" in predicate_class.__struct_encode_fields__ and not issubclass(predicate_class, TurnPredicate):
        raise TypeError(f"the operand turn of {predicate_class.__name__} is reserved. Subclass TurnPredicate instead")
    for base in predicate_class.__mro__:
        if base is Check:
            continue
        for field_name in get_annotations(base, format=Format.FORWARDREF):
            if field_name in Check.__struct_fields__:
                raise TypeError(
                    f"the field {base.__name__}.{field_name} is reserved."
                    f" Use another attribute name with msgspec.field(name={field_name!r})"
                )


def install_validation_guard(predicate_class: type[Predicate]) -> None:
    """Wrap the `validate` method of `predicate_class`, so that a defect outside `grade` is reported at load time.

    Selection, scheduling, lint rules and reports call `get_requirements` and `describe`, and expect no exception.
    """
    validate = predicate_class.validate

    @wraps(validate)
    def validate_with_guards(predicate: Predicate) -> None:
        try:
            validate(predicate)
            requirements: object = predicate.get_requirements()
            predicate.describe()
        except OperandError:
            raise
        except (Exception, SystemExit) as error:
            raise OperandError("schema", (), f"check type `{predicate.type}` raised {error!r}") from error
        _validate_requirements(predicate, requirements)

    predicate_class.validate = validate_with_guards  # type: ignore[assignment]


def _validate_requirements(predicate: Predicate, requirements: object) -> None:
    """Raise OperandError unless `requirements` is a `CheckRequirements` whose fields have their declared types.

    A string in place of a tuple, as in `watched_programs=("git")`, would otherwise be read as a tuple of letters.
    """
    message = f"check type `{predicate.type}` returned {requirements!r} from get_requirements()"
    if not isinstance(requirements, CheckRequirements):
        raise OperandError("schema", (), message, "It must return a CheckRequirements")
    try:
        msgspec.convert(msgspec.to_builtins(requirements), CheckRequirements)
    except (msgspec.ValidationError, TypeError) as error:
        raise OperandError("schema", (), message, str(error)) from None
    if not all(isinstance(kind, EvidenceKind) for kind in requirements.evidence):
        raise OperandError("schema", (), message, "`evidence` must contain members of EvidenceKind")
    if any(len(name.split()) != 1 for name in requirements.watched_programs):
        raise OperandError("schema", (), message, "`watched_programs` must contain program names, without arguments")
    if requirements.answer_keys is not None and not requirements.answer_keys:
        raise OperandError("schema", (), message, _EMPTY_ANSWER_KEYS_MESSAGE)


def install_grade_guard(predicate_class: type[Predicate]) -> None:
    """Wrap the `grade` method of `predicate_class`, so that it raises CheckError where it would misread its input.

    That is when it reads evidence that is undeclared or was not recorded, passes on incomplete evidence, or ignores
    `negate` or `turn`. If it declares `answer_keys` and the reply has no valid JSON, the check fails without a call of
    `grade`.
    """
    grade = predicate_class.grade

    @wraps(grade)
    def grade_with_guards(predicate: Predicate, context: CheckContext) -> CheckResult:
        if isinstance(context, PluginContext):  # A guarded subclass is calling its base class.
            return grade(predicate, context)
        requirements = predicate.get_requirements()
        if isinstance(predicate, TurnPredicate) and requirements.turn != predicate.turn:
            raise CheckError(
                f"turn is {predicate.turn}, but the check's get_requirements() sets turn={requirements.turn}"
            )
        if requirements.answer_keys is not None and not requirements.answer_keys:
            raise CheckError(_EMPTY_ANSWER_KEYS_MESSAGE)
        if requirements.answer_keys and context.answer.value is MISSING:
            # Without JSON, a built-in check returns the same FAIL for any `field`.
            return NonEmptyCheck(name=predicate.name, field="answer").grade(context)
        plugin_context = PluginContext(context, requirements)
        result = grade(predicate, plugin_context)
        if plugin_context.access_log.errors:  # `grade` caught the exception.
            raise plugin_context.access_log.errors[0]
        if isinstance(result, CheckResult):  # The grader reports any other return type.
            if predicate.negate:
                non_negated_result = grade(replace(predicate, negate=False), plugin_context)
                _require_negation(result, non_negated_result)
            _require_conclusive_reads(result, requirements, context, plugin_context.access_log)
        return result

    predicate_class.grade = grade_with_guards  # type: ignore[assignment]


def _require_conclusive_reads(
    result: CheckResult, requirements: CheckRequirements, context: CheckContext, access_log: AccessLog
) -> None:
    """Raise CheckError if `result` is a PASS, and a kind of evidence in `access_log` is incomplete in `context`."""
    if result.status is not Status.PASS:
        return
    for kind in EvidenceKind:
        if kind not in access_log.kinds:
            continue
        try:
            require_complete_evidence(kind, requirements, context)
        except CheckError as error:
            raise type(error)(f"cannot pass, because {kind} is incomplete: {error}") from None


def _require_negation(result: CheckResult, non_negated_result: CheckResult) -> None:
    """Raise CheckError if `negate` had no effect: `result` was graded with it, and `non_negated_result` without."""
    if result.status is not non_negated_result.status or result.status is Status.ERROR:
        return
    # A MANUAL result is negated through the expected answers of its questions. Without any, a person decides.
    if result.status is Status.MANUAL and (not result.questions or result.questions != non_negated_result.questions):
        return
    raise CheckError(
        f"the check ignores negate: its grade() returns {result.status} both with and without it."
        " It must return self.build_result(...), or raise CheckError if the evidence is insufficient"
    )
