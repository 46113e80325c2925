"""Detection and removal of the reasoning that a model prints between delimiters."""

import re
from functools import cache

_CLOSING_BY_OPENING_DELIMITER = frozendict(
    {
        "<think>": "</think>",
        "<thinking>": "</thinking>",
        "<thought>": "</thought>",
        "<seed:think>": "</seed:think>",
        "[think]": "[/think]",
        "[start thinking]": "[end thinking]",
        "◁think▷": "◁/think▷",
        "<|begin_of_thought|>": "<|end_of_thought|>",
        "<|start_thinking|>": "<|end_thinking|>",
        "<|channel>thought": "<channel|>",
        "<|channel|>analysis<|message|>": "<|end|>",
        "<|start|>assistant<|channel|>analysis<|message|>": "<|end|>",
    }
)
# The special tokens that enclose the reply after the reasoning.
_REPLY_START_PATTERN = (
    r"\A(?:(?:<\|start\|>assistant)?<\|channel\|>final(?: ?<\|constrain\|>\w+)?<\|message\|>"
    r"|<\|begin_of_solution\|>|<\|START_RESPONSE\|>)"
)
_REPLY_END_TOKENS = ("<|return|>", "<|end|>", "<|end_of_solution|>", "<|END_RESPONSE|>")
# The prefix and the closing delimiter of gpt-oss's output without special tokens, and of `ollama run`.
_LEADING_BLOCK_DELIMITERS = (("analysis", "assistantfinal"), ("Thinking...\n", "\n...done thinking."))
_DELIMITER_HINT = re.compile(r"[<\[◁](?:\||/?(?:think|thought|seed:|start think|end think)|channel\|)", re.I)
_FENCE_LINE_PATTERN = r"(?m)^[ \t]*+(?:```|~~~)(?P<label>.*+)"
_LOOKBEHIND_LENGTH = 2000
# A skill can require `<reasoning>` or `<scratchpad>` in the reply, so `strip_reasoning` does not remove them.
_REASONING_TAG = re.compile(
    r"(?<!`)[<\[◁](?P<slash>/)?(?:think|thinking|thought|seed:think|reasoning|scratchpad)[>\]▷](?!\(http)", re.I
)


def strip_reasoning(text: str) -> str:
    """Return `text` without reasoning. A delimiter in code, in quotes or within a sentence is ordinary content."""
    for prefix, closing_delimiter in _LEADING_BLOCK_DELIMITERS:
        if text.startswith(prefix) and closing_delimiter in text:
            return text.partition(closing_delimiter)[2].lstrip()
    if not _DELIMITER_HINT.search(text):
        return text
    return _strip_reply_tokens(_strip_blocks(text))


def find_reasoning_spans(text: str) -> list[tuple[int, int]]:
    """Return the sorted, disjoint spans of `text` that may be reasoning, even where `strip_reasoning` keeps them."""
    spans: list[tuple[int, int]] = []
    block_start = None
    for tag in _REASONING_TAG.finditer(text):
        if not tag["slash"]:
            if block_start is None:
                block_start = tag.start()
        elif block_start is None:  # The opening tag may have been in the chat template.
            spans = [(0, tag.end())]
        else:
            spans.append((block_start, tag.end()))
            block_start = None
    if block_start is not None and not text[:block_start].rpartition("\n")[2].strip():
        spans.append((block_start, len(text)))
    return spans


@cache
def _compile_delimiter_pattern() -> re.Pattern[str]:
    openings = "|".join(map(re.escape, _CLOSING_BY_OPENING_DELIMITER))
    # `<|end|>` ends any message, including the reply.
    closing_delimiters = set(_CLOSING_BY_OPENING_DELIMITER.values()) - {"<|end|>"}
    closings = "|".join(map(re.escape, closing_delimiters))
    return re.compile(
        rf"^[ \t]*+(?:(?P<fence>```|~~~)|(?P<closing>(?ai:{closings}))[ \t]*+$)"
        # An opening delimiter starts a line, or follows the end of a sentence, a value or another block.
        rf"|(?:^|(?<=[.!?}}>\]▷]))[ \t]*+(?P<opening>(?ai:{openings}))(?!\(http)",
        re.M,
    )


def _strip_blocks(text: str) -> str:
    visible_parts: list[str] = []
    part_start = 0
    position = 0
    while match := _compile_delimiter_pattern().search(text, position):
        position = match.end()
        if match["fence"]:
            position = _find_code_block_end(text, position)
            continue
        if match["closing"]:  # The opening delimiter was in the chat template, so all text before this is reasoning.
            visible_parts = []
            part_start = position
            continue
        lookbehind_start = max(part_start, match.start() - _LOOKBEHIND_LENGTH)
        if _has_open_quote(text[lookbehind_start : match.start()]):
            continue
        current_part = text[part_start : match.start()]
        closing_delimiter = _CLOSING_BY_OPENING_DELIMITER[match["opening"].lower()]
        closing_match = re.compile(re.escape(closing_delimiter), re.I).search(text, position)
        if closing_match is None:
            if any(part.strip() for part in [*visible_parts, current_part]):
                break
            return ""  # The reply ended before the reasoning did.
        visible_parts.append(current_part)
        part_start = position = closing_match.end()
    if part_start == 0:
        return text
    visible_parts.append(text[part_start:])
    return "".join(visible_parts).lstrip()


def _strip_reply_tokens(text: str) -> str:
    """Return `text` without the special tokens that enclose it, if it starts with one."""
    start_match = re.match(_REPLY_START_PATTERN, text)
    if start_match is None:
        return text
    reply = text[start_match.end() :].strip()
    for token in _REPLY_END_TOKENS:
        reply = reply.removesuffix(token)
    return reply


def _find_code_block_end(text: str, start: int) -> int:
    """Return the index after the fence that closes the code block at `start`, or `start` if the block is not closed.

    A draft in the reasoning can leave a block open, which must not hide the delimiters after it.
    """
    fence = re.compile(_FENCE_LINE_PATTERN).search(text, start)
    if fence and not fence["label"].strip("`~ \t"):
        return fence.end()
    return start


def _has_open_quote(preceding_text: str) -> bool:
    """Return whether the last line of `preceding_text` leaves a quote or code span open, or is too long to tell."""
    line = preceding_text.rpartition("\n")[2].replace('\\"', "")
    return len(line) >= _LOOKBEHIND_LENGTH // 2 or line.count('"') % 2 == 1 or line.count("`") % 2 == 1
