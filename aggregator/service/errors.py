"""What goes wrong, as the caller and the log are told. Neither hears what the caller sent."""

import logging
import traceback
from collections.abc import Mapping

from pydantic import BaseModel
from starlette.responses import JSONResponse

INTERNAL = "the service failed; its log says where"

_log = logging.getLogger("aggregator")


class ErrorReply(BaseModel):
    """The body of every error."""

    error: str
    kind: str


class Refusal(Exception):
    def __init__(
        self, status: int, kind: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.response = JSONResponse({"error": message, "kind": kind}, status, headers)


def invalid(message: str) -> Refusal:
    return Refusal(422, "invalid", message)


def too_large(message: str) -> Refusal:
    return Refusal(413, "too_large", message)


def log_fault(error: BaseException) -> None:
    """Log where it happened, but not its message, which may quote an item or a key."""
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    _log.error("Unexpected %s, at:\n%s", type(error).__name__, frames)
