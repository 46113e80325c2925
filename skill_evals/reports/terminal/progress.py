"""The live progress bar, which is displayed only on a terminal."""

import threading
from collections import Counter, deque

from rich.console import Console as RichConsole
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.segment import Segment, Segments

from skill_evals.model.results import Status
from skill_evals.reports.terminal.console import STATUS_STYLES, Console

_REFRESH_INTERVAL_SECONDS = 0.1


class ProgressBar:
    """A progress bar for `case_count` cases. Until it is closed, the lines of `console` are printed above it."""

    def __init__(self, console: Console, case_count: int) -> None:
        self._console = console
        self._status_counts: Counter[Status] = Counter()
        self._is_counting_trials = False
        self._pending_lines: deque[str] = deque()
        self._progress = Progress(
            BarColumn(24),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            TimeRemainingColumn(compact=True),
            TextColumn("left"),
            console=RichConsole(file=console.stream),
            transient=True,
            auto_refresh=False,
        )
        self._task_id = self._progress.add_task("", total=case_count)
        self._progress.start()
        console.write = self._pending_lines.append
        self._close_requested = threading.Event()
        self._refresh_thread = threading.Thread(target=self._refresh_until_closed, daemon=True)
        self._refresh_thread.start()

    def advance(self, status: Status) -> None:
        """Count a case that finished with `status`."""
        self._status_counts[status] += 1
        increment = 0 if self._is_counting_trials else 1
        self._progress.update(self._task_id, advance=increment, description=self._format_status_counts())

    def update_trial_progress(self, completed_count: int, expected_count: int) -> None:
        """Measure progress in trials from now on. This suits a benchmark, whose cases all finish at its end."""
        self._is_counting_trials = True
        self._progress.update(self._task_id, completed=completed_count, total=expected_count)

    def close(self) -> None:
        """Print the pending lines, remove the bar, and restore direct output on the console."""
        self._close_requested.set()
        self._refresh_thread.join()
        self._progress.stop()
        self._console.write = self._console.stream.write

    def _format_status_counts(self) -> str:
        """Return the non-zero status counts, in rich's markup."""
        parts = []
        for status in Status:
            count = self._status_counts[status]
            if count:
                parts.append(f"[{STATUS_STYLES[status]}]{count} {status.lower()}[/]")
        return " ".join(parts)

    def _refresh_until_closed(self) -> None:
        """Print the pending lines in batches, because a redraw for each case would take longer than grading it."""
        is_closing = False
        while not is_closing:
            is_closing = self._close_requested.wait(_REFRESH_INTERVAL_SECONDS)
            lines = [self._pending_lines.popleft() for _ in range(len(self._pending_lines))]
            if lines:
                segments = Segments([Segment("".join(lines))])
                self._progress.console.print(segments, crop=False)
            self._progress.refresh()
