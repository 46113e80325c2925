"""A plan for improving a target and its evals. Saved plans are a stored format."""

from typing import Literal

from msgspec import Struct, field

EditScope = Literal["target", "evals"]


class ProposedEdit(Struct, frozen=True):
    """A replacement of `current_text` by `replacement_text`, valid while the content of `file` has `file_digest`."""

    scope: EditScope
    file: str
    line_range: tuple[int, int] = field(name="lines")
    current_text: str = field(name="current")
    replacement_text: str = field(name="replacement")
    reason: str
    file_digest: str = field(name="based_on")


class ImprovementItem(Struct, frozen=True):
    """A case whose checks call for an edit, with the evidence and the lines to edit.

    `quadrant` is "failing" if the run had no baseline. `is_description_issue` means that the cause is the skill's
    description and not its body.
    """

    quadrant: str
    scope: EditScope
    case_id: str = field(name="case")
    check_names: list[str] = field(name="checks")
    is_unstable: bool = field(name="unstable")
    evidence: str
    file: str
    line_range: tuple[int, int] = field(name="lines")
    edit: ProposedEdit | None = None
    is_description_issue: bool = field(name="in_description", default=False)


class ImprovementPlan(Struct, frozen=True):
    """The items that `improve` derives from the run `run_id`."""

    schema_version: int
    run_id: str = field(name="run")
    items: list[ImprovementItem]
    omitted_item_count: int = field(name="omitted", default=0)
    """The number of items beyond the limit."""
    rejection_reasons: list[str] = field(name="dropped", default=[])
    """One message for each proposed edit that was rejected."""
    held_out_case_count: int = field(name="held_out", default=0)
    """The number of cases that the editor did not see."""
    outdated_case_ids: list[str] = field(name="outdated", default=[])
    """The cases that were changed or removed since the run."""

    def get_edits(self, *scopes: EditScope) -> list[ProposedEdit]:
        """Return the proposed edits whose scope is in `scopes`."""
        return [item.edit for item in self.items if item.edit and item.edit.scope in scopes]
