// What the report and the review page share: embedded data, the address, and Plotly charts.
const getElement = (id) => document.getElementById(id);
const range = (count) => [...Array(count).keys()];
const DATA = JSON.parse(getElement("data").textContent);
const [BLUE, ORANGE, GREY, BLACK, GREEN, RED] = ["31,104,180", "217,108,24", "140,147,158", "28,34,44", "20,140,110", "198,40,40"];
const formatColor = (color, alpha = 1) => `rgba(${color},${alpha})`;

// Strings among `children` become text nodes, never markup.
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function formatValue(value, unit = { suffix: "" }) {
  if (value == null) return "–";
  const precision = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en-US", precision) + unit.suffix;
}

// Decode, in place, every array of `pack_array` that `node` holds at any depth.
async function unpackArrays(node) {
  if (typeof node?.data === "string" && node.shape) {
    const compressed = Uint8Array.from(atob(node.data), (character) => character.charCodeAt(0));
    const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("gzip"));
    const planes = new Uint8Array(await new Response(stream).arrayBuffer());
    const count = planes.length / 4;
    node.values = new Float32Array(planes.map((_, index) => planes[(index % 4) * count + (index >> 2)]).buffer);
    delete node.data;
  } else if (node && typeof node === "object" && !node.shape) {
    await Promise.all(Object.values(node).map(unpackArrays));
  }
}

// Return `array[...indices]` as nested arrays, with null for NaN.
function sliceArray({ shape, values }, ...indices) {
  const readAxis = (axis, offset) => {
    if (axis === shape.length) return Number.isNaN(values[offset]) ? null : values[offset];
    const readEntry = (index) => readAxis(axis + 1, offset * shape[axis] + index);
    return axis < indices.length ? readEntry(indices[axis]) : range(shape[axis]).map(readEntry);
  };
  return readAxis(0, 0);
}

// The address's fragment holds the view. A control writes the parameter that is its `name`.
const readAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const formatAddress = (changes) => `#${new URLSearchParams({ ...readAddress(), ...changes })}`;

// Call `render` now and whenever the address changes. `body[data-shown]` is the fragment last rendered.
function followAddress(render) {
  let pending = Promise.resolve();
  const update = () => {
    pending = pending.catch(console.error).then(async () => {
      const fragment = location.hash;
      if (fragment === document.body.dataset.shown) return;
      await render(readAddress());
      document.body.dataset.shown = fragment;
    });
  };
  addEventListener("hashchange", update);
  addEventListener("input", ({ target }) => location.replace(formatAddress({ [target.name]: target.dataset.values?.split(" ")[target.value] ?? target.value })));
  update();
}

// Fill a select with `[value, text]` options, and return the index of `selected`, or 0 if it is not listed.
function setOptions(id, options, selected) {
  const select = getElement(id);
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  return (select.selectedIndex = Math.max(0, options.findIndex(([value]) => value === selected)));
}

// Return the first of `items` that has the most locations, to select by default.
const findWithMostLocations = (items, countLocations) => items.reduce((best, item) => (countLocations(item) > countLocations(best) ? item : best));

// Plotly interprets tags, entities and `%{...}` templates in the text that it draws.
const escapeChartText = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

function buildLine(x, y, name, color, style = {}) {
  return { x, y, name: escapeChartText(name), mode: "lines", line: { color: formatColor(color), width: 2, ...style } };
}

function buildMarkers(x, y, name, color, style = {}) {
  return { x, y, name: escapeChartText(name), mode: "markers", marker: { color: formatColor(color), size: 6, ...style } };
}

const addHoverValues = (trace, unit, values = trace.y) => ({ ...trace, text: values.map((value) => formatValue(value, unit)), hovertemplate: "%{text}" });

// The nested intervals of `DATA.levels`, widest first, as indices of their bounds.
const BANDS = range(3)
  .map((lower) => ({ lower, upper: 6 - lower, percent: Math.round(100 * (DATA.levels[6 - lower] - DATA.levels[lower])) }))
  .filter(({ percent }, index, bands) => percent > 0 && percent !== bands[index - 1]?.percent);
const MEDIAN = 3;

function describeQuantiles(quantiles, unit) {
  const formatBand = ({ lower, upper, percent }) => `${percent}%: ${formatValue(quantiles[lower], unit)} to ${formatValue(quantiles[upper], unit)}`;
  return [formatValue(quantiles[MEDIAN], unit), ...BANDS.toReversed().map(formatBand)];
}

// Return the bands of `quantiles[week][level]`, then the median, whose hover gives every bound.
function buildFan(days, quantiles, name, unit) {
  const getLevel = (level) => quantiles.map((row) => row[level]);
  const bands = BANDS.map(({ lower, upper }) => ({
    ...buildLine([...days, ...days.toReversed()], [...getLevel(upper), ...getLevel(lower).reverse()], "", BLUE, { width: days.length > 1 ? 0 : 2 }),
    ...{ fill: "toself", fillcolor: formatColor(BLUE, 0.18), hoverinfo: "skip", showlegend: false },
  }));
  const hover = { text: quantiles.map((row) => describeQuantiles(row, unit).join("<br>")), hovertemplate: "%{text}" };
  return [...bands, { ...buildLine(days, getLevel(MEDIAN), name, BLUE), ...hover }];
}

const DATE_AXIS = { type: "date", tickformatstops: [{ dtickrange: [null, 15 * 864e5], value: "%b %-d" }, { dtickrange: [15 * 864e5, null], value: "%b" }] };

// Fixed axes and no drag mode leave a swipe to the page's scrolling.
function drawChart(element, traces, xaxis, yaxis, layout = {}) {
  const axis = { fixedrange: true, automargin: true, ticklabelstandoff: 4, gridcolor: "#eceef1", zerolinecolor: "#d5d9df" };
  const defaults = {
    font: { family: "system-ui, sans-serif", size: 12, color: formatColor(BLACK) },
    margin: { l: 44, r: 10, t: 8, b: 28 },
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal" },
    xaxis: { ...axis, hoverformat: xaxis.type === "date" ? "%Y-%m-%d" : "", ...xaxis },
    yaxis: { ...axis, rangemode: "tozero", ...yaxis },
    ...{ dragmode: false, hovermode: "x unified", hoverlabel: { namelength: -1 }, showlegend: true },
  };
  return Plotly.react(element, traces, { ...defaults, ...layout }, { displayModeBar: false, responsive: true, showTips: false });
}

// Plotly resizes too late for printing. With a viewBox, the print styles scale each chart to the paper.
addEventListener("beforeprint", () => {
  for (const svg of document.querySelectorAll(".main-svg")) svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
});
addEventListener("afterprint", () => document.querySelectorAll(".main-svg").forEach((svg) => svg.removeAttribute("viewBox")));
