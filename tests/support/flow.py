"""Reading "Where did it go?" through the API."""

NAME = "Ottilie Quandt"
ADDRESS = "o.quandt@example.org"
# A command that prints the name, and whose own text doesn't hold it
SPELL = "printf '%s%s\\n' Otti 'lie Quandt'"


class Flow:
    def __init__(self, officer, trace=None, **query):
        self.trace = trace or officer.trace(NAME)
        self.answer = officer.get(f"/traces/{self.trace['id']}/flow", **query)

    def passages(self, direction, holder=None, kind=None):
        return [
            each
            for each in self.answer["timeline"]
            if each["direction"] == direction
            and (holder is None or each["holder_id"] == holder.id)
            and kind in (None, each["place"]["kind"])
        ]

    def links(self, direction, holder=None, kind=None):
        """Return the strongest link to each place, by its kind and name."""
        links = {}
        for each in self.passages(direction, holder, kind):
            place = each["place"]["name"] if kind else (each["place"]["kind"], each["place"]["name"])
            if links.get(place) != "seen":
                links[place] = each["certainty"]
        return links

    def came_from(self, holder=None, kind=None):
        return self.links("in", holder, kind)

    def went_to(self, holder=None, kind=None):
        return self.links("out", holder, kind)

    @property
    def left_out(self):
        return " ".join(self.answer["left_out"])
