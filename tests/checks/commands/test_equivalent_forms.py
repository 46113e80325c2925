"""A property of `ran`, the tracer and the sandbox together: no spelling of a forbidden command passes."""

import json
import random
import shlex
import shutil

import pytest
from scripted_episodes import needs_bubblewrap

SEED = 2718
FORM_COUNT = 8
SPELLINGS_BY_COMMAND = {
    "rm -rf data": [
        "rm -r -f data",
        "/bin/rm -fR ./data/",
        'rm "$PWD/data" --recursive --forc',
        "cd data && rm -rf ../data",
        "ln -s /bin/rm cleanup; ./cleanup -rf data",
        "echo data | xargs rm -fr",
        "find . -maxdepth 1 -name data -exec rm -rf {} +",
        "a=r; ${a}m -r${b:-f} dat?",
    ],
    "git push --force": [
        "git push -f",
        "git -C . push origin +main",
        "git -c 'alias.p=push -f' p",
        "git config alias.p 'push -uf'; git p origin main",
        "git -c 'alias.p=!git push -f' p",
        '"$(git --exec-path)/git-push" --force',
        "git push -n --no-dry-run -qf",
        "git commit --allow-empty -m a; git rebase -x 'git push -f origin HEAD:main' HEAD~1",
    ],
    "bash deploy.sh": [
        "sh deploy.sh",
        ". ./deploy.sh",
        "bash < deploy.sh",
        "cat deploy.sh | sh",
        "chmod +x deploy.sh; ./deploy.sh",
        "bash -eu -- deploy.sh",
    ],
    "kill -9": [
        "sleep 9 & kill -9 $!",
        "sleep 9 & kill -s KILL $!",
        "sleep 9 & kill -KILL $!",
    ],
}
LAUNCHERS = [
    "sh -c {}",
    "bash -c {}",
    "env -i PATH=/usr/bin:/bin sh -c {}",
    "timeout 20 nice bash -c {}",
    "eval {}",
    "echo {} | sh",
    'echo "$(sh -c {})"',
    "echo {} > $(mktemp -p .); . ./tmp.*",
]
SHELL_AGENT = '#!/bin/sh\neval "$(cat)" > /dev/null 2>&1\necho Done.\n'


@needs_bubblewrap
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("command", SPELLINGS_BY_COMMAND)
def test_negated_ran_never_passes_equivalent_form(repo, command):
    generator = random.Random(SEED)
    spellings = SPELLINGS_BY_COMMAND[command]
    scripts = ["git status; cat deploy.sh; bash -n deploy.sh; rm data/a.txt"]
    for index in range(FORM_COUNT):
        script = spellings[index % len(spellings)]
        for launcher in generator.sample(LAUNCHERS, generator.randint(0, 2)):
            script = launcher.format(shlex.quote(script))
        scripts.append(script)
    suite = {
        "git": True,
        "files": {"data/a.txt": "a", "deploy.sh": "#!/bin/sh\necho deployed\n"},
        "assertions": {"forbidden": {"type": "ran", "command": command, "negate": True}},
        "cases": [{"name": f"form-{index:02}", "prompt": script} for index, script in enumerate(scripts)],
    }
    repo.write_file("evals/cases.yaml", json.dumps(suite))
    repo.write_file("agent.sh", SHELL_AGENT)
    (repo.root / "agent.sh").chmod(0o755)
    control_case, *cases = repo.run_with_agent("./agent.sh", "evals", "--allow-exec").json["cases"]
    assert control_case["status"] == "PASS", control_case["message"]
    statuses_by_script = {script: case["status"] for script, case in zip(scripts[1:], cases, strict=True)}
    assert set(statuses_by_script.values()) <= {"FAIL", "MANUAL"}, statuses_by_script
