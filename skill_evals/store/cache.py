"""Lookup of the replies that earlier runs stored."""

from collections.abc import Iterable
from pathlib import Path

from skill_evals.model.episodes import Capture
from skill_evals.store.blobs import try_assemble_capture
from skill_evals.store.index import IndexedJournalReader


class ReplyCache:
    """The replies in the journals at `journal_paths`. The newest journal takes precedence.

    Several cases may have the same cache key. Each case gets its own earlier reply if it has one. Otherwise, with
    `share_across_cases`, it gets the reply of another case, so that renaming a case costs no call.
    """

    def __init__(self, journal_paths: Iterable[Path], *, share_across_cases: bool) -> None:
        self._journals = [IndexedJournalReader(path) for path in sorted(journal_paths, reverse=True)]
        self._share_across_cases = share_across_cases

    def find_reply(self, cache_key: str, case_id: str) -> Capture | None:
        """Return the stored reply with `cache_key` for the case `case_id`, or None on a cache miss."""
        capture = self._search_journals(cache_key, case_id)
        if capture is None and self._share_across_cases:
            return self._search_journals(cache_key, case_id=None)
        return capture

    def _search_journals(self, cache_key: str, case_id: str | None) -> Capture | None:
        """Return the first undamaged reply with `cache_key`. A `case_id` of None matches any case."""
        for journal in self._journals:
            for reply in journal.iter_replies(cache_key, case_id):
                capture = try_assemble_capture(reply.capture, reply.blob_ids, journal.read_blob)
                if capture is not None:
                    return capture
        return None
