"""The installer that invitations fetch. It is public: it holds gpufleet's code, and mirrors without their logins."""

import json
from functools import lru_cache

from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime import bundle, installer
from ansible_collections.gpufleet.core.plugins.plugin_utils.settings import COLLECTION
from fastapi import APIRouter, Request, Response

router = APIRouter(tags=["installer"])


@router.get(installer.PATH, response_class=Response, responses={200: {"content": {"application/zip": {}}}})
def download_installer(request: Request) -> Response:
    """A zipapp for Python 3.9 or later, which installs this hub's version of the `gpufleet` command."""
    variables = request.app.state.store.settings().variables
    return Response(_built(json.dumps(variables, sort_keys=True)), media_type="application/zip")


@lru_cache(maxsize=1)
def _built(variables: str) -> bytes:
    return installer.build(bundle.collect(COLLECTION), json.loads(variables))
