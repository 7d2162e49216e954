import contextlib

from playwright.sync_api import Error, expect, sync_playwright

from apps.core import programs

expect.set_options(timeout=45_000)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        quiet = [
            "--disable-quic",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost, EXCLUDE *.localhost",
        ]
        lean = ["--disable-gpu", "--disable-software-rasterizer", "--disable-site-isolation-trials"]
        yield playwright.chromium.launch(executable_path=programs.chromium(), args=[*quiet, *lean])


class Windows:
    """Opens pages, and collects script errors and whatever the content security policy blocks."""

    def __init__(self, browser):
        self._browser = browser
        self._contexts = []
        self.problems = []

    def open(self, url, cookies=None, **options):
        context = self._browser.new_context(reduced_motion="reduce", **options)  # a spinner keeps a core busy
        context.set_default_timeout(60_000)
        self._contexts.append(context)
        origin = "/".join(url.split("/")[:3])
        context.add_cookies([{"name": name, "value": value, "url": origin} for name, value in (cookies or {}).items()])
        page = context.new_page()
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and self.problems.append(line.text))
        page.goto(url)
        return page

    def __call__(self, person, path, **options):
        return self.open(person.url + path, person.cookies, **options)

    def close(self):
        for context in self._contexts:
            for page in context.pages:
                # Chromium can hang on closing a page that is reloading, as a run's page does once the run is deleted.
                with contextlib.suppress(Error):
                    page.goto("about:blank")
            context.close()


def use_link(page, password="correct horse battery"):
    page.get_by_label("New password").fill(password)
    page.get_by_role("button", name="Set password and sign in").click()
    expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()
