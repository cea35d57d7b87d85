"""The style sheet, the scripts and the icon. Their addresses change with their content, so browsers may keep them."""

import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

router = APIRouter()
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@cache
def _files() -> dict[str, bytes]:
    folder = Path(__file__).with_name("static")
    return {file.name: file.read_bytes() for file in sorted(folder.iterdir()) if file.suffix in _TYPES}


@cache
def edition() -> str:
    return hashlib.sha256(b"".join(_files().values())).hexdigest()[:12]


def address(name: str) -> str:
    return f"/static/{edition()}/{name}"


@router.get("/static/{wanted}/{name}")
async def asset(wanted: str, name: str) -> Response:
    if name not in _files():
        raise HTTPException(404)
    # During an upgrade, a page from one server may ask another for its files.
    keep = "public, max-age=31536000, immutable" if wanted == edition() else "no-store"
    headers = {"Cache-Control": keep, "X-Content-Type-Options": "nosniff"}
    return Response(_files()[name], media_type=_TYPES[Path(name).suffix], headers=headers)
