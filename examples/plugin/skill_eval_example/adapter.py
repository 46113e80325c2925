import json

from skill_evals.plugins import AgentAdapter, Capture, Invocation, OutputParser


class AcmeOutputParser(OutputParser):
    """The output of `acme --json`: an object with `answer` and `usage`, or with `error`."""

    def parse_output(self, stdout: str, session_log: str = "") -> Capture:
        document = json.loads(stdout)
        if "error" in document:
            return Capture(error=document["error"])
        usage = document["usage"]
        return Capture(text=document["answer"], input_tokens=usage["input"], output_tokens=usage["output"])


class AcmeAdapter(AgentAdapter):
    """The adapter of an imaginary CLI called `acme`."""

    name = "acme"
    parser = AcmeOutputParser()

    def configure(self, invocation: Invocation) -> None:
        invocation.add_default_flag("--json")
