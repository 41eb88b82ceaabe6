"""Debian's Chromium under Playwright, and the scope's page as a user works it."""

import contextlib
import json
import shutil
from urllib.parse import quote

from harness import PATIENCE_S, wait_until
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]

# For each pixel column of a plot's area, the values at the top and the bottom of what is drawn in colour.
_INKED = """async (index) => {
  const { stack } = await import("./static/main.js");
  const { surface: { context }, x, y } = stack.plots[index];
  const width = x.pixels - 2, rows = y.start - 5;  // breaks are marked below that
  const { data } = context.getImageData(x.start + 1, 0, width, rows);
  return Array.from({ length: width }, (_, column) => {
    const inked = [];
    for (let row = 0; row < rows; row++) {
      const [r, g, b] = data.subarray(4 * (row * width + column));
      if (Math.max(r, g, b) - Math.min(r, g, b) > 45) inked.push(row);
    }
    return inked.length ? [y.value(inked.at(-1)), y.value(inked[0])] : null;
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
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*QUIET, *args])
        with contextlib.closing(browser):
            yield browser


class ScopePage:
    """One user's browser. `errors` has what reached its console."""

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
        """Its row in the tree."""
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

    def ask(self, expression, module="main.js", names="scope, stack"):
        """Evaluate with some exports of one of the page's modules at hand."""
        return self.page.evaluate(f"import('./static/{module}').then(({{ {names} }}) => {expression})")

    def point(self, across, down=0.5, plot=0):
        """The page's coordinates of a place on a plot, given as shares of its area."""
        box = self[".plot canvas"].nth(plot).bounding_box()
        left, width = self.ask("[stack.x.start, stack.x.pixels]")
        return box["x"] + left + across * width, box["y"] + down * box["height"]

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=3)
        self.page.mouse.up()

    def inked(self, plot=0):
        """What the eye sees: a (lowest, highest) value for each pixel column, or None where it is empty."""
        return self.page.evaluate(_INKED, plot)

    def watch(self, selector):
        """Returns a function that gives every text the element has had since, however briefly."""
        return self[selector].evaluate_handle(_WATCH).json_value

    def wait_for_detail(self):
        """Until the hub's data for the view have been drawn."""
        covered = """[...scope.traces.series.values()].every(({ isFetched, fetched }) =>
            isFetched && fetched.newest - fetched.t[0] < 2 * scope.view.span_s)"""
        wait_until(lambda: self.ask(covered), what="the view's data")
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
