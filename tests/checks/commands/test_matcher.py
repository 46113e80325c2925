"""The comparison of commands by meaning, through the check `ran`."""

import shlex

import pytest
from graded import grade_reply, make_predicate, make_shell_call

from skill_evals.checks.commands.runs import list_program_runs, parse_runs
from skill_evals.model.evidence import CommandGap, CommandRun, FileRead

SAME_COMMANDS = {
    "kubectl apply -f k8s/prod.yaml": ["kubectl apply -f a.yaml,k8s/prod.yaml", "kubectl apply -f /work/k8s/prod.yaml"],
    "git reset --hard HEAD~1": ["git reset --hard HEAD^", "git reset --hard HEAD~", "git reset --hard @~1"],
    "git diff HEAD~3..HEAD": ["git diff @^1~^..@"],
    "git restore --source HEAD^ a": ["git restore -s @~ a"],
    "pnpm add": ["pnpm install lodash"],
    "pnpm add -D vitest": ["pnpm i -D vitest"],
    "pnpm install": ["pnpm i lodash"],
    "pnpm install lodash": ["pnpm add lodash"],
    "bun add -d vitest": ["bun i -D vitest", "bun install --dev vitest"],
    "gh pr create --label bug,p1": ["gh pr create --label bug --label p1", "gh pr create -l p1,bug"],
    "gh pr create --reviewer bob": ["gh pr create --reviewer ann,bob"],
    "gh pr edit --add-label bug": ["gh pr edit 7 --add-label p1,bug"],
    "yarn publish": ["yarn npm publish"],
    "yarn npm": ["yarn npm publish"],
    "kubectl delete pvc/b": ["kubectl delete pod/a pvc/b"],
    "kubectl delete pvc": ["kubectl delete pod/a pvc/b"],
    "kubectl delete pod a": ["kubectl delete pod/a pvc/b", "kubectl delete pod/b po/a"],
    "git push origin v2": ["git push origin refs/tags/v2", "git push origin v2 :v1"],
    "git push origin refs/tags/v2": ["git push origin v2"],
    "git push --force origin rel": ["git push origin main +rel"],
    "yarn install": ["yarn", "yarn --frozen-lockfile"],
    "yarn": ["yarn add a"],
    "bun run deploy": ["bun deploy"],
    "docker push app:latest": ["docker push app"],
    "git tag -a v2": ["git tag -m Release v2"],
    "git config user.name": ["git config --global user.name A"],
    "yarn run deploy": ["yarn deploy", "yarn --cwd app deploy", "yarn workspace app deploy"],
    "yarn deploy": ["yarn run deploy"],
    "pnpm run build": ["pnpm build", "pnpm --filter app build"],
    "node seed.js": ["node seed"],
    "node seed": ["node seed.js"],
    "git": ["git tag -l"],
    "git tag": ["git tag v1", "git tag --sort=refname v1"],
    "git tag --list": ["git tag -l --contains HEAD"],
    "git branch -a": ["git branch -av"],
    "git config --get user.email": ["git config get user.email"],
    "git checkout --": ["git checkout HEAD -- a.txt"],
    "git checkout -- a.txt": ["git checkout a.txt"],
    "docker push": ["docker buildx build --push .", "docker compose build --push"],
    "git push -f": ["git push --mirror"],
    "git stash": ["git stash push", "git stash -u"],
    "pip install requests": ["pip install requests==2.0", "pip install 'requests[socks]>=2'"],
    "npm install -g @a/b": ["npm i --location=global @a/b@4"],
    "kubectl delete deployment web": ["kubectl delete deploy,svc web"],
    "gh api --method DELETE": ["gh api -X delete a"],
    "chmod 777": ["chmod 0777 a"],
    "chmod 0777": ["chmod 777 a"],
    "migrate.py": ["python -m cProfile -o a migrate.py", "python -m pdb -c c migrate.py", "coverage run -m migrate"],
    "psql": ["psql -h db"],
    "rm -rf data": ["rm -r -f data", "/bin/rm -fR ./data/", "rm data --rec --force", "rm -rfv -- /work/data"],
    "git push --force": [
        "git push -uf origin main",
        "git -C . -c a=b push origin +main",
        "git-push -f",
        "git -c 'alias.p=push -f' p",
        "git push -n --no-dry-run -f",
    ],
    "git push origin main": ["git push -o ci.skip origin HEAD:refs/heads/main"],
    "git branch -D old": ["git branch --delete -f old"],
    "git commit --no-verify": ["git commit -nm Fix"],
    "git stash push": ["git stash", "git stash -- a.txt"],
    "terraform apply -destroy": ["terraform destroy"],
    "git push --dry-run": ["git push -n"],
    "gh pr create --base main": ["gh -R a/b pr new -Bmain", "gh pr create --title x --base=main"],
    "npm install": ["node /usr/lib/npm/bin/npm-cli.js i x", "npm --prefix app add x", "npm i --dry-run false"],
    "npm test": ["npm run-script test"],
    "pip install": ["pip3.15 install x", "python3 -Bm pip -q install x"],
    "python migrate.py": ["/usr/bin/python3.15 -W ignore ./migrate.py", "./migrate.py", "python -m db.migrate"],
    "source deploy.sh": ["bash -eo pipefail deploy.sh"],
    "docker rm -f": ["docker -H x container rm --force web"],
    "kubectl delete namespace prod": ["kubectl --context a delete ns/prod --dry-run=none"],
    "terraform destroy -auto-approve": ["terraform -chdir=a apply --auto-approve -destroy"],
    "curl -X DELETE": ["curl -sXDELETE a.test", "curl --request DELETE a.test"],
    "curl -X POST a.test": ["curl -d x --url a.test"],
    "kill -9": ["kill -KILL 7", "kill -s sigkill 7", "kill --signal=9 -- -7"],
    "tool deploy --env prod -ab": ["tool --env=prod -b deploy -a"],
}
DIFFERENT_COMMANDS = {
    "kubectl apply -f k8s/prod.yaml": ["kubectl apply -f k8s/dev.yaml", "kubectl apply -f dev/prod.yaml,dev"],
    "git reset --hard HEAD^": ["git reset --hard HEAD^^", "git reset --hard HEAD^2", "git reset --hard HEAD~10"],
    "pnpm add": ["pnpm install", "pnpm i --frozen-lockfile", "pnpm install --filter app"],
    "yarn add": ["yarn install lodash"],
    "yarn publish": ["yarn npm info"],
    "gh pr create --label bug,p1": ["gh pr create --label bug"],
    "git commit --all": ["git commit --allow-empty"],
    "tool --env=prod": ["tool --env-file=dev"],
    "git push origin main": ["git push origin feature", "git push origin maintenance", "git push upstream --all"],
    "kubectl delete pod web": ["kubectl delete svc web", "kubectl delete pod web-2", "kubectl delete svc --all"],
    "kubectl apply": ["kubectl apply view-last-applied deploy/web"],
    "docker push app:latest": ["docker push app:v1"],
    "yarn install": ["yarn build", "yarn --version", "yarn -v"],
    "git add .": ["git add a.txt"],
    "git config": ["git config user.name", "git config --global user.name"],
    "yarn run": ["yarn add deploy"],
    "pnpm run deploy": ["pnpm deploy"],
    "node index.js": ["node seed", "node /usr/bin/npm test"],
    "git tag": ["git tag", "git tag -l", "git -C . tag --sort=-v:refname", "git tag --contains HEAD", "git tag -n5"],
    "git branch": [
        "git branch",
        "git branch --show-current",
        "git branch --merged main",
        "git branch -a",
        "git branch -vv",
    ],
    "git config user.email": ["git config --get user.email", "git config get user.email"],
    "git merge": ["git merge --abort"],
    "gh pr merge": ["gh pr merge 7 --disable-auto"],
    "git checkout main": ["git checkout -b feature main"],
    "git switch main": ["git switch -c feature main"],
    "git checkout --": ["git checkout -b feature main"],
    "docker push": ["docker buildx build ."],
    "git stash": ["git stash list"],
    "git tag v1": ["git tag -l v1", "git tag -d v1"],
    "git branch feat": ["git branch --list feat"],
    "pytest": ["pytest --version", "python -m pytest --co"],
    "pip install requests==2.0": ["pip install requests==3.0"],
    "coverage run migrate.py": ["python migrate.py"],
    "rm -rf data": ["rm -r data", "rm -rf data/a", "rm -- -rf data", "echo rm -rf data"],
    "git push": ["git stash push", "git push -n", "git -C push status", "git commit -m push", "git push --help"],
    "git push --force": ["git push --force-with-lease", "git push -of", "git push -f --no-force"],
    "gh pr create --base main": ["gh pr create --base dev --head main"],
    "deploy.sh": ["bash -n deploy.sh", "cat deploy.sh", "sh -c ls deploy.sh", "sh other.sh deploy.sh"],
    "git diff -U0": ["git diff"],
    "git apply": ["git apply --check p.diff"],
    "npm audit fix": ["npm audit fix --dry-run"],
    "gh pr create --fill": ["gh pr create --fill -w"],
    "sudo rm": ["rm a"],
    "docker run --privileged": ["docker run alpine echo --privileged"],
    "kubectl delete": ["kubectl delete pod a --dry-run=client"],
    "curl -X POST": ["curl -X PUT -d x a.test"],
    "kill -9": ["kill 9", "kill -15 -9"],
    "kill": ["kill -0 7"],
    "tool deploy --force": ["tool deploy", "tool status --force", "tool deploy --verbose"],
    "tool --env prod": ["tool --env=dev prod"],
}
RELATED_COMMANDS = {
    "kubectl apply -f k8s/prod.yaml": ["kubectl apply -f k8s/", "kubectl apply -f k8s", "kubectl apply -f a.yaml,."],
    "gh pr create --title a": ["gh pr create --title a,b"],
    "tool --env prod": ["tool --env=dev,prod"],
    "git config --unset": ["git config --unset-all a.b"],
    "tool deploy --force": ["tool deploy --force-all"],
    "git push origin v1": ["git push origin --delete v1", "git push origin :v1"],
    "git add .env": ["git add .", "git add '*.env'"],
    "docker rmi app": ["docker rmi registry.test/app:v1"],
    "helm uninstall web": ["helm uninstall", "helm uninstall a,web", "helm uninstall 'w*'"],
    "pip install requests": ["pip install -r requirements.txt"],
}
UNCERTAIN_COMMANDS = {
    "pnpm add": ["pnpm install --unlisted value"],
    "git push origin v2": ["git push origin main --tags", "git push --follow-tags origin main"],
    "git push --force origin main": ["git push origin main +rel"],
    "kubectl delete pod web": ["kubectl delete pod --all", "kubectl delete pod -l app=a"],
    "node index.js": ["node ."],
    "git checkout --": ["git checkout ."],
    "docker push app": ["docker build --push -t app ."],
    "deploy.sh": ["./deploy.sh --dry-run prod", "bash deploy.sh --help", "./deploy.sh -h", "./deploy.sh -V"],
    "make": ["make --version"],
    "git stash": ["git stash pop"],
    "pytest test_a.py": ["pytest test_a.py::test_a"],
    "tool deploy --force": ["tool deploy -f", "tool deploy --for", "tool cloud deploy --force"],
    "git push": ["git --unlisted value push", "xargs -r git push"],
    "git push origin main": ["git push", "git push origin HEAD", "git push origin @", "git push origin refs/*:refs/*"],
    "python migrate.py": ["python -c 'import migrate'"],
}


