"""A gateway that serves a real network namespace, and servers on the host's loopback interface."""

import os
import shutil
import socketserver
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

from skill_evals.workspace.fakes.http import HttpResponse
from skill_evals.workspace.network.gateway import NetworkGateway

# The shell runs each line of its input, and then prints a null byte and a newline.
_SHELL_LOOP = 'echo $$; while read -r script; do sh "$script" </dev/null 2>&1; printf "\\0\\n"; done'


class NetworkTrial:
    """A shell in a network namespace that `gateway` serves."""

    def __init__(self, gateway, directory, exit_stack):
        self.gateway = gateway
        self._script_path = directory / "script.sh"
        argv = ["bwrap", "--unshare-user", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
        for sandbox_path, host_path in gateway.mounts.items():
            argv += ["--ro-bind", host_path, os.path.realpath(sandbox_path)]
        env = {"PATH": os.environ["PATH"], "HOME": str(directory), **gateway.variables}
        process = subprocess.Popen(
            [*argv, "sh", "-c", _SHELL_LOOP], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
        )
        self._process = exit_stack.enter_context(process)
        namespace_fd = os.open(f"/proc/{int(process.stdout.readline())}/ns/net", os.O_RDONLY)
        exit_stack.callback(os.close, namespace_fd)
        exit_stack.enter_context(gateway.serve(namespace_fd))

    def run_shell(self, script):
        """Run `script`, and return its standard output and standard error."""
        self._script_path.write_text(script)
        print(self._script_path, file=self._process.stdin, flush=True)
        output = ""
        for line in self._process.stdout:
            output += line
            if line.endswith("\0\n"):
                break
        return output.removesuffix("\0\n").strip()

    def run_python(self, source):
        """Run the Python program `source`, and return its output."""
        return self.run_shell(f"{sys.executable} - <<'END'\nimport socket\nsocket.setdefaulttimeout(30)\n{source}\nEND")


def echo_request(host, method, target, body):
    """Respond with the request, and with status 204 for the target `/empty`."""
    status = 204 if target == "/empty" else 200
    return HttpResponse(status, {"X-Fake": "yes"}, f"{host} {method} {target} ".encode() + body)


@pytest.fixture
def exit_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_trial(tmp_path_factory, exit_stack, monkeypatch):
    if shutil.which("bwrap") is None:
        pytest.skip("bubblewrap is not installed")
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)

    def start(allowed_hosts=(), model_hosts=(), fake_hosts=(), respond=echo_request):
        directory = tmp_path_factory.mktemp("trial")
        gateway = NetworkGateway(str(directory), allowed_hosts, model_hosts, fake_hosts, respond)
        return NetworkTrial(gateway, directory, exit_stack)

    return start


@pytest.fixture
def start_server(exit_stack):
    """Return a function that serves each loopback connection with `handle_connection`, and returns the port."""

    def start(handle_connection):
        class Server(socketserver.ThreadingTCPServer):
            daemon_threads = True
            request_queue_size = 1024

            def finish_request(self, request, client_address):
                handle_connection(request)

        server = exit_stack.enter_context(Server(("127.0.0.1", 0), None))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        exit_stack.callback(server.shutdown)
        return server.server_address[1]

    return start
