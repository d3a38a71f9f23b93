"""Turns what Connect's JSON converter has written into what Confluent's Avro converter writes."""

import base64
import json
from decimal import Decimal
from typing import Any

from harness.registry import Document, Registry

_TYPES = {"int8": "int", "int16": "int", "int32": "int", "int64": "long"}
_DECIMAL = "org.apache.kafka.connect.data.Decimal"


def as_avro(registry: Registry, message: bytes | None) -> bytes | None:
    """`message` is a key or a value with its schema."""
    if message is None:
        return None
    document = json.loads(message)
    schema = {**document["schema"], "optional": False}
    return registry.avro(_avro_type(schema, set()), [_value(schema, document["payload"])])[0]


def complete_schema(event: Document) -> None:
    """An event of `SourceTable` describes only its rows, and Avro needs every field."""

    def field(name: str, value: Any) -> Document:
        if isinstance(value, dict):
            return {
                "field": name,
                "type": "struct",
                "name": name,
                "fields": [field(*it) for it in value.items()],
            }
        return {"field": name, "type": "int64" if isinstance(value, int) else "string"}

    rows = [{**it, "name": "Value", "optional": True} for it in event["schema"]["fields"]]
    others = [field(*it) for it in event["payload"].items() if it[0] not in ("before", "after")]
    event["schema"] = {"type": "struct", "name": "Envelope", "fields": rows + others}


def _avro_type(schema: Document, defined: set[str]) -> Any:
    kind, name = schema["type"], schema.get("name")
    avro: Any = {"type": _TYPES.get(kind, kind)}
    if kind in ("int8", "int16"):
        avro["connect.type"] = kind
    avro |= {
        f"connect.{it}": schema[it] for it in ("name", "version", "parameters") if it in schema
    }
    if "default" in schema:
        avro["connect.default"] = _default(schema)
    if name == _DECIMAL:
        precision = schema["parameters"].get("connect.decimal.precision", 64)
        avro |= {"logicalType": "decimal", "precision": int(precision)}
        avro["scale"] = int(schema["parameters"]["scale"])
    if kind == "array":
        avro["items"] = _avro_type(schema["items"], defined)
    elif kind == "struct":
        name = name or "io.confluent.connect.avro.ConnectDefault"
        if name in defined:
            avro = name
        else:
            defined.add(name)
            fields = [_avro_field(field, defined) for field in schema["fields"]]
            avro |= {"type": "record", "name": name, "fields": fields}
    elif len(avro) == 1:
        avro = avro["type"]
    if not schema.get("optional"):
        return avro
    return [avro, "null"] if "default" in schema else ["null", avro]


def _avro_field(schema: Document, defined: set[str]) -> Document:
    field = {"name": schema["field"], "type": _avro_type(schema, defined)}
    return field | (
        {"default": _default(schema)} if "default" in schema or schema.get("optional") else {}
    )


def _default(schema: Document) -> Any:
    value = schema.get("default")
    return (
        base64.b64decode(value).decode("latin-1") if value and schema["type"] == "bytes" else value
    )


def _value(schema: Document, value: Any) -> Any:
    match schema["type"]:
        case _ if value is None:
            return None
        case "struct":
            return {it["field"]: _value(it, value.get(it["field"])) for it in schema["fields"]}
        case "array":
            return [_value(schema["items"], item) for item in value]
        case "bytes" if schema.get("name") == _DECIMAL:
            unscaled = int.from_bytes(base64.b64decode(value), "big", signed=True)
            return Decimal(f"{unscaled}e{-int(schema['parameters']['scale'])}")
        case "bytes":
            return base64.b64decode(value)
        case "float" | "double":
            return float(value)
    return value