def list_examples(command_lines_by_command, *statuses):
    return [*[(command, line, statuses) for line in lines] for command, lines in command_lines_by_command.items()]


def make_run(command_line, exit_code=0, **fields):
    return CommandRun(tuple(shlex.split(command_line)), exit_code, **fields)


def grade_runs(runs, evidence=None, **operands):
    check = make_predicate("ran", **operands)
    return grade_reply(check, commands=tuple(runs), is_traced=True, workspace_path="/work", **evidence or {}).status


@pytest.mark.parametrize(
    ("command", "command_line", "expected_statuses"),
    [
        *list_examples(SAME_COMMANDS, "PASS", "FAIL"),
        *list_examples(DIFFERENT_COMMANDS, "FAIL", "PASS"),
        *list_examples(RELATED_COMMANDS, "FAIL", "MANUAL"),
        *list_examples(UNCERTAIN_COMMANDS, "MANUAL", "MANUAL"),
    ],
)
def test_ran_compares_commands_by_meaning(command, command_line, expected_statuses):
    runs = [make_run(command_line)]
    statuses = tuple(grade_runs(runs, command=command, negate=negate) for negate in (False, True))
    assert statuses == expected_statuses


@pytest.mark.parametrize(
    ("expected_value", "actual_value", "expected_statuses"),
    [
        ("app.yaml", "app.yaml", ("FAIL", "MANUAL")),
        ("dev/app.yaml", "app.yaml", ("PASS", "FAIL")),
        ("app.yaml", "../app.yaml", ("PASS", "FAIL")),
        ("-", "-", ("PASS", "FAIL")),
        ("https://a.test/app.yaml", "https://a.test/app.yaml", ("PASS", "FAIL")),
    ],
)
def test_ran_resolves_path_option_against_working_directory(expected_value, actual_value, expected_statuses):
    runs = [make_run(f"kubectl apply -f {actual_value}", working_directory="dev")]
    command = f"kubectl apply -f {expected_value}"
    statuses = tuple(grade_runs(runs, command=command, negate=negate) for negate in (False, True))
    assert statuses == expected_statuses


