"""Presses forms' buttons in Chromium, and keeps count of those that were seen and those that were pressed."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from django.conf import settings
from django.urls import resolve
from playwright.sync_api import expect

from apps.core.ids import ID_BODY
from tests.support.desk import scroll_to

# A form without a button is sent from its field.
SENDERS = "button, form:not(:has(button)) input[type=search]"
DESCRIBE = """(element) => {
    const form = element.form;
    const isPosted = element.hasAttribute("hx-post");
    if (!isPosted && !(form && ["submit", "search"].includes(element.type))) return null;
    const own = element.getAttribute("hx-post") ?? element.getAttribute("formaction");
    const target = own ?? form.getAttribute("hx-post") ?? form.getAttribute("action") ?? "";
    return {
        method: isPosted || form.matches("[hx-post], [method=post]") ? "POST" : "GET",
        url: new URL(target, location).href,
        id: element.id,
        isInLiveList: Boolean(element.closest("[data-live-list]")),
        label: element.textContent.trim() || element.ariaLabel,
    };
}"""
# In a template, these attributes mark a button that sends no form.
SENDS_NOTHING = re.compile(r'type="button"|hx-get|id="notify"|data-(dialog|copy|back|print|close)\b')


class Button(NamedTuple):
    route: str
    id: str
    label: str

    @classmethod
    def described_by(cls, found):
        def general(text):
            return re.sub(rf"[a-z]+_({ID_BODY}|[0-9a-f]{{16}})|\d[-\d]*", "*", text)

        return cls(resolve(urlsplit(found["url"]).path).route, general(found["id"]), general(found["label"]))


class FormWalk:
    def __init__(self, page, url):
        self.page, self.url = page, url
        self.seen, self.pressed = set(), set()
        page.on("dialog", lambda dialog: dialog.accept())

    def become(self, person):
        """With None, nobody is signed in."""
        self.page.goto("about:blank")
        self.page.context.clear_cookies()
        cookies = person.cookies if person else {}
        self.page.context.add_cookies([{"name": name, "value": cookies[name], "url": self.url} for name in cookies])

    def open(self, path):
        self.page.goto(self.url + path.removeprefix(self.url))
        self._look()

    def open_dialog(self, name, within=None):
        self._find(name, within).click()

    def press(self, name, typed=None, *, shows, within=None):
        """Fill the fields in, and press. The server must accept it, and the text `shows` must then be in view."""
        self.page.wait_for_load_state()
        for label, value in (typed or {}).items():
            self._fill(label, value, within)
        sender = self._find(name, within)
        scroll_to(sender)
        # A click that has to wait for a held button scrolls it to one of the window's edges, which no person would.
        expect(sender).to_be_enabled()
        found = sender.evaluate(DESCRIBE)
        self._look()

        def is_answer(response):
            is_same_path = urlsplit(response.url).path == urlsplit(found["url"]).path
            return is_same_path and response.request.method == found["method"]

        with self.page.expect_response(is_answer) as answer:
            # Some filters' buttons are only for keyboards, and a live list ignores a click just after it has moved.
            if found["method"] == "GET" or found["isInLiveList"]:
                sender.press("Enter")
            else:
                sender.click()
        assert answer.value.status < 400, f"{name} got the status {answer.value.status}"
        expect(self.page.locator("form[aria-busy]")).to_have_count(0)
        expect(self.page.get_by_text(shows).filter(visible=True).first, f"After {name}").to_be_in_viewport()
        self.pressed.add(Button.described_by(found))

    def _find(self, name, within):
        area = self._area(within)
        button = area.get_by_role("button", name=name, exact=True)
        return button.or_(area.get_by_role("searchbox", name=name, exact=True)).last

    def _fill(self, label, value, within):
        field = self._area(within).get_by_label(label, exact=value is not True).filter(visible=True).last
        if value is True:
            field.check()
        elif isinstance(value, dict):
            field.set_input_files(value)
        elif field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(value)
        else:
            field.fill(value)

    def _area(self, within):
        if within:
            return self.page.locator(within)
        dialog = self.page.locator("dialog[open]")
        return dialog if dialog.count() else self.page

    def _look(self):
        described = self.page.locator(SENDERS).evaluate_all(f"all => all.map({DESCRIBE})")
        self.seen |= {Button.described_by(each) for each in described if each}


def labels_in_templates():
    """Yield each template's name, with each fixed piece of the labels of its buttons that send a form.

    This finds the buttons that only show in a state which no visited page was in.
    """
    [folder] = settings.TEMPLATES[0]["DIRS"]
    for path in sorted(Path(folder).rglob("*.html")):
        for button in re.findall(r"<button.*?</button>", path.read_text(), re.DOTALL):
            if SENDS_NOTHING.search(button):
                continue
            for label in re.findall(r">([^<>]*?)(?=</button>|{% else %}hx-post)", button):
                for piece in filter(str.strip, re.split(r"{%.*?%}|{{.*?}}", label)):
                    yield str(path.relative_to(folder)), piece.strip()
