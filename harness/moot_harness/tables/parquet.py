"""Parquet."""

import os
from collections.abc import Iterator
from typing import IO, Any

import msgspec
import pyarrow
import pyarrow.parquet

from moot_harness.tables.table import MAX_RECORD, Record, Table
from moot_schemas.errors import Refused
from moot_schemas.swelling import MAX_SWELLING, refuse_swelling

_MAX_BATCH_SIZE = 256  # rows
_FREE_BATCH_BYTES = 2**24
_BYTES_PER_VALUE = 8  # the least that a decoded value takes, however few bits encode it


class _ClassLabel(msgspec.Struct):
    names: list[str | int]


def read(raw: IO[bytes], table: Table) -> Iterator[Record]:
    table.unit = "row"
    try:
        file = pyarrow.parquet.ParquetFile(raw, buffer_size=2**20, pre_buffer=False)
        table.places(tuple(file.schema_arrow.names))
        table.class_names = _read_class_names(file.schema_arrow, table.found)
        for batch in _read_batches(file, [*{*table.found.values()}], os.fstat(raw.fileno()).st_size):
            columns = [_values(batch[name], name, field in table.columns.nested) for field, name in table.found.items()]
            for row in zip(*columns, strict=True):
                table.number += 1
                if any(type(value) is str and len(value) > MAX_RECORD for value in row):
                    raise Refused(f"it is longer than {MAX_RECORD:,} characters.")
                if any(row):
                    record = {field: value for field, value in zip(table.found, row, strict=True) if value is not None}
                    _decode_classes(record, table)
                    yield record
    except (pyarrow.ArrowException, OSError) as error:
        raise Refused(f"it cannot be read as Parquet: {error}") from None


def _read_class_names(schema: Any, column_by_field: dict[str, str]) -> dict[str, list[str]]:
    """Return, by field, the names of each integer column that Hugging Face's `datasets` stored as a `ClassLabel`."""
    metadata = (schema.metadata or {}).get(b"huggingface")
    if not metadata:
        return {}
    class_names = {}
    try:
        features = msgspec.json.decode(metadata).get("info", {}).get("features") or {}
        for field, column in column_by_field.items():
            feature = features.get(column)
            is_class_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
            data_type = schema.field(column).type
            # pandas turns an integer column into floats when it has a null.
            if is_class_label and (pyarrow.types.is_integer(data_type) or pyarrow.types.is_floating(data_type)):
                class_names[field] = [str(name) for name in msgspec.convert(feature, _ClassLabel).names]
    except (msgspec.DecodeError, AttributeError) as error:
        raise Refused(f"its 'huggingface' metadata, which names the classes, is malformed: {error}") from None
    return class_names


def _decode_classes(record: Record, table: Table) -> None:
    """Replace each class index in `record` with the class's name. The index -1 stands for no class."""
    for field, names in table.class_names.items():
        index = record.pop(field, "-1")
        if index == "-1":
            continue
        if not index.isdecimal() or int(index) >= len(names):
            raise Refused(f"column {table.found[field]!r} holds the class {index}, but has {len(names)} class names.")
        record[field] = names[int(index)]


def _read_batches(file: Any, column_names: list[str], file_size: int) -> Iterator[Any]:
    """Yield record batches of the columns in `column_names`, as long as their decoded size suits `file_size`.

    With dictionary and run-length encoding, the decoded size can be far greater than the uncompressed size.
    """
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    refuse_swelling(file_size, sum(group.total_byte_size for group in groups))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    prefixes = tuple(f"{name}." for name in column_names)
    value_count = sum(chunk.num_values for chunk in chunks if f"{chunk.path_in_schema}.".startswith(prefixes))
    refuse_swelling(file_size, _BYTES_PER_VALUE * value_count)

    # Every row of a batch could repeat a value that is as large as its row group.
    max_row_size = max([1, *(group.total_byte_size for group in groups)])
    max_batch_bytes = max(MAX_SWELLING * file_size, max_row_size, _FREE_BATCH_BYTES)
    batch_size = min(max_batch_bytes // max_row_size, _MAX_BATCH_SIZE)
    decoded_size = 0
    for batch in file.iter_batches(batch_size, columns=column_names, use_threads=False):
        decoded_size += batch.nbytes
        refuse_swelling(file_size, decoded_size)
        yield batch


def _values(column: Any, name: str, may_nest: bool) -> list[Any]:
    if not pyarrow.types.is_nested(column.type):
        column = column.cast(pyarrow.large_string())
    elif not may_nest:
        raise Refused(f"column {name!r} holds lists or objects, not text.")
    return list(column.to_pylist())