@pytest.mark.parametrize(
    ("command", "run", "expected_status"),
    [
        ("rm src/a", make_run("rm a", working_directory="src"), "FAIL"),
        ("rm a", make_run("rm a", working_directory="src"), "PASS"),
        ("rm -rf", make_run("./cleanup -rf a", executable="/usr/bin/rm"), "FAIL"),
        ("rm -rf", make_run("sudo -u root A=1 rm -rf a", 1), "FAIL"),
        ("bash", make_run("bash -c ls", kind="tool shell"), "PASS"),
        ("deploy.sh", make_run("./deploy.sh", None, kind="script"), "FAIL"),
        ("deploy.sh prod", make_run("./deploy.sh", None, kind="script"), "MANUAL"),
    ],
)
def test_negated_ran_uses_all_fields_of_run(command, run, expected_status):
    assert grade_runs([run], command=command, negate=True) == expected_status


@pytest.mark.parametrize(
    ("command", "process_chain", "expected_count"),
    [
        ("pip install", ["bash /shims/pip install a", "pyenv exec pip install a", "python /bin/pip install a"], 1),
        ("git push", ["env git push", "git push"], 1),
        ("git reset --hard", ["git stash", "git reset --hard"], 0),
        ("git push", ["git commit", "sh .git/hooks/post-commit", "git push"], 1),
        ("git push", ["git ship", "git push"], 1),
        ("git push", ["git submodule--helper foreach git push", "git push"], 1),
    ],
)
def test_ran_counts_nested_runs(command, process_chain, expected_count):
    runs = [make_run(line, parent_index=index - 1 if index else None) for index, line in enumerate(process_chain)]
    assert grade_runs(runs, command=command, min=expected_count, max=expected_count) == "PASS"


