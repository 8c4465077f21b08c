"""The geometry of the report's SVG charts: axes, ticks and the positions of points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

# A chart's size in SVG units, and the edges of its plotting area. The margins on the left and
# at the bottom hold the ticks' labels and the axes' titles.
_WIDTH = 460
_HEIGHT = 320
_LEFT = 64
_RIGHT = _WIDTH - 24
_TOP = 12
_BOTTOM = _HEIGHT - 46

_USUAL_TICK_STEPS = 5
"""The steps between ticks to aim for on an axis."""
_MOST_TICK_STEPS = 6
"""The most steps that the data may span, so that tick labels do not overlap."""
_LEAST_RELATIVE_SPAN = 1e-9
"""Gives an axis some length where its values are equal, or differ only by rounding."""


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers, from at most `low` to at least `high`."""
    span = max(high - low, _LEAST_RELATIVE_SPAN * abs(high)) or 1.0
    unit = 10.0 ** math.floor(math.log10(span / _USUAL_TICK_STEPS))
    round_steps = [unit * factor for factor in (1, 2, 5, 10)]
    step = next(step for step in round_steps if span / step <= _MOST_TICK_STEPS)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    return [number * step for number in range(first, last + 1)]


def _tick_label(value: float) -> str:
    """A number as short text. From ten thousand up, it takes the suffix k, M or G."""
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if max(size, 1e4) <= abs(value) < 1e12:
            return f"{value / size:.6g}{suffix}"
    return f"{value:.6g}"


@dataclass(frozen=True)
class Chart:
    """A chart's geometry in SVG coordinates, for the template to draw.

    A point is (x, y), and a tick is its position and its label.
    """

    points: list[tuple[float, float]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    box = (_LEFT, _TOP, _RIGHT, _BOTTOM)
    size = (_WIDTH, _HEIGHT)


def chart(points: Sequence[Sequence[float]], *, square: bool = False, log_x: bool = False) -> Chart:
    """Lay out (x, y) points on axes with round ticks.

    With `square`, both axes have the same range. With `log_x`, the x axis is logarithmic and has
    a tick at each point.
    """
    xs = [x for x, _ in points]
    ys = [y for _, y in points]
    on_y_axis = ys + xs if square else ys
    y_ticks = _ticks(min(on_y_axis), max(on_y_axis))
    if log_x:
        x_ticks = xs
    elif square:
        x_ticks = y_ticks
    else:
        x_ticks = _ticks(min(xs), max(xs))
    x_scale = math.log if log_x else float

    def x_position(x: float) -> float:
        start = x_scale(min(x_ticks))
        length = x_scale(max(x_ticks)) - start
        return round(_LEFT + (_RIGHT - _LEFT) * (x_scale(x) - start) / (length or 1), 1)

    def y_position(y: float) -> float:
        length = y_ticks[-1] - y_ticks[0]
        return round(_BOTTOM - (_BOTTOM - _TOP) * (y - y_ticks[0]) / length, 1)

    return Chart(
        points=[(x_position(x), y_position(y)) for x, y in points],
        x_ticks=[(x_position(x), _tick_label(x)) for x in x_ticks],
        y_ticks=[(y_position(y), _tick_label(y)) for y in y_ticks],
    )
