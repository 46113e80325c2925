"""The commands, file reads and gaps of a trial, and the limits on how many are stored."""

from dataclasses import dataclass

from msgspec.structs import replace

from skill_evals.model import limits
from skill_evals.model.evidence import CommandGap, CommandRun, FileRead

MAX_STORED_COMMANDS = 5000
MAX_STORED_ARGUMENT_CHARACTERS = 4 * limits.MB
MAX_STORED_FILE_READS = 20_000
MAX_STORED_GAPS = 200


@dataclass(eq=False)
class CommandNode:
    """A command in the tree of commands. `sequence_number` orders the commands by their start."""

    run: CommandRun
    sequence_number: int
    parent: CommandNode | None
    depth: int


class CommandLog:
    """Collects commands and gaps. Exceeding a limit adds a gap."""

    def __init__(self) -> None:
        self._nodes: list[CommandNode] = []
        self._gaps: dict[CommandGap, None] = {}

    def add_command(self, run: CommandRun, sequence_number: int, parent: CommandNode | None = None) -> CommandNode:
        """Add `run` as a child of `parent`, at the position `sequence_number`, and return its node."""
        depth = parent.depth + 1 if parent else 0
        node = CommandNode(run, sequence_number, parent, depth)
        self._nodes.append(node)
        return node

    def add_gap(self, gap: CommandGap) -> None:
        """Add `gap`, unless an equal one exists."""
        if len(self._gaps) >= MAX_STORED_GAPS and gap not in self._gaps:
            gap = CommandGap(f"the record has more than {MAX_STORED_GAPS} gaps", turn=gap.turn)
        self._gaps[gap] = None

    @property
    def gaps(self) -> tuple[CommandGap, ...]:
        return tuple(self._gaps)

    def select_commands(self) -> tuple[CommandRun, ...]:
        """Return the commands in order. Beyond the limits, omit the most deeply nested ones."""
        stored_nodes: list[CommandNode] = []
        character_count = 0
        for node in sorted(self._nodes, key=lambda node: node.depth):
            character_count += sum(map(len, node.run.argv))
            if len(stored_nodes) < MAX_STORED_COMMANDS and character_count <= MAX_STORED_ARGUMENT_CHARACTERS:
                stored_nodes.append(node)
            else:
                reason = (
                    f"the agent's commands are over the limit of {MAX_STORED_COMMANDS:,} runs "
                    f"or {MAX_STORED_ARGUMENT_CHARACTERS // limits.MB} MB of arguments"
                )
                self.add_gap(CommandGap(reason, turn=node.run.turn))
        stored_nodes.sort(key=lambda node: (node.run.turn, node.sequence_number))
        indexes: dict[CommandNode | None, int] = {node: index for index, node in enumerate(stored_nodes)}
        return tuple(replace(node.run, parent_index=indexes.get(node.parent)) for node in stored_nodes)

    def select_file_reads(self, reads: list[FileRead]) -> tuple[FileRead, ...]:
        """Return the distinct `reads` in order, up to the limit."""
        distinct_reads = list(dict.fromkeys(reads))
        for turn in {read.turn for read in distinct_reads[MAX_STORED_FILE_READS:]}:
            self.add_gap(CommandGap(f"the agent read more than {MAX_STORED_FILE_READS:,} files", turn=turn))
        return tuple(distinct_reads[:MAX_STORED_FILE_READS])


def build_stdin_gap(program_name: str, turn: int) -> CommandGap:
    """Return the gap for a run of the fake `program_name` in `turn` whose standard input is incomplete."""
    reason = f"the standard input of the fake {program_name} was not recorded to its end"
    return CommandGap(reason, "named programs", program_name, turn)
