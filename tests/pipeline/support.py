"""Function agents for the cases that `Repo.write_cases` creates, and a shortcut to run them in-process."""

import json

from repo import SHIP_REPLY

import skill_evals

CORRECT_REPLY = json.dumps(SHIP_REPLY)
WRONG_REPLY = "{}"


def run_suite(agent, **settings):
    """Run the cases in `evals` on `agent` with `settings`, one call at a time."""
    return skill_evals.run("evals", agent, settings=skill_evals.Settings(jobs=1, **settings))


def make_agent(*, failing=(), raising=()):
    """Return an agent that is wrong on the case indexes in `failing`, raises on `raising`, and is otherwise correct."""

    def generate_reply(prompt):
        last_word = prompt.split()[-1]
        case_index = int(last_word.rstrip("."))
        if case_index in raising:
            raise RuntimeError("agent crashed")
        if case_index in failing:
            return WRONG_REPLY
        return CORRECT_REPLY

    return generate_reply


def make_scripted_agent(replies):
    """Return an agent that gives the next element of `replies` on each call."""
    reply_iterator = iter(replies)

    def generate_reply(prompt):
        return next(reply_iterator)

    return generate_reply
