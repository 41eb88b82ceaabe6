"""Drives the scope's page as a user would, in Debian's Chromium under Playwright."""

import contextlib
import json
import shutil
from urllib.parse import quote

from harness import PATIENCE_S, wait_until
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]

# For each pixel column of a plot's area, the values at the top and the bottom of what is drawn in colour.
_DRAWN_COLUMNS = """async (index) => {
  const { stack } = await import("./static/main.js");
  const { surface: { context }, x, y } = stack.plots[index];
  const width = x.pixels - 2, rows = y.start - 5;  // breaks are marked below that
  const { data } = context.getImageData(x.start + 1, 0, width, rows);
  return Array.from({ length: width }, (_, column) => {
    const coloured = [];
    for (let row = 0; row < rows; row++) {
      const [r, g, b] = data.subarray(4 * (row * width + column));
      if (Math.max(r, g, b) - Math.min(r, g, b) > 45) coloured.push(row);
    }
    return coloured.length ? [y.value(coloured.at(-1)), y.value(coloured[0])] : null;
  });
}"""

_WATCH = """(element) => {
  const texts = [];
  new MutationObserver(() => texts.push(element.textContent)).observe(element, { childList: true });
  return texts;
}"""


@contextlib.contextmanager
def chromium(*args):
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*NO_BACKGROUND_TRAFFIC, *args])
        with contextlib.closing(browser):
            yield browser


class ScopePage:
    """One user's browser. `errors` collects the errors in its console."""

    def __init__(self, browser, **options):
        options = {"viewport": {"width": 1440, "height": 900}, "color_scheme": "dark"} | options
        self.context = browser.new_context(**options)
        self.page = self.context.new_page()
        self.errors = []
        self.page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        self.page.on("pageerror", lambda error: self.errors.append(f"{error}\n{error.stack}"))

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def click(self, name):
        """Press a button: the top dialog's, if one is open."""
        within = self["dialog[open]"].last if self["dialog[open]"].count() else self.page
        within.get_by_role("button", name=name, exact=True).click()

    def signal(self, key):
        """Return the signal's row in the tree."""
        return self["#tree"].get_by_title(key, exact=True)

    def set_trigger(self, **fields):
        for name, value in fields.items():
            control = self[f"#trigger-fields [name={name}]"]
            if name in ("signal", "kind", "edge", "mode"):
                control.select_option(value)
            else:
                control.fill(value)
                control.press("Enter")
                control.blur()

    def evaluate(self, expression, module="main.js", names="scope, stack"):
        """Evaluate a JavaScript expression that may use the exports `names` of one of the page's modules."""
        return self.page.evaluate(f"import('./static/{module}').then(({{ {names} }}) => {expression})")

    def point(self, across, down=0.5, plot=0):
        """Return the page coordinates of a point on a plot, given as fractions of its width and height."""
        box = self[".plot canvas"].nth(plot).bounding_box()
        left, width = self.evaluate("[stack.x.start, stack.x.pixels]")
        return box["x"] + left + across * width, box["y"] + down * box["height"]

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=3)
        self.page.mouse.up()

    def drawn_columns(self, plot=0):
        """Return the (lowest, highest) value drawn in each pixel column, or None for an empty column."""
        return self.page.evaluate(_DRAWN_COLUMNS, plot)

    def watch(self, selector):
        """Return a function that lists every text the element has had since now, however briefly."""
        return self[selector].evaluate_handle(_WATCH).json_value

    def wait_for_fetch(self):
        """Wait until the visible range has been fetched from the hub and drawn."""
        covered = """[...scope.traces.series.values()].every(({ isFetched, fetched }) =>
            isFetched && fetched.newest - fetched.t[0] < 2 * scope.view.span_s)"""
        wait_until(lambda: self.evaluate(covered), what="the view's data")
        self.page.evaluate("new Promise(requestAnimationFrame)")

    def download(self, action):
        with self.page.expect_download() as started:
            action()
        return started.value.path().read_bytes()

    def close(self):
        self.context.close()


def link(url, *plots, span=1):
    """The address of a layout with these lists of keys."""
    traces = [[{"key": key, "colour": colour} for colour, key in enumerate(keys)] for keys in plots]
    layout = {"version": 1, "span": span, "plots": [{"traces": each} for each in traces]}
    return f"{url}#layout={quote(json.dumps(layout))}"
