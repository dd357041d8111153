// Line charts with error bands, on uPlot.

import { card, element } from "./dom.js";
import uPlot from "./uplot/uPlot.esm.js";

// Okabe and Ito's colours, which stay apart for colour-blind readers.
export const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"];
export const COLOUR_OF = { hmc: COLOURS[0], diffusion: COLOURS[1], raw: COLOURS.at(-1) };
const HEIGHT = 230;

const digits = (value, count) => (value == null ? "" : String(Number(value.toPrecision(count))));

/** A card with a chart. Each line is {label, colour, dashed, x, values}, where a value is {value, error} or null. */
export class Chart {
  #plot;

  constructor(title, xLabel, lines, { logarithmic = false, marks = [] } = {}) {
    const holder = element("div");
    this.card = card(title, holder);
    const axis = { grid: { stroke: "#eef1f4" }, values: (_, ticks) => ticks.map((tick) => digits(tick, 6)) };
    const edge = { class: "edge", width: 0, stroke: "transparent", points: { show: false } };
    const options = {
      width: 300,
      height: HEIGHT,
      scales: { x: { time: false }, y: { distr: logarithmic ? 3 : 1 } },
      axes: [
        { ...axis, label: xLabel, labelSize: 16, size: 32, space: 60, labelFont: "12px system-ui" },
        { ...axis, size: 56 },
      ],
      series: [
        { label: xLabel, value: (_, value) => digits(value, 6) },
        ...lines.flatMap(({ label, colour, dashed }) => [
          {
            label,
            stroke: colour,
            width: 1.5,
            dash: dashed ? [6, 4] : [],
            points: { show: (plot) => plot.data[0].length < 2 },
            value: (_, value) => digits(value, 4),
          },
          { ...edge },
          { ...edge },
        ]),
      ],
      bands: lines.map(({ colour }, index) => ({ series: [3 * index + 2, 3 * index + 3], fill: `${colour}40` })),
      hooks: { draw: [(plot) => marks.forEach((mark) => drawMark(plot, mark))] },
    };
    this.#plot = new uPlot(options, dataOf(lines), holder);
    const observer = new ResizeObserver(([{ contentRect }]) => {
      if (holder.isConnected) return this.#plot.setSize({ width: contentRect.width, height: HEIGHT });
      observer.disconnect();
      this.#plot.destroy();
    });
    observer.observe(holder);
  }

  update(lines) {
    this.#plot.setData(dataOf(lines));
  }
}

// Lines may have different x. Joining leaves undefined between a line's points, which uPlot draws across, unlike null.
function dataOf(lines) {
  const shifted = (values, sign) => values.map((each) => each && each.value + sign * (each.error ?? 0));
  return uPlot.join(lines.map(({ x, values }) => [x, shifted(values, 0), shifted(values, 1), shifted(values, -1)]));
}

/** A cross whose arms are the errors of x and y. */
function drawMark(plot, { x, y }) {
  const at = (dx, dy) => [
    plot.valToPos(x.value + dx * x.error, "x", true),
    plot.valToPos(y.value + dy * y.error, "y", true),
  ];
  const path = new Path2D(`M${at(-1, 0)}L${at(1, 0)}M${at(0, -1)}L${at(0, 1)}`);
  path.moveTo(...at(0, 0));
  path.arc(...at(0, 0), 2 * devicePixelRatio, 0, 2 * Math.PI);
  plot.ctx.save();
  plot.ctx.setLineDash([]);
  Object.assign(plot.ctx, { strokeStyle: "#000", lineWidth: 1.5 * devicePixelRatio }).stroke(path);
  plot.ctx.restore();
}
