"""The kinds of number that settings hold."""

from typing import Annotated

import msgspec

Count = Annotated[int, msgspec.Meta(ge=1, le=100_000)]
Tokens = Annotated[int, msgspec.Meta(ge=1, le=10**12)]
Bytes = Annotated[int, msgspec.Meta(ge=1, le=2**50)]
Seconds = Annotated[float, msgspec.Meta(gt=0)]
