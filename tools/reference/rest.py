"""docs/reference/rest.md, from the hub's OpenAPI document."""

from collections.abc import Iterator, Sequence

from .. import sources
from ..sources import Spec
from .markup import NOTICE, literal, table

INTRODUCTION = (
    "[The hub](../operate/hub.md#rest-api) explains credentials, rights and limits. "
    "A running hub serves this as `/api/v1/openapi.json`. An error is a "
    "[Failure](#failure). Later releases may add fields to any answer."
)
HEADINGS = ("type", "default", "notes")
LIMITS = {"minimum": "At least {}.", "maximum": "At most {}.", "maxLength": "At most {} characters."}


def page() -> list[str]:
    document = sources.openapi()
    blocks = ["# REST routes", NOTICE.format("plugins/module_utils/service and the hub's routes"), INTRODUCTION]
    areas: dict[str, list[str]] = {}
    for name, route in sources.routes(document):
        areas.setdefault(route["tags"][0], []).extend(_route(name, route))
    for area, described in areas.items():
        blocks += [f"## Routes: {area}", *described]
    blocks.append("## Shapes")
    for name, shape in document["components"]["schemas"].items():
        blocks += [f"### {name}", *_description(shape)]
        if fields := shape.get("properties"):
            rows = [_row(field, schema, field in shape.get("required", ())) for field, schema in fields.items()]
            blocks.append(table(("field", *HEADINGS), rows))
        else:
            blocks.append(f"{_type(shape)}.")
    return blocks


def _route(name: str, route: Spec) -> Iterator[str]:
    yield f"### `{name}`"
    yield from _description(route) or [f"{route['summary'].capitalize()}."]
    body = route.get("requestBody")
    sentences = [_who(route), *([f"Takes {_content(body)}."] if body else [])]
    for status, answer in route["responses"].items():
        if status.startswith("2"):
            sentences.append(f"Answers {status} with {_content(answer) or 'no body'}.")
    yield " ".join(sentences)
    if query := [each for each in route.get("parameters", ()) if each["in"] == "query"]:
        yield table(("query", *HEADINGS), [_row(each["name"], each["schema"], each["required"]) for each in query])


def _who(route: Spec) -> str:
    from ansible_collections.gpufleet.core.plugins.module_utils.service.rights import OWN, RIGHTS

    if "security" not in route:
        return "Needs no credential."
    (action,) = route["security"][0]["HTTPBearer"]
    roles = [f"{role}{' (own only)' * (row[action] is OWN)}" for role, row in RIGHTS.items() if action in row]
    return f"Needs `{action}`: {', '.join(roles)}."


def _row(name: str, schema: Spec, required: bool) -> Sequence[str]:
    default = "required" if required else literal(schema["default"]) if "default" in schema else ""
    forms = schema.get("anyOf", [schema])
    limits = [text.format(form[key]) for form in forms for key, text in LIMITS.items() if key in form]
    return f"`{name}`", _type(schema), default, " ".join([*_description(schema), *limits])


def _content(part: Spec) -> str:
    kinds = part.get("content", {}).items()
    return " or ".join(_type(of["schema"]) if kind == "application/json" else f"`{kind}`" for kind, of in kinds)


def _type(schema: Spec) -> str:
    match schema:
        case {"$ref": target}:
            name = target.rpartition("/")[2]
            return f"[{name}](#{name.lower()})"
        case {"anyOf": forms}:
            return " or ".join(map(_type, forms))
        case {"enum": values}:
            return " or ".join(map(literal, values))
        case {"items": item}:
            return f"a list of {_type(item)}"
        case {"additionalProperties": dict(value)} if value:
            return f"a map of {_type(value)}"
    return f"`{schema.get('type', 'object')}`"


def _description(part: Spec) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in part.get("description", "").split("\n\n") if paragraph]
