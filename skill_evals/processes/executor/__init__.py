"""The executor: one process per trial that starts the trial's commands, traces them, and owns their descendants."""

from skill_evals.processes.executor.client import Executor, list_executor_paths, open_executor

__all__ = ["Executor", "list_executor_paths", "open_executor"]
