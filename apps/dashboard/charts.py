"""Bar charts by day, for `components/chart.html`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date

WIDTH = 300
HEIGHT = 90
LEAST_BAR_HEIGHT = 1.5  # so that a value of zero can be told from no value
BAR_SHARE_OF_DAY = 0.8  # the rest of a day's width is the gap to the next bar


@dataclass(frozen=True)
class Bar:
    day: date
    label: str
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Chart:
    title: str
    headline: str
    top: str
    bars: list[Bar]
    first_day: date
    last_day: date


def chart(
    title: str,
    total: float | None,
    values: Mapping[date, float | None],
    format_value: Callable[[float], str],
    top: float = 0,
) -> Chart:
    """Return a chart with a bar for each day that has a value. Its scale ends at `top`, or at the highest value."""
    if not top:
        top = max((value for value in values.values() if value), default=1)
    day_width = WIDTH / len(values)
    bars = []
    for index, (day, value) in enumerate(values.items()):
        if value is None:
            continue
        height = max(LEAST_BAR_HEIGHT, value / top * HEIGHT)
        bar = Bar(
            day=day,
            label=format_value(value),
            x=round(index * day_width, 1),
            y=round(HEIGHT - height, 1),
            width=round(day_width * BAR_SHARE_OF_DAY, 1),
            height=round(height, 1),
        )
        bars.append(bar)
    headline = "None yet" if total is None else format_value(total)
    return Chart(title, headline, format_value(top), bars, first_day=min(values), last_day=max(values))
