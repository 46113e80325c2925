"""The server of `skill-eval view`, and marking in a real browser."""

import http.client
import json
import signal
import threading
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from msgspec import Struct
from playwright.sync_api import expect
from repo import posix_only

from skill_evals import api
from skill_evals.pipeline.settings import Settings
from skill_evals.reports.html.server import ViewerServer
from skill_evals.reports.html.viewer import RunViewer
from skill_evals.store.store import RunStore


class HttpResponse(Struct, frozen=True):
    status: int
    text: str


@pytest.fixture
def run(repo):
    """A stored run of three cases. The second passes, and the others are MANUAL."""
    repo.write_skill()
    repo.write_file("skills/deploy/evals/files/notes.txt", "The input file")
    repo.write_evals_json(
        {"assertions": ["Is kind"], "files": ["evals/files/notes.txt"]},
        {"assertions": [{"type": "contains", "value": "Hello"}]},
        {"assertions": ["Is short"]},
    )
    return api.run(".", repo.create_stub_agent("Hello there"), settings=Settings(label="first"))


@pytest.fixture
def start_server():
    """A function that serves the run `reference` until the test ends."""
    servers = []

    def serve_in_thread(reference="last"):
        server = ViewerServer(RunViewer(reference))
        servers.append(server)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        return server

    yield serve_in_thread
    for server in servers:
        server.shutdown()
        server.server_close()


def send_request(url, body=None, **headers):
    """Send a GET request to `url`, or a POST request if there is a JSON `body`."""
    url_parts = urlsplit(url)
    assert url_parts.hostname == "127.0.0.1", url
    target = f"{url_parts.path}?{url_parts.query}"
    with closing(http.client.HTTPConnection(url_parts.netloc, timeout=20)) as connection:
        if body is None:
            connection.request("GET", target, headers=headers)
        else:
            connection.request("POST", target, json.dumps(body), headers)
        response = connection.getresponse()
        return HttpResponse(response.status, response.read().decode())


def get_marks_url(server):
    return server.url.replace("/?", "/marks?")


def build_mark_request(run, status):
    """Return the body of a request that marks the first case of `run` with `status`."""
    return {"run_id": run.plan.id, "case_id": run.cases[0].id, "status": status}


def load_marks():
    """Return the status and the note of each case's mark in the last run, or None for a case without a mark."""
    marks = []
    for case in RunStore().load_run("last").cases:
        if case.mark:
            marks.append((case.mark.status, case.mark.note))
        else:
            marks.append(None)
    return marks


def test_keyboard_marks_are_saved_immediately(repo, run, start_server, page):
    page.goto(start_server().url)
    page.keyboard.press("n")
    page.get_by_text("notes.txt").last.click()
    expect(page.locator(".case[open]")).to_contain_text("The input file")
    page.keyboard.press("p")
    expect(page.locator(".mark-form")).to_contain_text("Saved")
    assert load_marks() == [("PASS", ""), None, None]
    page.keyboard.type("fine, naïve <b>")
    page.keyboard.press("Enter")
    expect(page.locator(".case[open]")).to_contain_text("Is short")
    page.keyboard.press("f")
    expect(page.locator("h1")).to_have_text("Failed 2 passed, 1 failed")
    expect(page.locator("#progress")).to_have_text("0 cases left to mark.")
    assert load_marks() == [("PASS", "fine, naïve <b>"), None, ("FAIL", "")]
    page.reload()
    page.keyboard.press("a")
    expect(page.locator("h1")).to_contain_text("1 partial")
    assert len(repo.agent_log) == 3


def test_mark_form_shows_error_when_save_fails(repo, run, start_server, page):
    page.goto(start_server().url)
    (repo.root / ".skill-eval" / "marks.jsonl").mkdir()
    page.keyboard.press("n")
    page.keyboard.press("p")
    expect(page.locator(".mark-form")).to_contain_text("Not saved")
    expect(page.locator(".mark-form [aria-pressed=true]")).to_have_count(0)
    expect(page.locator("#progress")).to_contain_text("2 cases left")


