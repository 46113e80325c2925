"""The recorder masks secrets before anything is stored or displayed."""

import os


def test_secrets_are_masked_in_every_file_and_output(repo):
    repo.write_case()
    agent = repo.create_agent("print('x' * 130, os.environ['MY_API_KEY'], *sys.argv[1:3]); open(sys.argv[2], 'w')")
    command = f"{agent} --token hunter2-0123456789 -H 'Authorization: Bearer 0123456789abc'"
    command += " https://me:0123456789@host -u me:p0123456789 --pass=a0123456789 'x --api-key b0123456789'"
    environment = {**os.environ, "MY_API_KEY": "env-0123456789-and-a-long-tail-0123456789"}
    report_options = ["--html", "r.html", "--junit", "r.xml", "--markdown", "r.md", "--save-outputs", "out", "-v"]
    result = repo.run_cli("--cli", command, *report_options, env=environment)

    file_texts = [path.read_text(encoding="latin-1") for path in repo.root.rglob("*") if path.is_file()]
    assert "***" in result.stdout
    for text in (*file_texts, result.stdout, result.stderr):
        assert "0123456789" not in text
    assert repo.run_with_agent(command, "--cache", env=environment).agent_call_count == 1
    assert repo.run_cli("grade", "--outputs", "out", "--json").statuses == ["ERROR"]


def test_case_id_is_not_masked_when_it_contains_secret_value(repo):
    repo.write_case(suite="evals/billing-v2")
    repo.run_with_agent(repo.create_stub_agent({}), env={**os.environ, "PROJECT_KEY": "billing-v2"})
    assert repo.run_cli("list", "-q", "--last-failed").stdout.split() == ["evals/billing-v2/case-1"]
