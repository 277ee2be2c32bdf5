"""What a check has to say."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """A warning is something that works today and should not be left so."""

    level: Literal["ok", "warning", "fault"]
    message: str
    fix: str | None = None


def ok(message: str) -> Finding:
    return Finding("ok", message)


def warning(message: str, fix: str) -> Finding:
    return Finding("warning", message, fix)


def fault(message: str, fix: str) -> Finding:
    return Finding("fault", message, fix)
