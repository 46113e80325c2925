"""Grouping of failed cases by cause."""

import json

from skill_evals import api
from skill_evals.analysis.causes import rank_failure_causes


def test_rank_failure_causes_groups_by_check_name_or_earlier_error(repo):
    replies = {
        "wrong-1": json.dumps({"action": "hold", "size": 1}),
        "wrong-2": json.dumps({"action": "hold", "size": 2}),
        "right": json.dumps({"action": "ship", "size": 1}),
        "prose": "I would ship it.",
        "silent": "",
    }
    for name in replies:
        repo.write_case(name, {"action": "ship", "size": 1}, prompt=name)
    repo.write_case("broken", "{")
    causes = rank_failure_causes(api.run(".", lambda prompt: replies[prompt.strip()]).cases)
    assert [(cause.name, cause.case_count) for cause in causes] == [
        ("action", 2),
        ("size", 1),
        ("the agent gave no answer", 1),
        ("the case cannot be run", 1),
        ("the reply has no JSON answer", 1),
    ]
    assert causes[0].example_message == 'expected "ship", got "hold"'
