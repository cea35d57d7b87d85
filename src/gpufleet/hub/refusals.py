"""What a caller is told about each kind of failure."""

import logging
from http import HTTPStatus

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import BadSetting
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiError
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

log = logging.getLogger(__name__)


def as_refusal(error: Exception) -> Denied:
    match error:
        case Denied():
            return error
        case ApiError():
            log.warning("%s", error)
            return Denied(503, "cluster_unavailable", "The hub cannot use the Kubernetes API just now.")
        case BadSetting():
            return Denied(422, "bad_request", str(error))
        case FleetError():
            return Denied(409, "refused", str(error))
        case RequestValidationError():
            # Without the values, one of which may be a secret.
            faults = [f"{'.'.join(map(str, fault['loc']))[:80]}: {fault['msg']}" for fault in error.errors()[:5]]
            return Denied(422, "bad_request", f"The request is not valid ({'; '.join(faults)}).")
        case HTTPException():
            return Denied(error.status_code, HTTPStatus(error.status_code).name.lower(), f"{error.detail}.")
    return Denied(500, "internal", "The hub failed. Its operator finds the reason with `journalctl -u gpufleet-hub`.")
