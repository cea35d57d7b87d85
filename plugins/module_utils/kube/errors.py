"""How a request to the Kubernetes API fails."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..base.errors import FleetError


class ApiError(FleetError):
    code = 0  # The HTTP status, if there was an answer.


class ApiUnreachable(ApiError):
    pass


class ApiRefused(ApiError):
    """As with OSError, the code chooses the subclass: `ApiRefused(404, status)` is a NotFound."""

    def __new__(cls, code: int, status: Mapping[str, Any]) -> ApiRefused:
        return super().__new__(_BY_CODE.get(code, cls) if cls is ApiRefused else cls)

    def __init__(self, code: int, status: Mapping[str, Any]) -> None:
        self.code = code
        self.message = str(status.get("message") or f"HTTP {code}")
        self.causes = [str(cause.get("message")) for cause in (status.get("details") or {}).get("causes") or []]
        super().__init__(f"The Kubernetes API refused: {self.message}")


class Unauthorized(ApiRefused):
    pass


class Forbidden(ApiRefused):
    pass


class NotFound(ApiRefused):
    """The object, or its kind, is not there."""


class Conflict(ApiRefused):
    """Someone else created, changed or deleted the object since it was read."""


class Gone(ApiRefused):
    """The server's history does not reach back to where a watch or a listing was to go on."""


class TooManyRequests(ApiRefused):
    """Also the answer to an eviction that a disruption budget forbids."""


_BY_CODE = {401: Unauthorized, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Gone, 429: TooManyRequests}
