"""What the routes have in common."""

from pydantic import BaseModel, ConfigDict


class Asked(BaseModel):
    """A request's body. A field that cannot be set is refused, so that nobody believes that it was."""

    model_config = ConfigDict(extra="forbid", strict=True)
