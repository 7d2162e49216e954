"""Bar charts by day, for `components/chart.html`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date

WIDTH, HEIGHT = 300, 90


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
    title: str, total: float | None, values: Mapping[date, float | None], word: Callable[[float], str], top: float = 0
) -> Chart:
    top, step, bars = top or max(filter(None, values.values()), default=1), WIDTH / len(values), []
    for index, (day, value) in enumerate(values.items()):
        if value is not None:
            height = max(1.5, value / top * HEIGHT)
            bars.append(
                Bar(day, word(value), *(round(each, 1) for each in (index * step, HEIGHT - height, step * 0.8, height)))
            )
    return Chart(title, "None yet" if total is None else word(total), word(top), bars, min(values), max(values))
