"""The limits on input size and duration that keep time and memory bounded."""

MB = 1024 * 1024

MAX_REPLY_BYTES = 32 * MB
MAX_INPUT_FILE_BYTES = 16 * MB
"""The limit on a file that is read into memory: a suite, a file of a skill, or an input file that a check reads."""
MAX_SKILL_BYTES = 64 * MB
MAX_SKILL_FILES = 10_000
MAX_WORKSPACE_BYTES = 4096 * MB
"""The limit on an input directory, and on any one input file."""
MAX_WORKSPACE_FILES = 250_000
MAX_RESIDENT_INPUT_BYTES = 16 * MB
"""The total size of the input files that one load keeps in memory. The others are read from disk on demand."""
MAX_NEW_FILES = 50_000
"""The limit on the files that the agent adds in one turn."""
MAX_CAPTURED_FILE_BYTES = 1 * MB
MAX_NESTING_DEPTH = 200
MAX_JSON_CANDIDATES = 200_000
PATTERN_TIMEOUT_SECONDS = 2.0
MAX_PATTERN_SIZE = 200_000
CHECK_TIMEOUT_SECONDS = 4.0
MAX_ANSWERS = 1000
MAX_TRANSCRIPT_CHARACTERS = 300_000
