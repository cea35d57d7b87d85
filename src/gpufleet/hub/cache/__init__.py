"""The capacity numbers of every cluster, kept current by watches, so that no page waits for an API server."""

from .fleet import Cache

__all__ = ["Cache"]
