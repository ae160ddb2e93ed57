"""A workbook's zip archive, which checks each part before openpyxl parses it.

Memory and time grow with the number of XML elements, at hundreds of bytes each, so a limit on bytes is not enough.
"""

import zipfile
from collections import Counter
from contextlib import suppress
from typing import IO, Any
from xml.parsers import expat

from moot_schemas.errors import Refused
from moot_schemas.swelling import MAX_SWELLING

# These two apply to the whole workbook, beyond what each part's compressed size allows.
# Excel's limit of 65,490 cell formats fits in them.
_FREE_ELEMENT_COUNT = 300_000
_FREE_BYTE_COUNT = 2**25
# Only for sheets and shared strings. A sheet that Excel wrote has about one element for each compressed byte.
_ELEMENTS_PER_COMPRESSED_BYTE = 4
# A sheet is opened for its dimensions, its header and its records. More means that several sheets share one part.
_MAX_OPEN_COUNT = 4
_ADVICE = "Copy the table into a new workbook, or save it as CSV."


class WorkbookArchive(zipfile.ZipFile):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._open_counts = Counter[str]()
        self._remaining_elements = _FREE_ELEMENT_COUNT
        self._remaining_bytes = _FREE_BYTE_COUNT

    def open(self, name: Any, *arguments: Any, **options: Any) -> IO[bytes]:
        """Open a part that openpyxl parses incrementally: a sheet or the shared strings."""
        part = self.getinfo(name)
        return self._open_checked(part, _ELEMENTS_PER_COMPRESSED_BYTE * part.compress_size)

    def read(self, name: Any, pwd: bytes | None = None) -> bytes:
        """Read a part that openpyxl holds in memory as a whole, such as the styles."""
        part = self.getinfo(name)
        with self._open_checked(part, allowed_elements=0) as content:
            return content.read(part.file_size)  # without a size, zipfile inflates past the size in the header

    def _open_checked(self, part: zipfile.ZipInfo, allowed_elements: int) -> IO[bytes]:
        self._open_counts[part.filename] += 1
        if self._open_counts[part.filename] > _MAX_OPEN_COUNT:
            raise Refused(f"several sheets refer to its part {part.filename}. {_ADVICE}")
        if self._open_counts[part.filename] == 1:
            self._check_size(part)
            element_count = self._count_elements(part, allowed_elements + self._remaining_elements)
            self._remaining_elements -= max(element_count - allowed_elements, 0)
        return super().open(part)

    def _check_size(self, part: zipfile.ZipInfo) -> None:
        if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Refused(f"its part {part.filename} has a compression method that xlsx does not allow. {_ADVICE}")
        self._remaining_bytes -= max(part.file_size - MAX_SWELLING * part.compress_size, 0)
        if self._remaining_bytes < 0:
            raise Refused(f"its part {part.filename} unpacks to over {MAX_SWELLING} times its size. {_ADVICE}")

    def _count_elements(self, part: zipfile.ZipInfo, max_count: int) -> int:
        element_count = 0

        def count_element(name: str, attributes: object) -> None:
            nonlocal element_count
            element_count += 1
            if element_count > max_count:
                raise Refused(f"its part {part.filename} has over {max_count:,} XML elements. {_ADVICE}")

        def refuse_doctype(*declaration: object) -> None:
            raise Refused(f"its part {part.filename} has a DOCTYPE, which xlsx does not allow. {_ADVICE}")

        parser = expat.ParserCreate()
        parser.StartElementHandler = count_element
        parser.StartDoctypeDeclHandler = refuse_doctype
        # An image is not XML, and openpyxl reports a damaged XML part itself.
        with super().open(part) as content, suppress(expat.ExpatError):
            while chunk := content.read(2**20):
                parser.Parse(chunk)
        return element_count
