"""Reads the data back out of a Matplotlib figure, in the form of E2B's charts."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Callable
from typing import Any, Optional

from ramet_plain import plain

Chart = dict[str, Any]
Reader = Callable[[Any], Optional[Chart]]


def named(kind: str, things: Any) -> list[Any]:
    return [thing for thing in things if type(thing).__name__ == kind]


def label_of(artist: Any, otherwise: str) -> str:
    """Returns the user's label. Labels that Matplotlib makes up start with an underscore."""
    label = str(artist.get_label() or "_")
    return otherwise if label.startswith("_") else label


def axis_labels(x_axis: Any, y_axis: Any) -> Chart:
    """A unit is what a label has in brackets, as in "Time (s)"."""
    chart: Chart = {}
    for name, axis in (("x", x_axis), ("y", y_axis)):
        label = axis.get_label_text()
        unit = re.search(r"\s\((.+?)\)|\[(.+?)\]", label)
        chart |= {f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return chart


def scale_of(axis: Any) -> str:
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    kind = type(converter).__name__
    if kind == "StrCategoryConverter":
        return "categorical"
    return "datetime" if re.search("Date|Period", kind) else str(axis.get_scale())


def value_on(axis: Any) -> Callable[[Any], Any]:
    """Returns a function from a position on the axis to the value that it stands for."""
    scale = scale_of(axis)
    if scale == "categorical":
        names = {number: name for name, number in axis.units._mapping.items()}
        return lambda position: names.get(position, float(position))
    if scale == "datetime" and (frequency := getattr(axis, "freq", None)):
        period = sys.modules["pandas"].Period
        return lambda position: period(ordinal=int(position), freq=frequency).start_time
    if scale == "datetime":
        to_date = sys.modules["matplotlib.dates"].num2date
        return lambda at: to_date(at).replace(tzinfo=None) if plain(at) is not None else None
    return float


def label_at(axis: Any, position: float) -> str:
    """The text of the tick that a bar or a box belongs to, or else its position."""
    ticks = list(zip(axis.get_ticklocs(), axis.get_ticklabels()))
    if ticks and (scale_of(axis) == "categorical" or named("FixedLocator", [axis.major.locator])):
        return str(min(ticks, key=lambda tick: float(abs(tick[0] - position)))[1].get_text())
    value = plain(value_on(axis)(position))
    return f"{value:g}" if isinstance(value, float) else str(value)


def point_chart(kind: str, axes: Any, series: list[tuple[str, Any]]) -> Chart | None:
    if not series:
        return None
    x_value, y_value = value_on(axes.xaxis), value_on(axes.yaxis)
    chart = axis_labels(axes.xaxis, axes.yaxis)
    for name, axis, value in (("x", axes.xaxis, x_value), ("y", axes.yaxis, y_value)):
        scale = scale_of(axis)
        ticks = axis.get_ticklocs()
        chart[f"{name}_scale"] = scale
        chart[f"{name}_ticks"] = [value(at) if scale == "datetime" else float(at) for at in ticks]
        chart[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
    elements = [
        {"label": label, "points": [(x_value(x), y_value(y)) for x, y in points]}
        for label, points in series
    ]
    return chart | {"type": kind, "elements": elements}


def read_lines(axes: Any) -> Chart | None:
    """Reads a line chart. Reference lines, as from axhline, are left out."""
    lines = [line for line in axes.lines if line.get_transform() is axes.transData]
    drawn = [line for line in lines if len(line.get_xydata())]
    series = [(label_of(line, f"Line {i}"), line.get_xydata()) for i, line in enumerate(drawn)]
    return point_chart("line", axes, series)


def read_scatter(axes: Any) -> Chart | None:
    groups = enumerate(named("PathCollection", axes.collections))
    series = [(label_of(one, f"Group {i}"), one.get_offsets()) for i, one in groups]
    return point_chart("scatter", axes, series)


def read_bars(axes: Any) -> Chart | None:
    """The categories count as x, whichever way the bars lie."""
    groups = named("BarContainer", axes.containers)
    if not groups:
        return None
    upright = groups[0].orientation != "horizontal"
    across, along = (axes.xaxis, axes.yaxis) if upright else (axes.yaxis, axes.xaxis)
    elements = [
        {
            "group": label_of(group, f"Group {i}"),
            "label": label_at(across, bar.get_bbox().get_points().mean(axis=0)[int(not upright)]),
            "value": bar.get_height() if upright else bar.get_width(),
        }
        for i, group in enumerate(groups)
        for bar in group
    ]
    return axis_labels(across, along) | {"type": "bar", "elements": elements}


def read_pie(axes: Any) -> Chart | None:
    elements = [
        {"label": one.get_label(), "angle": round(abs(one.theta2 - one.theta1), 4), "radius": one.r}
        for one in named("Wedge", axes.patches)
    ]
    return {"type": "pie", "elements": elements} if elements else None


def read_box(parts: list[Any], across: Any, along: int) -> Chart | None:
    """`parts` are two whiskers, two caps, the median, and then any marks of means and outliers."""
    points = [part.get_xydata() for part in parts]
    if len(points) < 5 or any(len(one) != 2 for one in points[:5]):
        return None
    low, high, low_cap, high_cap, median = (one[:, along] for one in points[:5])
    place = points[0][0, 1 - along]
    if {*points[0][:, 1 - along], *points[1][:, 1 - along]} != {place}:
        return None
    if [{*low_cap}, {*high_cap}, {*median}] != [{low[1]}, {high[1]}, {median[0]}]:
        return None
    marks = itertools.takewhile(lambda part: part.get_linestyle() == "None", parts[5:])
    values = [value for part in list(marks)[-1:] for value in part.get_xydata()[:, along]]
    return {
        "label": label_at(across, place),
        "min": low[1],
        "first_quartile": low[0],
        "median": median[0],
        "third_quartile": high[0],
        "max": high[1],
        "outliers": [value for value in values if not low[1] <= value <= high[1]],
    }


def read_boxes(axes: Any) -> Chart | None:
    """A box plot consists of plain lines, so each box is recognized by its geometry."""
    lines = list(axes.lines)
    for across, along, index in ((axes.xaxis, axes.yaxis, 1), (axes.yaxis, axes.xaxis, 0)):
        found = (read_box(lines[at : at + 7], across, index) for at in range(len(lines)))
        if elements := list(filter(None, found)):
            return axis_labels(across, along) | {"type": "box_and_whisker", "elements": elements}
    return None


READERS: list[Reader] = [read_pie, read_bars, read_boxes, read_scatter, read_lines]


def chart_of_axes(axes: Any) -> Chart:
    try:
        flat = axes.name == "rectilinear"
        found = next(filter(None, (read(axes) for read in READERS if flat)), None)
    except Exception:  # The picture is still worth having.
        found = None
    return {"type": "unknown", "elements": [], "title": axes.get_title() or None} | (found or {})


def chart_of(figure: Any) -> Any:
    charts = [chart_of_axes(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    title = figure._suptitle and figure._suptitle.get_text()
    if len(charts) == 1:
        return plain(charts[0] | {"title": charts[0]["title"] or title})
    return plain({"type": "superchart", "title": title, "elements": charts}) if charts else None
