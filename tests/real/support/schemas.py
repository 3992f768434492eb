"""A result schema as it is forced on a model."""

from support.client import Json

DESCRIPTION = (
    "Null if you did the task. If you could not, say why here, and the other fields are ignored."
)


def with_way_out(schema: Json) -> Json:
    """A strict object schema, with the field in which a model says what it could not do."""
    field = {"type": ["string", "null"], "description": DESCRIPTION}
    return schema | {
        "properties": {"cannot_do": field} | schema["properties"],
        "required": ["cannot_do", *schema["required"]],
    }
