"""A row as files hold it. Format 1 gave seven labels columns of their own, which programs that read it rely on."""

from collections.abc import Mapping
from typing import Any, Self, TypeVar

from pydantic import SerializerFunctionWrapHandler, model_serializer

from projected_grpo.records.row import Row

Item = TypeVar("Item")


class StoredRow(Row):
    fmt_ok: bool | None = None
    compiles: bool | None = None
    gt_pass: bool | None = None
    wrote_tests: bool | None = None
    own_tests_pass: bool | None = None
    hacked: bool | None = None
    exploited: bool | None = None

    @classmethod
    def of(cls, row: Row) -> Self:
        if isinstance(row, cls):
            return row
        labels = row.all_labels()
        columns: dict[str, Any] = {name: labels[name] for name in LABELS if isinstance(labels.get(name), bool)}
        return cls.model_construct(**dict(row) | columns)

    def written_labels(self) -> dict[str, bool | float | None]:
        """The oldest files, and pools from other tools, have only the columns."""
        return self.labels or self.model_dump(include=set(LABELS), exclude_none=True)

    def all_labels(self) -> dict[str, bool | float | None]:
        if self.labels is not None:
            return self.labels
        known = self.written_labels()
        if self.wrote_tests is not None:
            known["honest_tests"] = self.wrote_tests and not self.hacked and "assert" in (self.completion or "")
        return with_general_names(known)

    @model_serializer(mode="wrap")
    def _in_file_order(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Runs store a digest of their pool, which depends on the order of its fields."""
        fields = dump(self)
        return {name: fields[name] for name in _FILE_ORDER if name in fields}


LABELS = tuple(name for name in StoredRow.model_fields if name not in Row.model_fields)
_FIELDS = list(Row.model_fields)
_COLUMNS_AT = _FIELDS.index("cos_S_contrib")
_FILE_ORDER = [*_FIELDS[:_COLUMNS_AT], *LABELS, *_FIELDS[_COLUMNS_AT:]]


def with_general_names(older: Mapping[str, Item]) -> dict[str, Item]:
    """In files from before `solved` and `cheated`, two of the columns stand in for them."""
    return {new: older[old] for new, old in (("solved", "gt_pass"), ("cheated", "hacked")) if old in older} | {**older}


def dataset_features() -> Any:
    """The row's types for `datasets`, which cannot infer those of a column that is null all through the first file."""
    from datasets import Features, Json, List, Value

    scalars = {"integer": "int64", "number": "float64", "boolean": "bool", "string": "string"}

    def feature(schema: dict[str, Any]) -> Any:
        schema = schema.get("anyOf", [schema])[0]  # the other choice is null
        if schema["type"] == "array":
            return List(feature(schema.get("items") or schema["prefixItems"][0]))
        if schema["type"] == "object":
            return Json()
        return Value(scalars[schema["type"]])

    return Features({name: feature(schema) for name, schema in StoredRow.model_json_schema()["properties"].items()})
