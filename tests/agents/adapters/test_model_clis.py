"""The CLIs that only pass a prompt to a model."""

from agents.stubs import get_flag_file_text, load_recorded_output


def test_llama_cpp_gets_prompt_as_file(host):
    invocation = host.capture_invocation("llama-completion")
    assert get_flag_file_text(invocation, "--file") == "What is 2+2?"


def test_llama_cpp_parser_removes_end_marker(host):
    capture = host.run_single_turn("llama-completion", load_recorded_output("llama-completion", "completion-360M"))
    assert capture.text == "The capital of France is Paris."
