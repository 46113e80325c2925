"""The JSON encoding of records, and the digests that are computed from it."""

import hashlib
import io
import json
from functools import lru_cache
from typing import Any

import msgspec

_DIGEST_LENGTH = 32


def _load_lazy_capture(proxy: Any) -> Any:
    """Return the capture behind `proxy`. A large run leaves its captures in the store and holds proxies for them."""
    return proxy.load()


_ENCODER = msgspec.json.Encoder(order="deterministic", enc_hook=_load_lazy_capture)


def encode_json(record: Any) -> bytes:
    """Encode `record` as compact JSON, with dict keys and sets sorted."""
    try:
        return _ENCODER.encode(record)
    except UnicodeEncodeError:  # An agent wrote a lone surrogate, which UTF-8 cannot encode.
        builtin_values = msgspec.to_builtins(record, order="deterministic", enc_hook=_load_lazy_capture)
        return json.dumps(builtin_values, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def hash_bytes(content: bytes) -> str:
    """Return the truncated SHA-256 digest of `content`, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def hash_file(file: io.BufferedReader) -> str:
    """Return the digest that `hash_bytes` gives for the rest of `file`, without reading it all into memory."""
    return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


@lru_cache(maxsize=4096)
def compute_bytes_digest(content: bytes) -> str:
    """Return `hash_bytes(content)`, from a cache, because many cases may share one large file."""
    return hash_bytes(content)


def compute_digest(*parts: Any) -> str:
    """Return the digest of the JSON encoding of `parts`."""
    return hash_bytes(encode_json(parts))
