"""Cache keys of replies. A changed key invalidates every user's cache, so golden tests pin them."""

from functools import cache

import msgspec

from skill_evals.model.episodes import Episode
from skill_evals.model.input_files import InputFiles
from skill_evals.model.serialization import compute_bytes_digest, compute_digest
from skill_evals.model.targets import Target

# The fields that cannot affect a reply. This table and the digest both use encoded names, so an attribute can be
# renamed with `msgspec.field(name=...)`.
_EXCLUDED_FIELDS: frozendict[type, tuple[str, ...]] = frozendict(
    {
        Episode: ("timeout", "name"),
        Target: ("path", "file", "parts", "description"),  # These give its location, or repeat a part of its text.
    }
)


def compute_cache_key(fingerprint: str, episode: Episode, attempt: tuple[int, ...]) -> str:
    """Return a digest of everything that can affect a reply: the agent's `fingerprint`, `episode` and `attempt`.

    A field that has its default value is omitted, at any depth. A new field thus changes no existing key, and affects
    the key once it is set.
    """
    return compute_digest(fingerprint, _to_digest_input(episode), attempt)


def remove_watched_programs(episode: Episode) -> Episode:
    """Return the `episode` under which a traced reply is stored. The tracer records all programs, watched or not."""
    return msgspec.structs.replace(episode, watched_programs=())


def _to_digest_input(value: object) -> object:
    """Convert `value` to JSON data, with bytes replaced by their digest and without excluded or default fields."""
    match value:
        case bytes():
            return compute_bytes_digest(value)
        case msgspec.Struct():
            members = {}
            for attribute_name, encoded_name, default in _list_key_fields(type(value)):
                member = getattr(value, attribute_name)
                if member != default:
                    members[encoded_name] = _to_digest_input(member)
            return members
        case InputFiles():
            return value.digests_by_path
        case dict():
            return {key: _to_digest_input(member) for key, member in value.items()}
        case tuple() | list():
            return [_to_digest_input(item) for item in value]
    return value


@cache
def _list_key_fields(struct_type: type[msgspec.Struct]) -> list[tuple[str, str, object]]:
    """Return the attribute name, encoded name and default of each field of `struct_type` that is in a cache key."""
    excluded_names = _EXCLUDED_FIELDS.get(struct_type, ())
    key_fields = []
    for field in msgspec.structs.fields(struct_type):
        if field.encode_name in excluded_names:
            continue
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        key_fields.append((field.name, field.encode_name, default))
    return key_fields
