"""The versions of an edited file are stored as deltas, and restored exactly."""

from hypothesis import given
from hypothesis import strategies as st

from skill_evals.model.episodes import Capture
from skill_evals.model.evidence import FileChange
from skill_evals.store.blobs import assemble_capture, get_blob_ids, split_capture

LINES = st.sampled_from(["a" * 300 + "\n", "é" * 300 + "\r\n", "a" * 300, "\n", "b\u2028"])
TEXTS = st.none() | st.lists(LINES, max_size=8).map("".join)
CHANGES = st.builds(FileChange, st.sampled_from("xy"), st.just("changed"), TEXTS, TEXTS, turn=st.integers(0, 2))


@given(st.lists(CHANGES, max_size=6))
def test_assemble_capture_restores_split_changes(changes):
    capture = Capture("Done.", changes=tuple(changes))
    metadata, blobs = split_capture(capture)
    values_by_id = {blob.id: blob.value for blob in blobs}
    assert assemble_capture(metadata, get_blob_ids(blobs), values_by_id.get) == capture


def test_split_capture_stores_one_copy_of_file_that_every_turn_edits():
    body = "".join(f"value_{index} = {index}\n" for index in range(2000))
    versions = [f"# {turn}\n{body}# {turn}\n" for turn in range(21)]
    changes = [FileChange("a.py", "changed", versions[turn], versions[turn - 1], turn=turn) for turn in range(1, 21)]
    _, blobs = split_capture(Capture("Done.", changes=tuple(changes)))
    assert sum(len(blob.value) for blob in blobs) < 1.5 * len(body)
