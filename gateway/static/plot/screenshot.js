/** @import {Scope} from "../main.js" */
/** @import {Plot} from "./plot.js" */
/** @import {Stack} from "./stack.js" */
import { make } from "../dom.js";
import { theme } from "./surface.js";

/**
 * The plots as one picture, with their legends and a caption.
 * @param {Scope} scope
 * @param {Stack} stack
 * @param {string} caption
 */
export function renderScreenshot(scope, stack, caption) {
  const line = Math.round(1.8 * theme.rem);
  const { width } = stack.plots[0].surface;
  const measure = stack.timeAxis.context;
  const legends = stack.plots.map((plot) =>
    legendLines(scope, plot, (text) => measure.measureText(text).width),
  );
  const plotsHeight = stack.plots.reduce(
    (sum, { surface }, i) => sum + surface.height + line * legends[i].length,
    0,
  );
  const height = plotsHeight + stack.timeAxis.height + line;
  const canvas = make("canvas", { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { fillStyle: theme.plot, font: theme.font, textBaseline: "middle" });
  context.fillRect(0, 0, width, height);
  let top = 0;
  stack.plots.forEach(({ surface }, index) => {
    for (const words of legends[index]) {
      for (const { text, x, colour } of words) {
        context.fillStyle = colour;
        context.fillText(text, x, top + 0.6 * line);
      }
      top += line;
    }
    context.drawImage(surface.canvas, 0, top, surface.width, surface.height);
    top += surface.height;
  });
  const { timeAxis } = stack;
  context.drawImage(timeAxis.canvas, 0, top, timeAxis.width, timeAxis.height);
  context.fillStyle = theme.muted;
  context.fillText(caption, stack.x.start, height - line / 2);
  return canvas;
}

/**
 * A plot's axis captions and trace names, broken into lines.
 * @param {Scope} scope
 * @param {Plot} plot
 * @param {(text: string) => number} widthOf
 */
function legendLines({ catalog }, plot, widthOf) {
  const [left, right] = plot.legend.captions;
  const gap = 0.5 * theme.rem;
  const start = Math.max(plot.x.start, widthOf(left) + 2 * gap);
  const lines = [
    [
      { text: left, x: start - gap - widthOf(left), colour: theme.muted },
      {
        text: right,
        x: Math.min(plot.x.end + gap, plot.surface.width - widthOf(right)),
        colour: theme.muted,
      },
    ],
  ];
  let x = start;
  for (const { key, colour } of plot.spec.traces.filter(({ hidden }) => !hidden)) {
    const text = `■ ${key}${plot.sideOf(key) ? ` (${catalog.unit(key)}, right axis)` : ""}`;
    if (x > start && x + widthOf(text) > plot.x.end) {
      lines.push([]);
      x = start;
    }
    lines[lines.length - 1].push({ text, x, colour: theme.traces[colour] });
    x += widthOf(text) + 3 * gap;
  }
  return lines;
}