def test_viewer_lists_runs_stored_after_it_started(run, start_server, page):
    server = start_server()
    api.run(".", lambda prompt: "Go away", settings=Settings(label="second"))
    page.goto(server.url)
    page.get_by_text("Runs (2)").click()
    expect(page.locator("#runs [aria-current]")).to_contain_text("first")
    page.get_by_role("link", name="second").click()
    expect(page.locator("h1")).to_contain_text("1 failed")


def test_mark_applies_to_one_agent_when_run_has_several(repo, start_server):
    repo.write_skill()
    repo.write_evals_json({"assertions": ["Is kind"]})
    run = api.run(".", {"one": lambda prompt: "Hello", "two": lambda prompt: "Go away"})
    mark_request = build_mark_request(run, "FAIL") | {"agent": "two"}
    assert send_request(get_marks_url(start_server()), mark_request).status == 200
    assert load_marks() == [None, ("FAIL", "")]


def test_server_rejects_invalid_token_host_or_origin(run, start_server):
    server = start_server()
    assert server.server_address[0] == "127.0.0.1"
    mark_request = build_mark_request(run, "PASS")
    for url, body in ((server.url, None), (get_marks_url(server), mark_request)):
        responses = [
            send_request(url.partition("?")[0], body),
            send_request(url[:-1], body),
            send_request(url + "%C3%A9", body),
            send_request(url, body, Host=f"example.test:{server.server_port}"),
            send_request(url, body, Origin="http://example.test"),
            send_request(url, body, Origin="http://127.0.0.1:1"),
            send_request(url, body, **{"Sec-Fetch-Site": "cross-site"}),
        ]
        assert {response.status for response in responses} == {403}
        assert load_marks() == [None] * 3
        assert send_request(url, body).status == 200


def test_one_time_url_works_once(run, start_server, page):
    url = start_server().create_one_time_url()
    assert send_request(url.replace("/open", "/")).status == 403
    page.goto(url)
    expect(page.locator("h1")).to_contain_text("2 manual")
    assert send_request(url).status == 403


def test_server_rejects_file_path_graded_case_and_invalid_status(repo, run, start_server):
    repo.write_file("r.json", repo.run_cli("report", "--json").stdout)
    server = start_server()
    assert send_request(f"{server.url}&run=r.json").status == 400
    for invalid_fields in ({"case_id": run.cases[1].id}, {"status": "SKIP"}, {"run_id": "r.json"}):
        mark_request = build_mark_request(run, "FAIL") | invalid_fields
        assert send_request(get_marks_url(server), mark_request).status == 400
    assert load_marks() == [None] * 3


def test_viewer_marks_report_from_another_store(repo, run, start_server, monkeypatch):
    repo.write_file("r.json", repo.run_cli("report", "--json").stdout)
    monkeypatch.setenv("SKILL_EVAL_STORE", "another-store")
    server = start_server("r.json")
    assert "The input file" in send_request(server.url).text
    send_request(get_marks_url(server), build_mark_request(run, "PASS"))
    assert repo.run_cli("report", "r.json", "--json").statuses == ["PASS", "PASS", "MANUAL"]


def test_case_is_not_markable_when_report_file_contains_its_mark(repo, run, start_server):
    store_server = start_server()
    send_request(get_marks_url(store_server), build_mark_request(run, "PASS"))
    repo.write_file("r.json", repo.run_cli("report", "--json").stdout)
    file_server = start_server("r.json")
    assert send_request(store_server.url).text.count('"is_markable":true') == 2
    assert send_request(file_server.url).text.count('"is_markable":true') == 1


@posix_only
def test_view_command_serves_printed_url_until_interrupted(repo, run):
    with repo.start_cli("view") as process:
        try:
            url = process.stdout.readline().strip()
            assert send_request(url).status == 200
            port_conflict_result = repo.run_cli("view", "--port", urlsplit(url).port)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert port_conflict_result.exit_code == 2
    assert "cannot listen on port" in port_conflict_result.stderr


def test_view_command_fails_when_no_run_is_stored(repo):
    result = repo.run_cli("view")
    assert result.exit_code == 2
    assert "no run is stored" in result.stderr
