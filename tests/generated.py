"""Generate the docs and schemas that derive from the code. `make generate` runs this module to write them."""

import runpy
from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parent


def generate_all_files():
    """Return the text of each generated file by path, from `generate_files()` of each module in `generators`."""
    files = {}
    for module_path in sorted((TESTS_DIRECTORY / "generators").glob("*.py")):
        namespace = runpy.run_path(str(module_path))
        files.update(namespace["generate_files"]())
    return files


if __name__ == "__main__":
    for path, text in generate_all_files().items():
        (TESTS_DIRECTORY.parent / path).write_text(text, encoding="utf-8", newline="\n")
