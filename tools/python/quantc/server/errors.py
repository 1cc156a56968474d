"""Gives each failure a status and OpenAI's shape."""

import logging
import math
import traceback
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException

from ..runtime.library import RunError
from ..tasks.generator import PromptTooLongError
from .engine import Closed, Overloaded, TooLarge

_log = logging.getLogger("quantc.server")
_LONGEST_MESSAGE = 1000
_TYPES = {
    HTTPStatus.UNAUTHORIZED: "authentication_error",
    HTTPStatus.FORBIDDEN: "permission_error",
    HTTPStatus.TOO_MANY_REQUESTS: "rate_limit_error",
    HTTPStatus.INTERNAL_SERVER_ERROR: "server_error",
    HTTPStatus.SERVICE_UNAVAILABLE: "server_error",
}


def _clean(text: str) -> str:
    """A text may quote a request, so it may be as long as a body, or be no valid Unicode."""
    return text[:_LONGEST_MESSAGE].encode(errors="replace").decode()


class ApiError(Exception):
    """`param` names the request's field that is at fault."""

    def __init__(
        self,
        message: str,
        status: HTTPStatus = HTTPStatus.BAD_REQUEST,
        *,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code, self.headers = status, param, code, headers

    def describe(self) -> dict[str, Any]:
        fields = {
            "message": _clean(str(self)),
            "type": _TYPES.get(self.status, "invalid_request_error"),
            "param": self.param and _clean(self.param),
            "code": self.code,
        }
        return {"error": fields}


def refuse_load(cause: str, seconds: float = 1) -> ApiError:
    return ApiError(
        f"{cause}; try again later",
        HTTPStatus.TOO_MANY_REQUESTS,
        code="rate_limit_exceeded",
        headers={"Retry-After": str(max(math.ceil(seconds), 1))},
    )


def refuse_size(message: str, param: str | None = None) -> ApiError:
    status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    return ApiError(message, status, param=param, code="request_too_large")


def to_api_error(error: BaseException) -> ApiError:
    """Logs what is the server's own fault."""
    match error:
        case ApiError():
            return error
        case Overloaded():
            return refuse_load("this model's queue is full", error.retry_after)
        case TooLarge():
            return refuse_size(f"{error}; see --cache-memory")
        case Closed():
            return ApiError(str(error), HTTPStatus.SERVICE_UNAVAILABLE)
        case PromptTooLongError():
            return ApiError(str(error), code="context_length_exceeded")
        case RunError():
            return ApiError(str(error))
        case HTTPException():
            return ApiError(error.detail, HTTPStatus(error.status_code), headers=error.headers)
        case MemoryError():
            return ApiError("the server is out of memory", HTTPStatus.SERVICE_UNAVAILABLE)
    # The exception's own text is left out, since it may quote a prompt.
    frames = "".join(traceback.format_tb(error.__traceback__))
    _log.error("a request failed with %s at:\n%s", type(error).__name__, frames)
    return ApiError("the server failed; its log says where", HTTPStatus.INTERNAL_SERVER_ERROR)
