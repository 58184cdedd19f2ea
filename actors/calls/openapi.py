"""The OpenAPI description of the server, with the shape of one policy's observations."""

from importlib.metadata import version
from typing import Any

from raybow.actors.calls.request import MOST_BODY_BYTES, Answer, Request
from raybow.common.specs import nests
from raybow.common.specs.env_spec import Entry, EnvSpec

Schema = dict[str, Any]

_REFUSALS = {
    400: "The observation, the mask or the agent does not fit the policy.",
    401: "The token is missing or wrong.",
    403: "A web page has called.",
    409: "The request came twice, or out of order.",
    413: f"The body has over {MOST_BODY_BYTES:,} bytes.",
    415: "The body is not declared as JSON.",
    422: "The body is no such request.",
    429: "Too many episodes are running.",
}


def description(spec: EnvSpec, *, secured: bool) -> Schema:
    request = Request.model_json_schema()
    if spec.game:
        request["properties"]["agent"] |= {"examples": spec.game.names}
    else:  # A game's observations may differ from seat to seat.
        shape = _nested([(entry.path, entry) for entry in spec.observed])
        request["properties"]["observation"] |= {"anyOf": [shape, {"type": "null"}]}
    error = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
    responses = {
        "200": {"description": f"The action: {spec.actions.describe()}.", **_json(Answer.model_json_schema())}
    }
    responses |= {str(status): {"description": text, **_json(error)} for status, text in _REFUSALS.items()}
    act = {"operationId": "act", "requestBody": {"required": True, **_json(request)}, "responses": responses}
    health = {
        "operationId": "health",
        "responses": {"200": {"description": "It is up.", **_json({"type": "object"})}},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "raybow", "version": version("raybow")},
        "paths": {
            "/act": {"post": act | {"security": [{"token": []}] * secured}},
            "/health": {"get": health},
        },
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _nested(leaves: list[tuple[nests.Path, Entry]], in_a_row: bool = False) -> Schema:
    path, entry = leaves[0]
    if not in_a_row and entry.listed and entry.depth == len(path):
        return {"type": "array", "items": _nested(leaves, in_a_row=True)}
    if not path:
        return _array(entry.row if in_a_row else entry)
    keys = dict.fromkeys(path[0] for path, _ in leaves)
    children = {key: _nested([(p[1:], e) for p, e in leaves if p[0] == key], in_a_row) for key in keys}
    if isinstance(path[0], int):
        return {"type": "array", "prefixItems": [children.get(n, {}) for n in range(1 + max(map(int, keys)))]}
    return {"type": "object", "properties": children, "required": list(children)}


def _array(entry: Entry) -> Schema:
    schema: Schema = {
        "type": "number" if entry.is_float else ["boolean", "integer"] if entry.dtype == "bool" else "integer"
    }
    if entry.words:
        return {"type": "string", "examples": entry.words}
    for length in reversed(entry.free_shape):
        schema = {"type": "array", "items": schema} | (
            {"minItems": length, "maxItems": length} if length else {}
        )
    return schema
