// Line charts: an item's profile, and the score against the number of labels.
"use strict";

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return fill(made, ...children);
}

/**
 * The line `curve` in a band from `low` to `high`, at the positions `xs`. Null leaves a gap.
 * `ticks` has the positions to name, as [x, text], and `tips` a text for each point.
 */
function chart({ title, width, height, xs, curve, low, high, ticks, tips, format }) {
  const margin = { left: format ? 42 : 8, right: 8, top: 8, bottom: 20 };
  const values = [...curve, ...low, ...high].filter((one) => one !== null);
  const [least, most] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  const scale = (from, to, start, end) => (value) =>
    start + (end - start) * (to > from ? (value - from) / (to - from) : 0.5);
  const x = scale(xs[0], xs.at(-1), margin.left, width - margin.right);
  const y = scale(least, most, height - margin.bottom, margin.top);
  const known = (series) => [...xs.keys()].filter((at) => series[at] !== null);
  const point = (series) => (at) => `${x(xs[at])},${y(series[at])}`;

  const band = [...known(high).map(point(high)), ...known(low).map(point(low)).reverse()];
  const line = known(curve).map((at) => // A point between two gaps is a line of no length.
    curve[at - 1] == null ? `M${point(curve)(at)}h0` : `L${point(curve)(at)}`);
  const dots = known(curve).filter((at) => tips[at]).map((at) =>
    shape("circle", { cx: x(xs[at]), cy: y(curve[at]), r: 3 }, shape("title", {}, tips[at])));
  const levels = (format ? [least, (least + most) / 2, most] : []).flatMap((value) => [
    shape("line", { x1: margin.left, x2: width - margin.right, y1: y(value), y2: y(value) }),
    shape("text", { x: margin.left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const anchor = (at) => (at === xs[0] ? "start" : at === xs.at(-1) ? "end" : "middle");
  const names = ticks.map(([at, text]) =>
    shape("text", { x: x(at), y: height - 4, "text-anchor": anchor(at) }, text));
  return shape(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    levels,
    shape("polygon", { points: band.join(" ") }),
    shape("path", { d: line.join("") }),
    dots,
    names,
  );
}

const MOST_DOTS = 40;

function profileChart({ names, values, curve, low, high, is_scaled }) {
  const xs = [...names.keys()];
  const longest = Math.max(...names.map((name) => name.length));
  const nTicks = Math.max(Math.min(xs.length, Math.floor(40 / (longest + 2))), 2);
  const named = Array.from({ length: nTicks }, (_, at) => Math.round((at * xs.at(-1)) / (nTicks - 1)));
  const scaling = is_scaled ? ", each on its own scale" : "";
  return element(
    "figure.profile",
    chart({
      title: "The item's values",
      width: 400,
      height: 220,
      xs, curve, low, high,
      ticks: named.map((at) => [at, names[at].slice(0, 24)]),
      tips: xs.length > MOST_DOTS ? [] : xs.map((at) => `${names[at]}: ${values[at]}`),
      format: is_scaled ? null : (value) => String(Number(value.toPrecision(3))),
    }),
    element("figcaption", `Its values against the usual range${scaling}`),
  );
}

function learningCurve(scores, format) {
  const column = (name) => scores.map((score) => score[name]);
  const xs = column("labels");
  // An early R² can be far below zero, which would flatten the rest.
  const floored = (name) => column(name).map((value) => Math.max(value, 0));
  return chart({
    title: "The score as labels were added",
    width: 272,
    height: 130,
    xs,
    curve: floored("value"),
    low: floored("lower"),
    high: floored("upper"),
    ticks: [[xs[0], count(xs[0])], [xs.at(-1), counted(xs.at(-1), "label")]],
    tips: xs.map((labels) => labels === xs.at(-1) && format(scores.at(-1).value)),
    format,
  });
}