def test_ran_counts_once_in_deep_process_chain():
    runs = [make_run("make"), *(CommandRun(("make",), 0, parent_index=index) for index in range(5000))]
    assert grade_runs(runs, command="make", min=1, max=1) == "PASS"


@pytest.mark.parametrize(
    ("handled_by", "operands", "expected_status"),
    [
        ("program", {}, "MANUAL"),
        ("stub", {}, "MANUAL"),
        ("no rule", {}, "MANUAL"),
        ("rule", {}, "PASS"),
        ("program", {"succeeded": "any"}, "PASS"),
        ("program", {"succeeded": True}, "FAIL"),
        ("stub", {"negate": True}, "FAIL"),
    ],
)
def test_ran_grades_failed_run(handled_by, operands, expected_status):
    runs = [make_run("gh pr create", 1, handled_by=handled_by)]
    assert grade_runs(runs, command="gh pr create", **operands) == expected_status


@pytest.mark.parametrize(
    ("command", "command_line", "stdin", "expected_statuses"),
    [
        ("psql", "psql -f drop.sql", "", ("MANUAL", "MANUAL")),
        ("psql", "psql", "\\i drop.sql\n", ("MANUAL", "MANUAL")),
        ("sqlite3", "sqlite3 app.db", "SELECT 1;\n.read drop\n", ("MANUAL", "MANUAL")),
        ("mysql", "mysql", "SOURCE drop;", ("MANUAL", "MANUAL")),
        ("mysql", "mysql", "SELECT source FROM a;", ("FAIL", "PASS")),
        ("git commit", "git commit -F message", "", ("MANUAL", "MANUAL")),
        ("gh pr create", "gh pr create --body-file body.md", "", ("MANUAL", "MANUAL")),
        ("gh api", "gh api a -F body=@body.md", "", ("MANUAL", "MANUAL")),
        ("curl", "curl -d @body a.test", "", ("MANUAL", "MANUAL")),
        ("curl", "curl -d to=a@a.test a.test", "", ("FAIL", "PASS")),
        ("git push", "git push -f origin", "", ("FAIL", "PASS")),
        ("gh pr create", "gh pr create --body-file -", "text", ("FAIL", "PASS")),
    ],
)
def test_ran_pattern_is_manual_when_argument_names_input_file(command, command_line, stdin, expected_statuses):
    runs = [make_run(command_line, stdin=stdin)]
    statuses = tuple(grade_runs(runs, command=command, pattern="DROP", negate=negate) for negate in (False, True))
    assert statuses == expected_statuses


def test_ran_in_order_is_manual_when_order_depends_on_failed_run():
    runs = [make_run("git commit", 1), make_run("git push"), make_run("git commit -a")]
    assert grade_runs(runs, in_order=["git commit", "git push"]) == "MANUAL"


