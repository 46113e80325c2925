"""The names that a plugin imports. docs/plugins.md describes the three entry point groups that use them."""

lazy from skill_evals.agents.adapters.base import AgentAdapter, AgentCapabilities, AgentPaths, AgentPatterns
lazy from skill_evals.agents.adapters.invocation import AuthRequirements, Invocation
lazy from skill_evals.agents.adapters.output_parser import EventStreamParser, OutputParser
lazy from skill_evals.case import Case
lazy from skill_evals.checks.base import (
    CheckContext,
    CheckRequirements,
    EvidenceKind,
    OperandError,
    Predicate,
    TurnPredicate,
)
lazy from skill_evals.errors import CheckError, InputError, UsageError
lazy from skill_evals.formats.base import FileFormat, LoadContext
lazy from skill_evals.formats.cases_yaml import build_cases
lazy from skill_evals.model.episodes import Capture, FailureKind
lazy from skill_evals.model.evidence import ConversationMessage, EndCommand, SkillUse, ToolCall, get_tool_kind
lazy from skill_evals.model.results import CheckResult
lazy from skill_evals.project.documents import Document
lazy from skill_evals.project.files import DirectoryListing, Project

__all__ = [
    "AgentAdapter",
    "AgentCapabilities",
    "AgentPaths",
    "AgentPatterns",
    "AuthRequirements",
    "Capture",
    "Case",
    "CheckContext",
    "CheckError",
    "CheckRequirements",
    "CheckResult",
    "ConversationMessage",
    "DirectoryListing",
    "Document",
    "EndCommand",
    "EventStreamParser",
    "EvidenceKind",
    "FailureKind",
    "FileFormat",
    "InputError",
    "Invocation",
    "LoadContext",
    "OperandError",
    "OutputParser",
    "Predicate",
    "Project",
    "SkillUse",
    "ToolCall",
    "TurnPredicate",
    "UsageError",
    "build_cases",
    "get_tool_kind",
]
