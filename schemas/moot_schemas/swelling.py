"""How far a compressed file may unpack."""

from moot_schemas.errors import Refused
from moot_schemas.units import show_size

MAX_SWELLING = 200
FREE_SWELLING = 2**28


def refuse_swelling(packed: int, whole: int) -> None:
    if whole > (most := max(MAX_SWELLING * packed, FREE_SWELLING)):
        raise Refused(
            f"it unpacks to over {show_size(most)}, which is past the limit of {MAX_SWELLING} times its size."
        )
