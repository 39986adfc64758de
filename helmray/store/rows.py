"""Converts records to the rows of their Arrow schemas, and back."""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from helmray.records import (
    COMPLETION_SCHEMA,
    INSTANCE_SCHEMA,
    REQUEST_SCHEMA,
    RESPONSE_SCHEMA,
    Completion,
    Instance,
    Reference,
    Request,
    Response,
)

_NAMES = {
    Completion: COMPLETION_SCHEMA.names,
    Instance: INSTANCE_SCHEMA.names,
    Request: REQUEST_SCHEMA.names,
    Response: RESPONSE_SCHEMA.names,
}


def fields(record: Completion | Instance | Request | Response) -> dict[str, Any]:
    row = {name: getattr(record, name) for name in _NAMES[type(record)]}
    if isinstance(record, Response):
        row["completions"] = [fields(each) for each in record.completions]
    elif isinstance(record, Instance):
        row["references"] = [{"text": r.text, "correct": r.correct, "tags": r.tags} for r in record.references]
        row["extra"] = json.dumps(dict(record.extra)) if record.extra else None
    return row


def to_table(rows: list[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    try:
        return pa.Table.from_pylist(rows, schema)
    except UnicodeEncodeError:  # JSON can carry half a surrogate pair, and UTF-8 cannot.
        return pa.Table.from_pylist(_encodable(rows), schema)


def instance_from(row: Mapping[str, Any]) -> Instance:
    references = tuple(Reference(r["text"], r["correct"], tuple(r["tags"])) for r in row["references"])
    return Instance(**{**row, "references": references, "extra": json.loads(row["extra"] or "{}")})


def request_from(row: Mapping[str, Any]) -> Request:
    values = {name: row[name] for name in _NAMES[Request]}
    values["stop_sequences"] = tuple(values["stop_sequences"])
    values["token_ids"] = values["token_ids"] and tuple(values["token_ids"])
    return Request(**values)


def response_from(row: Mapping[str, Any]) -> Response:
    values = {name: row[name] for name in _NAMES[Response]}
    values["completions"] = [Completion(**each) for each in values["completions"]]
    return Response(**values)


def _encodable(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {key: _encodable(each) for key, each in value.items()}
    return [_encodable(each) for each in value] if isinstance(value, list | tuple) else value
