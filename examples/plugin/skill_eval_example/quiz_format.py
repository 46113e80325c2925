import tomllib

from msgspec import Struct

from skill_evals.plugins import (
    Case,
    DirectoryListing,
    Document,
    FileFormat,
    InputError,
    LoadContext,
    Project,
    build_cases,
)


class Question(Struct, forbid_unknown_fields=True):
    text: str
    answer: str


class Quiz(Struct, forbid_unknown_fields=True):
    questions: list[Question]


class QuizFormat(FileFormat):
    """`*.quiz.toml`: one `[[questions]]` table for each case."""

    def matches_filename(self, listing: DirectoryListing, filename: str) -> bool:
        return filename.endswith(".quiz.toml")

    def open_document(self, project: Project, path: str, *, is_explicit: bool) -> Document:
        try:
            data = tomllib.loads(project.read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise InputError("schema", path, f"invalid TOML: {error.msg}", line=error.lineno) from None
        return Document.from_data(project, path, data)

    def load_cases(self, context: LoadContext, document: Document) -> list[Case]:
        quiz = document.convert_value(document.data, (), Quiz)
        entries = []
        for question in quiz.questions:
            check = {"type": "contains", "substring": question.answer}
            entries.append({"prompt": question.text, "assertions": {"answer": check}})
        return build_cases(context, document, entries)
