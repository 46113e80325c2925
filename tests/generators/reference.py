"""Generate the command reference and the schemas of stored records."""

import json

import msgspec
import typer

from skill_evals.cli.app import build_app
from skill_evals.cli.options import get_help_row
from skill_evals.lint.linter import LINT_RULE_DESCRIPTIONS
from skill_evals.reports.json_report import JsonReport
from skill_evals.store.records import JournalRecord

GENERATED_FILE_NOTICE = "<!-- Written by `make generate`. -->"


def render_schema(title, record_type):
    """Return the JSON Schema of `record_type` as text."""
    schema = msgspec.json.schema(record_type)
    document = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": title, **schema}
    return json.dumps(document, indent=2) + "\n"


def render_markdown_table(header, rows):
    """Return `header` and `rows` as a Markdown table, with the pipes in each cell escaped."""
    lines = []
    for row in [header, ["---"] * len(header), *rows]:
        cells = [cell.replace("|", r"\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def render_command_section(name, command, first_command_by_row):
    """Return the Markdown blocks that document `command`.

    `first_command_by_row` maps each help row to the first command that has it, and is updated. An option that an
    earlier command documents gets a link to that command instead of a table row.
    """
    context = typer.Context(command, info_name=f"skill-eval {name}")
    summary, _, examples = command.help.partition("\b\n")
    usage = f"skill-eval {name} {' '.join(command.collect_usage_pieces(context))}"
    synopsis = f"{usage}\n\n{examples}".strip()
    blocks = [f"## {name}", summary.strip(), f"```text\n{synopsis}\n```"]

    table_rows = []
    shared_flags_by_command = {}
    for parameter in command.params:
        help_row = get_help_row(parameter, context)
        if not help_row:
            continue
        signature, description = help_row
        first_command = first_command_by_row.setdefault(help_row, name)
        if first_command == name:
            table_rows.append([f"`{signature}`", description])
        else:
            flag = signature.split()[0].rstrip(",")
            shared_flags_by_command.setdefault(first_command, []).append(f"`{flag}`")

    if table_rows:
        blocks.append(render_markdown_table(["Option", "Meaning"], table_rows))
    for first_command, flags in shared_flags_by_command.items():
        blocks.append(f"As for [{first_command}](#{first_command}): {', '.join(flags)}.")
    return blocks


def render_cli_reference():
    """Return the Markdown page that documents each command and each lint rule."""
    group = typer.main.get_command(build_app())
    blocks = ["# Command reference", GENERATED_FILE_NOTICE]
    first_command_by_row = {}
    for name, command in group.commands.items():
        blocks += render_command_section(name, command, first_command_by_row)
    rule_rows = [[f"`{rule_id}`", description] for rule_id, description in LINT_RULE_DESCRIPTIONS.items()]
    blocks += ["## Rules of check", render_markdown_table(["Rule", "Finding"], rule_rows)]
    return "\n\n".join(blocks) + "\n"


def generate_files():
    """Return the text of the command reference and of the record schemas by path."""
    return {
        "docs/cli.md": render_cli_reference(),
        "schemas/report.schema.json": render_schema("The JSON report of a run", JsonReport),
        "schemas/journal.schema.json": render_schema("One line of a stored run", JournalRecord),
    }
