"""From a request to the Context of its principal: by a bearer credential, or by a browser's session."""

from .bearer import allowed, authenticator
from .browser import Fields, PageContext, TheFields

__all__ = ["Fields", "PageContext", "TheFields", "allowed", "authenticator"]
