"""Markdown files whose front matter contains options."""

from skill_evals.project.documents import Document
from skill_evals.project.files import Project
from skill_evals.project.yaml_parser import parse_yaml
from skill_evals.text.markdown import split_front_matter


class FrontMatterDocument(Document):
    """A Markdown file. `data` is its parsed front matter, and `body` is the text after that."""

    def __init__(self, project: Project, file: str) -> None:
        self.project = project
        self.file = file
        self.has_inferred_types = True
        self.text = project.read_text(file)
        front_matter, body = split_front_matter(self.text.lstrip())
        self.body = body.strip()
        if front_matter is None and self.body.startswith("---"):
            self._line_numbers = {}
            raise self.create_error("syntax", (), "the front matter is not closed", "End it with a line of ---")
        # The newline replaces the opening `---`, so that an error has the correct line number.
        self.data, self._line_numbers = parse_yaml(f"\n{front_matter or ''}", file, infer_types=True)
