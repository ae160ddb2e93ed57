"""The figures of the site and of the studies, as Vega-Lite specifications."""

from collections.abc import Sequence
from typing import Any

lazy import vl_convert

Figure = dict[str, Any]
Points = Sequence[dict[str, Any]]
_INK = "#27577d"
_STYLE = {
    "font": "Liberation Sans, Arial, sans-serif",
    "padding": {"left": 12, "right": 24, "top": 8, "bottom": 8},  # a browser's font may be wider than the one measured
    "view": {"stroke": None},
    "axis": {
        "labelFontSize": 12,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titlePadding": 8,
        "labelLimit": 320,
        "gridColor": "#eee",
    },
}
_WIDTH, _HEIGHT = 360, 260


def forest(points: Points, value: str, title: str) -> Figure:
    """A line for each `name`, with the interval from `{value}_low` to `{value}_high`."""
    names = {"field": "name", "type": "nominal", "sort": None, "title": None, "axis": {"ticks": False, "domain": False}}
    place = {"x": _number(value, title, zero=True), "y": names}
    layers = [zero_line("x"), _whisker("x", value, place), _dot(place)]
    return _figure([each for each in points if each[value] is not None], layers, {"step": 26}) | {"padding": 36}


def scatter(
    points: Points, x: str, y: str, titles: tuple[str, str], below: Sequence[Figure] = (), *, zero: bool = True
) -> Figure:
    """Each point has a `name`, and may have intervals and an `about` for screen readers. `zero` is for the x axis."""
    points = _named([each for each in points if None not in (each[x], each[y])], x, y, zero)
    place = {"x": _number(x, titles[0], zero=zero), "y": _number(y, titles[1], zero=False)}
    for axis, value in zip("xy", (x, y), strict=True):
        if len(values := {each[name] for each in points for name in (value, f"{value}_low") if name in each}) == 1:
            middle = values.pop()  # a scale needs two ends
            place[axis]["scale"]["domain"] = [min(middle - 0.1, 0 if zero else middle), middle + 0.1]
    whiskers = [
        _whisker(axis, value, place) for axis, value in zip("xy", (x, y), strict=True) if f"{value}_low" in points[0]
    ]
    side = {"align": {"expr": "datum.leftwards ? 'right' : 'left'"}, "dx": {"expr": "datum.leftwards ? -8 : 8"}}
    names = {
        "mark": {"type": "text", "fontSize": 12, "aria": False, **side},
        "encoding": {**place, "text": {"field": "name"}},
    }
    about = {"description": {"field": "about"}} if "about" in points[0] else {}
    return _figure(points, [*below, *whiskers, _dot(place | about), names], _HEIGHT)


def _named(points: Points, x: str, y: str, zero: bool) -> Points:
    """A name goes on the side that has room. If it would cover an earlier one on either, it is left off."""

    def shares(values: list[float]) -> list[float]:
        return [(value - min(values)) / (max(values) - min(values) or 1) for value in values]

    across, up = shares([each[x] for each in points] + [0] * zero), shares([each[y] for each in points])
    taken, result = list[tuple[float, float, float]](), []
    for point, at, level in zip(points, across, up, strict=False):
        size, free = (len(point["name"]) * 6.5 + 10) / _WIDTH, []
        for leftwards in (at > 0.6, at <= 0.6) if point["name"] else ():
            start = at - size * leftwards
            if -0.05 < start < 1.05 - size and not any(
                abs(level - other) < 0.05 and start < end and begin < start + size for begin, end, other in taken
            ):
                taken.append((start, start + size, level))
                free.append(leftwards)
                break
        result.append(point | {"name": point["name"] * bool(free), "leftwards": any(free)})
    return result


def zero_line(axis: str) -> Figure:
    return {
        "data": {"values": [{}]},
        "mark": {"type": "rule", "color": "#888"},
        "encoding": {axis: {"datum": 0, "type": "quantitative"}},
    }


def steps(points: Points, x: str, y: str) -> Figure:
    return _line(points, x, y, {"interpolate": "step-after"})


def diagonal(low: float, high: float, x: str, y: str) -> Figure:
    return _line([{x: end, y: end} for end in (low, high)], x, y, {"strokeDash": [4, 4]})


def svg(figure: Figure) -> str:
    return vl_convert.vegalite_to_svg(figure, allowed_base_urls=[])


def _figure(points: Points, layers: list[Figure], height: Any) -> Figure:
    return {"data": {"values": points}, "layer": layers, "width": _WIDTH, "height": height, "config": _STYLE}


def _number(field: str, title: str, *, zero: bool) -> Figure:
    scale = {"zero": zero, "padding": 12, "nice": False}
    return {"field": field, "type": "quantitative", "title": title, "scale": scale, "axis": {"tickCount": 6}}


def _line(points: Points, x: str, y: str, style: Figure) -> Figure:
    place = {axis: {"field": field, "type": "quantitative"} for axis, field in zip("xy", (x, y), strict=True)}
    mark = {"type": "line", "color": "#888", "strokeWidth": 1.5, "aria": False, **style}
    return {"data": {"values": points}, "mark": mark, "encoding": place}


def _whisker(axis: str, value: str, place: Figure) -> Figure:
    return {
        "mark": {"type": "rule", "color": _INK, "strokeWidth": 1.5, "aria": False},
        "encoding": {**place, axis: {**place[axis], "field": f"{value}_low"}, f"{axis}2": {"field": f"{value}_high"}},
    }


def _dot(place: Figure) -> Figure:
    return {"mark": {"type": "circle", "color": _INK, "size": 70, "opacity": 1}, "encoding": place}
