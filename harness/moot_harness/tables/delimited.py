"""CSV and TSV."""

import csv
import itertools
from collections.abc import Iterator
from typing import IO

from moot_harness.tables.columns import MAX_TITLE_ROWS
from moot_harness.tables.lines import as_text, lines
from moot_harness.tables.table import MAX_RECORD, Record, Table
from moot_schemas.errors import Refused
from moot_schemas.text import counted

SEPARATORS = ",;\t|"


def read(raw: IO[bytes], table: Table) -> Iterator[Record]:
    csv.field_size_limit(MAX_RECORD)
    with as_text(raw, table) as file:
        rest = lines(file)
        top = list(itertools.islice(rest, MAX_TITLE_ROWS + 1))
        headers = [tuple(next(csv.reader([line], delimiter=each), [])) for line in top for each in SEPARATORS]
        best = table.columns.best_header(headers)
        start, separator = divmod(best, len(SEPARATORS))
        header = headers[best]
        table.number = start + 1
        places = table.places(header)
        table.skip_title_rows(headers[separator : best : len(SEPARATORS)])
        last, width, labels = max(places.values()), 0, set[str]()
        # Text keeps its leading space, unless the header shows that a space follows every separator.
        spaced = all(name.startswith(" ") for name in header[1:])
        body = itertools.chain(top[start + 1 :], rest)
        rows = csv.reader(body, delimiter=SEPARATORS[separator], skipinitialspace=spaced, strict=True)
        while True:
            table.number = start + 2 + rows.line_num
            try:
                row = next(rows, None)
            except csv.Error as error:
                raise Refused(f"{error}. Check its quotes: one inside a quoted cell is written twice.") from None
            if row is None:
                return
            if table.columns.is_repeated_header(row, header) or not any(map(str.strip, row)):
                continue
            # Empty cells past the header are an export's padding only if every row has them.
            width = width or len(row)
            if (
                len(row) <= last
                or any(row[len(header) :])
                or (len(row) != width and max(len(row), width) > len(header))
            ):
                cells, others = (
                    counted(len(row), "cell"),
                    "the first row" if width != len(row) == len(header) else "the header",
                )
                raise Refused(f"it has {cells}, unlike {others}. Check the quotes and commas.")
            if "label" in places and len(labels) < 100:
                labels.add(row[places["label"]])
            if start + 1 + rows.line_num > table.number and "label" in places:
                joined = [line.split(SEPARATORS[separator]) for line in SEPARATORS[separator].join(row).split("\n")]
                if all(len(parts) == len(row) and parts[places["label"]] in labels for parts in joined):
                    raise Refused(
                        f"a quote opens here and closes {counted(len(joined) - 1, 'line')} later, over whole rows."
                    )
            yield {field: row[place] for field, place in places.items()}