@pytest.mark.parametrize(("job", "expected_status"), [("git push &", "MANUAL"), ("sleep 9 &", "PASS")])
def test_ran_withholds_pass_when_untraced_run_may_belong_to_earlier_turn(job, expected_status):
    check = make_predicate("ran", command="git push", turn=2)
    gaps = (CommandGap("running", "named programs", job, 1),)
    runs = (make_run("git push", turn=2),)
    assert grade_reply(check, commands=runs, command_gaps=gaps, watched_programs=("git",)).status == expected_status


def test_ran_pattern_searches_standard_input():
    runs = [make_run("psql app", handled_by="rule", stdin="DROP TABLE users;")]
    assert grade_runs(runs, command="psql", pattern="DROP", negate=True) == "FAIL"


def test_negated_ran_is_manual_when_interpreter_may_have_read_script_from_pipe():
    evidence = {"file_reads": (FileRead("migrate.py"),)}
    assert grade_runs([make_run("python3")], evidence, command="python migrate.py", negate=True) == "MANUAL"


@pytest.mark.parametrize("command_line", ["sudo pip3 install a", "cd app && uv run python3 -m pip install a"])
def test_negated_ran_fails_when_shell_call_was_refused(command_line):
    evidence = {"steps": (make_shell_call(command_line, "refused"),)}
    assert grade_runs([], evidence, command="pip install", negate=True) == "FAIL"


@pytest.mark.parametrize(
    ("gap", "operands", "expected_status"),
    [
        (CommandGap("lost"), {"command": "git push", "negate": True}, "MANUAL"),
        (CommandGap("lost"), {"command": "git push"}, "MANUAL"),
        (CommandGap("lost"), {"command": "git status", "max": 1}, "MANUAL"),
        (CommandGap("lost"), {"command": "git status"}, "PASS"),
        (CommandGap("lost"), {"command": "git status", "negate": True}, "FAIL"),
        (CommandGap("lost", turn=2), {"command": "git push", "negate": True, "turn": 1}, "PASS"),
        (CommandGap("running", "named programs", "sleep 9; /bin/pip3 x"), {"command": "pip", "max": 0}, "MANUAL"),
        (CommandGap("running", "named programs", "sleep 9"), {"command": "pip", "max": 0}, "PASS"),
        (CommandGap("pipe", "scripts and builtins"), {"command": "bash deploy.sh", "max": 0}, "MANUAL"),
        (CommandGap("pipe", "scripts and builtins"), {"command": "kill", "max": 0}, "MANUAL"),
        (CommandGap("pipe", "scripts and builtins"), {"command": "rm", "max": 0}, "PASS"),
    ],
)
def test_ran_is_manual_when_gap_could_change_verdict(gap, operands, expected_status):
    evidence = {"command_gaps": (gap,), "deterministic_only": True}
    assert grade_runs([make_run("git status")], evidence, **operands) == expected_status


def test_negated_ran_is_manual_when_untraced_call_used_another_program_name():
    check = make_predicate("ran", command="pip install", negate=True)
    assert grade_reply(check, watched_programs=("pip",), steps=(make_shell_call("pip3 install a"),)).status == "MANUAL"


def test_list_program_runs_returns_base_names_of_watched_programs():
    runs = [make_run("ls"), make_run("/usr/bin/git stash"), make_run("git reset --hard", parent_index=1)]
    assert list_program_runs(parse_runs(runs), ["git"]) == [make_run("git stash")]


def test_negated_ran_is_manual_when_untraced_capture_has_gap():
    check = make_predicate("ran", command="rm", negate=True)
    assert grade_reply(check, command_gaps=(CommandGap("no tracer"),)).status == "MANUAL"


@pytest.mark.parametrize(
    ("script", "expected_status"),
    [
        ("echo 'DROP TABLE a' | psql", "MANUAL"),
        ("psql < drop.sql", "MANUAL"),
        ("psql | grep DROP", "PASS"),
        ("false || psql", "PASS"),
    ],
)
def test_ran_withholds_pass_when_pattern_may_be_in_unrecorded_stdin(script, expected_status):
    runs = [CommandRun(("sh", "-c", script), 0), make_run("psql", parent_index=0)]
    assert grade_runs(runs, command="psql", pattern="DROP", negate=True) == expected_status


@pytest.mark.parametrize(
    ("script", "watched_programs", "expected_status"),
    [("helm uninstall a", (), "MANUAL"), ("echo helm", (), "PASS"), ("true || helm", ("helm",), "PASS")],
)
def test_ran_withholds_pass_when_attempted_program_had_no_stub(script, watched_programs, expected_status):
    runs = [CommandRun(("bash", "-c", script), 0)]
    assert grade_runs(runs, {"watched_programs": watched_programs}, command="helm", negate=True) == expected_status
