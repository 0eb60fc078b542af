"""Rows as a Markdown table and as a chart."""

import math
from collections.abc import Sequence
from html import escape

from driver import Row

HEADER = (
    "| Work | ramet: p50, p99 | Baseline: p50, p99 | Rounds | Ratio | Target |\n"
    "|---|---|---|---|---|---|"
)

LABEL_WIDTH, UNIT_WIDTH, LINE, LONGEST = 400, 130, 22, 3
MET, MISSED = "#3b7dd8", "#d9822b"


def summary(row: Row, values: list[float]) -> str:
    if row.unit != "ms":
        return f"{row.typical(values):.1f} {row.unit}"
    ms = sorted(1000 * value for value in values)
    return f"{row.typical(ms):.0f}, {ms[math.ceil(0.99 * len(ms)) - 1]:.0f} ms"


def is_met(row: Row) -> bool:
    return round(row.ratio, 2) <= row.target


def table_line(row: Row) -> str:
    return (
        f"| {row.work} | {summary(row, row.ramet)} | {summary(row, row.bare)} | {len(row.ramet)} "
        f"| {row.ratio:.2f}x | {row.target}x{'' if is_met(row) else ' (missed)'} |"
    )


def bar(row: Row, top: int) -> str:
    width = UNIT_WIDTH * min(row.ratio, LONGEST)
    mark = LABEL_WIDTH + UNIT_WIDTH * row.target
    return (
        f'<text x="{LABEL_WIDTH - 8}" y="{top + 13}" text-anchor="end">'
        f"{escape(row.work.replace('`', ''))}</text>"
        f'<rect x="{LABEL_WIDTH}" y="{top + 2}" width="{width:.0f}" height="14" '
        f'fill="{MET if is_met(row) else MISSED}"/>'
        f'<path d="M{mark:.0f} {top}v18" stroke="black" stroke-width="2"/>'
        f'<text x="{max(LABEL_WIDTH + width, mark) + 6:.0f}" y="{top + 13}">{row.ratio:.2f}x</text>'
    )


def chart(title: str, rows: Sequence[Row]) -> str:
    width, height = LABEL_WIDTH + LONGEST * UNIT_WIDTH + 60, (len(rows) + 2) * LINE
    legend = f"{title}: ramet divided by its baseline. Shorter is better; the mark is the target."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="10" y="18" font-weight="bold">{escape(legend)}</text>',
        *(bar(row, 32 + at * LINE) for at, row in enumerate(rows)),
        "</svg>\n",
    ]
    return "\n".join(lines)
