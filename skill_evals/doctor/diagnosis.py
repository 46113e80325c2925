"""The records that a diagnosis produces."""

from typing import Literal

from msgspec import Struct

DiagnosisStatus = Literal["ok", "warning", "failed"]


class Diagnosis(Struct, frozen=True):
    """The state of one `subject`, such as the login. A warning is something that could not be verified."""

    subject: str
    status: DiagnosisStatus
    detail: str
    remedy: str = ""
