"""Laying out "Where did it go?" as three columns: where the data came from, what holds it, and where it went.

The boxes are HTML, so that their text wraps. A column's boxes are equally tall, so the lines between two columns can be
drawn in percentages of the height, with no script.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from statistics import fmean

from apps.compliance.flow.shapes import KIND_WORDS, Certainty, Flow, Holding, Passage, Place, PlaceKind
from apps.core.text import shorten

MAX_BOXES = 14  # in a column, unless there are more kinds of place than that
NAME_CHARS = 60
EXAMPLES = 3


@dataclass(eq=False)
class Box:
    kind: str
    name: str
    detail: str = ""
    holder_id: str = ""  # if it is a single holder
    seen: list["Box"] = field(default_factory=list)  # the holders that a place is linked to
    possible: list["Box"] = field(default_factory=list)
    shares: list[str] = field(default_factory=list)  # "1 of the 20 other runs", where a line isn't true of them all


@dataclass(frozen=True)
class Line:
    """Its ends are percentages of the diagram's height."""

    left: int
    right: int
    certainty: Certainty


@dataclass(frozen=True)
class Diagram:
    sources: list[Box]
    lines_in: list[Line]
    holders: list[Box]
    lines_out: list[Line]
    destinations: list[Box]


@dataclass
class Total:
    """All that passed between one place and the holders, in one direction."""

    place: Place
    first_at: datetime  # of what was seen, if anything was
    last_at: datetime
    seen_ids: set[str] = field(default_factory=set)
    possible_ids: set[str] = field(default_factory=set)  # the holders with no seen link to it

    @property
    def is_seen(self) -> bool:
        return bool(self.seen_ids)


def totals_of(flow: Flow, direction: str) -> list[Total]:
    """Return the places with a seen link first, and among those and the others, the ones with the most holders."""
    by_place: dict[Place, list[Passage]] = defaultdict(list)
    for passage in flow.timeline:
        if passage.direction == direction:
            by_place[passage.place].append(passage)
    totals = []
    for place, passages in by_place.items():
        seen = [each for each in passages if each.certainty is Certainty.SEEN]
        first_at = min(each.first_at for each in seen or passages)
        last_at = max(each.last_at for each in seen or passages)
        seen_ids = {each.holder_id for each in seen}
        totals.append(Total(place, first_at, last_at, seen_ids, {each.holder_id for each in passages} - seen_ids))
    return sorted(totals, key=lambda total: (-len(total.seen_ids), -len(total.possible_ids), total.place))


def diagram_of(flow: Flow) -> Diagram:
    holder_boxes = _holder_boxes(flow)
    holders = list(dict.fromkeys(holder_boxes.values()))
    sources = _place_boxes(totals_of(flow, "in"), holder_boxes, holders)
    destinations = _place_boxes(totals_of(flow, "out"), holder_boxes, holders)
    lines_in = _lines(sources, holders)
    lines_out = [Line(line.right, line.left, line.certainty) for line in _lines(destinations, holders)]
    return Diagram(sources, lines_in, holders, lines_out, destinations)


def _holder_boxes(flow: Flow) -> dict[str, Box]:
    """Return each holder's box. If they are many, the runs that most was seen to leave keep a box of their own."""
    if len(flow.holders) <= MAX_BOXES:
        return {holder.id: _box_of_one(holder) for holder in flow.holders}
    seen_out = Counter(each.holder_id for each in flow.timeline if (each.direction, each.certainty) == ("out", "seen"))
    runs = sorted((each for each in flow.holders if each.noun == "run"), key=lambda each: -seen_out[each.id])
    uploads = [each for each in flow.holders if each.noun == "upload"]
    rest = [each for each in flow.holders if each.noun not in ("run", "upload")]
    kinds = {"runs": runs, "uploads": uploads, "things": rest}
    boxes = {holder.id: _box_of_one(holder) for holder in [*runs, *uploads, *rest][: MAX_BOXES - len(kinds)]}
    for plural, members in kinds.items():
        group = [holder for holder in members if holder.id not in boxes]
        if len(group) == 1:
            boxes[group[0].id] = _box_of_one(group[0])
        elif group:
            box = Box("Several", f"{len(group):,} other {plural}", _count_files(group))
            boxes |= {holder.id: box for holder in group}
    return boxes


