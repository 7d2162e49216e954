from importlib.resources import files

AXE = (files("axe_playwright_python") / "axe.min.js").read_text()
RUN = """async (options) => (await axe.run({...options, resultTypes: ["violations"]})).violations
    .filter(({impact}) => ["serious", "critical"].includes(impact))
    .map(({id, nodes}) => `${id}: ${nodes.map((node) => node.target).slice(0, 3)}`)"""


def serious_faults(page):
    """What axe finds in light and in dark, where only the colours differ."""
    page.evaluate(AXE)
    faults = page.evaluate(RUN, {})
    page.emulate_media(color_scheme="dark")
    faults += [f"dark {each}" for each in page.evaluate(RUN, {"runOnly": ["color-contrast", "link-in-text-block"]})]
    page.emulate_media(color_scheme="light")
    return faults
