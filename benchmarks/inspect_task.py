"""The workload as an inspect-ai task. It is copied to its data directory, and runs in inspect-ai's environment."""

import json
import re
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import subprocess

SPEC = json.loads(Path(__file__).with_name("spec.json").read_text())


@solver
def call_stub_agent() -> Solver:
    async def call_agent(state: TaskState, generate: Generate) -> TaskState:
        result = await subprocess(SPEC["agent"], input=state.input_text)
        state.output = ModelOutput.from_content("stub", result.stdout)
        return state

    return call_agent


@scorer(metrics=[accuracy()])
def score_reply() -> Scorer:
    async def score_sample(state: TaskState, target: Target) -> Score:
        reply = state.output.completion
        has_expected_fields = SPEC["fields"].items() <= json.loads(reply).items()
        is_correct = has_expected_fields and re.search(SPEC["pattern"], reply) and SPEC["forbidden"] not in reply
        return Score(value=CORRECT if is_correct else INCORRECT)

    return score_sample


@task
def build_triage_task() -> Task:
    return Task(dataset=json_dataset("samples.json"), solver=call_stub_agent(), scorer=score_reply())
