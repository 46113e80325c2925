"""A local mock of Anthropic's Messages API, so that the real `claude` can be timed at no cost."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, override

type ApiRequest = dict[str, Any]

# Prices relative to that of uncached input.
CACHE_READ_PRICE = 0.1
CACHE_WRITE_PRICE = 1.25


def _build_stream_events(text: str, model: str) -> list[dict[str, Any]]:
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": {"input_tokens": 1, "output_tokens": 0}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]


@contextmanager
def serve_mock_api(
    generate_reply: Callable[[ApiRequest], str], home_directory: Path, delay_seconds: float = 0
) -> Iterator[dict[str, str]]:
    """Serve the replies of `generate_reply` after `delay_seconds`, and yield the environment that directs claude here.

    `home_directory` replaces the user's home directory, so that their settings and login are not used.
    """

    class MessagesHandler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not request.get("stream"):
                self.send_error(404)
                return
            time.sleep(delay_seconds)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in _build_stream_events(generate_reply(request), request["model"]):
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

        @override
        def log_message(self, *_: object) -> None:
            pass

    home_directory.mkdir(exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), MessagesHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield {
                "HOME": str(home_directory),
                "CLAUDE_CONFIG_DIR": str(home_directory / ".claude"),
                **{f"CLAUDE_CODE_USE_{cloud}": "" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")},
                "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}",
                "ANTHROPIC_API_KEY": "stand-in",
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            }
        finally:
            server.shutdown()


def compute_billed_characters(requests: list[ApiRequest]) -> list[float]:
    """Return the number of input characters that each of `requests` is billed for, with prompt caching.

    A block with `cache_control` writes the prefix that ends with it to the cache. A later request reads its longest
    cached prefix.
    """
    cached_prefixes: set[str] = set()
    billed_counts = []
    for request in requests:
        serialized_input = ""
        cacheable_prefixes = []
        for block in _iter_billable_blocks(request):
            content = {key: value for key, value in block.items() if key != "cache_control"}
            serialized_input += json.dumps(content)
            if "cache_control" in block:
                cacheable_prefixes.append(serialized_input)
        matching_prefixes = [prefix for prefix in cached_prefixes if serialized_input.startswith(prefix)]
        read_length = max(map(len, matching_prefixes), default=0)
        cached_length = max([read_length, *map(len, cacheable_prefixes)])
        written_length = cached_length - read_length
        uncached_length = len(serialized_input) - cached_length
        billed_counts.append(read_length * CACHE_READ_PRICE + written_length * CACHE_WRITE_PRICE + uncached_length)
        cached_prefixes.update(cacheable_prefixes)
    return billed_counts


def _iter_billable_blocks(request: ApiRequest) -> Iterator[dict[str, Any]]:
    """Yield the blocks of `request` in cache order, except a header that claude sends as text and is not billed."""
    contents = [request.get("tools", []), request.get("system", [])]
    contents += [message["content"] for message in request["messages"]]
    for content in contents:
        blocks = [{"text": content}] if isinstance(content, str) else content
        for block in blocks:
            if not block.get("text", "").startswith("x-anthropic-billing"):
                yield block