def _box_of_one(holder: Holding) -> Box:
    return Box(holder.noun.capitalize(), shorten(holder.title, NAME_CHARS), _count_files([holder]), holder.id)


def _count_files(holders: list[Holding]) -> str:
    count = sum(len(holder.files) for holder in holders if holder.noun != "upload")
    if not count:
        return ""
    return "In 1 file" if count == 1 else f"In {count:,} files"


def _place_boxes(totals: list[Total], holder_boxes: dict[str, Box], holders: list[Box]) -> list[Box]:
    boxes = []
    for group in _grouped(totals):
        box = _box_of_places([total.place for total in group])
        seen = {holder_boxes[each] for total in group for each in total.seen_ids}
        possible = {holder_boxes[each] for total in group for each in total.possible_ids} - seen
        box.seen = [holder for holder in holders if holder in seen]
        box.possible = [holder for holder in holders if holder in possible]
        box.shares = _shares(group, box, holder_boxes)
        boxes.append(box)
    # Fewer lines cross if each box is near the holders that it is linked to.
    boxes.sort(key=lambda box: fmean(holders.index(holder) for holder in [*box.seen, *box.possible]))
    return sorted(boxes, key=lambda box: not box.seen)


def _shares(group: list[Total], box: Box, holder_boxes: dict[str, Box]) -> list[str]:
    """Say how many holders a line is true of, if it ends at a box that stands for more."""
    sizes = Counter(holder_boxes.values())
    seen = Counter(holder_boxes[each] for each in {each for total in group for each in total.seen_ids})
    possible = Counter(holder_boxes[each] for each in {each for total in group for each in total.possible_ids})
    counts = {holder: seen[holder] or possible[holder] for holder in [*box.seen, *box.possible]}
    return [f"{count:,} of the {holder.name}" for holder, count in counts.items() if count < sizes[holder]]


def _grouped(totals: list[Total]) -> list[list[Total]]:
    """Merge places of one kind until the column is short enough. A seen place is never merged with a possible one."""
    alike: dict[tuple[bool, PlaceKind], list[Total]] = defaultdict(list)
    for total in totals:
        alike[total.is_seen, total.place.kind].append(total)
    merged = set()
    count = len(totals)
    for key in sorted(alike, key=lambda key: -len(alike[key])):
        if count > MAX_BOXES:
            merged.add(key)
            count -= len(alike[key]) - 1
    groups = []
    for key, members in alike.items():
        groups += [members] if key in merged else [[total] for total in members]
    return groups


def _box_of_places(places: list[Place]) -> Box:
    singular, plural = KIND_WORDS[places[0].kind]
    if len(places) == 1:
        return Box(singular, shorten(places[0].name, NAME_CHARS))
    examples = ", ".join(place.name for place in places[:EXAMPLES])
    more = " and others" if len(places) > EXAMPLES else ""
    return Box("Several", f"{len(places):,} {plural}", shorten(examples, NAME_CHARS) + more)


def _lines(places: list[Box], holders: list[Box]) -> list[Line]:
    """Return the lines with the places on the left. The seen ones come last, so that they are drawn on top."""
    possible = []
    seen = []
    for place in places:
        left = _middle_of(place, places)
        possible += [Line(left, _middle_of(holder, holders), Certainty.POSSIBLE) for holder in place.possible]
        seen += [Line(left, _middle_of(holder, holders), Certainty.SEEN) for holder in place.seen]
    return [*possible, *seen]


def _middle_of(box: Box, column: list[Box]) -> int:
    return round(100 * (column.index(box) + 0.5) / len(column))
