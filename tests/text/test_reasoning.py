"""Removal of a model's reasoning."""

import pytest

from skill_evals.text.reasoning import strip_reasoning


@pytest.mark.parametrize(
    "text",
    [
        "<|channel|>analysis<|message|>Draft<|end|><|start|>assistant<|channel|>final<|message|>Reply<|return|>",
        "<|start|>assistant<|channel|>analysis<|message|>Draft<|end|>\n<|channel|>final<|message|>Reply",
        "analysisDraft.assistantfinalReply",
        "[THINK]Draft[/THINK][THINK]Draft[/THINK]Reply",
        "[Start thinking]\nDraft\n[End thinking]\nReply",
        "Draft\n[/THINK]\nReply",
        "Thinking...\nDraft\n...done thinking.\n\nReply",
        "◁think▷Draft◁/think▷Reply",
        "<seed:think>Draft</seed:think>Reply",
        "<|channel>thought\nDraft<channel|>Reply",
        "<|START_THINKING|>Draft<|END_THINKING|><|START_RESPONSE|>Reply<|END_RESPONSE|>",
    ],
)
def test_strip_reasoning_returns_reply(text):
    assert strip_reasoning(text) == "Reply"


@pytest.mark.parametrize(
    "text",
    ["Magistral prints [THINK]a draft[/THINK] first.", "```\n[THINK]Draft[/THINK]\n```", "Thinking...\nReply"],
)
def test_strip_reasoning_keeps_ordinary_content(text):
    assert strip_reasoning(text) == text


def test_strip_reasoning_returns_nothing_when_block_is_unclosed():
    assert strip_reasoning("<|channel|>analysis<|message|>Draft") == ""
