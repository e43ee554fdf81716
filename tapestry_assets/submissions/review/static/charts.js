// One location's figures. Each trace's `meta` names the output type that it draws.
const CHART_WEEKS = 12;

function buildWeeklyTraces(target, location, first) {
  const { unit, outputs } = target;
  const days = DATA.weeks.slice(first);
  const [reported, masked, yearEarlier] = [target.reported, target.masked, target.yearEarlier].map((array) => sliceArray(array, location).slice(first));
  const { weeks, quantiles } = outputs.quantile ? readFan(target, location) : { weeks: [], quantiles: [] };
  const fan = buildFan(weeks.map((week) => DATA.weeks[week]), quantiles, "Median", unit).map((trace) => ({ ...trace, meta: "quantile" }));
  const traces = [addHoverValues(buildLine(days, yearEarlier, "A year earlier", GREY, { width: 1.5, dash: "dash" }), unit)];
  for (const [meta, { horizons, ids, values }] of Object.entries(outputs).filter(([type]) => type !== "quantile")) {
    const [x, rows] = [horizons.map((horizon) => DATA.weeks[getWeekIndex(horizon)]), sliceArray(values, location)];
    const buildSample = (y) => ({ ...buildLine(x, y, "", BLUE, { width: 0.7, color: formatColor(BLUE, 0.35) }), hoverinfo: "skip" });
    const buildTrace = meta === "sample" ? buildSample : (y) => addHoverValues(buildMarkers(x, y, `Point forecast (${meta})`, BLUE), unit);
    traces.push(...ids.map((_, index) => ({ ...buildTrace(rows.map((row) => row[index])), meta })));
  }
  traces.push(...fan);
  if (target.previous && target.isWeekly) {
    const previous = sliceArray(target.previous, location);
    const { x, y, text, hovertemplate } = buildFan(previous.map((_, step) => DATA.weeks[DATA.historyWeeks - 1 + step]), previous, "", unit).at(-1);
    const error_y = { array: [previous[0].at(-1) - y[0]], arrayminus: [y[0] - previous[0][0]], color: formatColor(ORANGE), thickness: 1.5 };
    traces.push({ ...buildLine(x, y, "Last round", ORANGE, { dash: "dot" }), text, hovertemplate, error_y });
  }
  // A masked value may be absurd, so it is drawn no higher than the other traces. Its hover has the value.
  const top = Math.max(...reported, ...quantiles.flat());
  const clipped = masked.map((value) => value && Math.min(value, top));
  return [
    ...traces,
    addHoverValues({ ...buildLine(days, reported, "Reported", BLACK), mode: "lines+markers", marker: { size: 5 } }, unit),
    addHoverValues({ ...buildMarkers(days, clipped, "Masked report", RED, { symbol: "x", size: 8 }), cliponaxis: false }, unit, masked),
  ];
}

function buildCategoryTable({ horizons, ids, values }, location) {
  const rows = sliceArray(values, location);
  const buildCell = (share, index) => {
    const bar = `linear-gradient(90deg, ${CATEGORY_COLORS[index]} ${100 * share}%, transparent 0) bottom / 100% 8px no-repeat`;
    return createElement("td", { style: `background: ${bar}` }, formatPercent(share));
  };
  const header = createElement("tr", {}, ...["Horizon", ...horizons].map((text) => createElement("th", { scope: "col" }, text)));
  const body = ids.map((id, index) => createElement("tr", {}, createElement("th", { scope: "row" }, formatCategory(id)), ...rows.map((shares) => buildCell(shares[index], index))));
  return createElement("table", { className: "categories" }, createElement("thead", {}, header), createElement("tbody", {}, ...body.reverse()));
}

function drawProbabilities(element, { horizons, ids, values }, location) {
  const rows = sliceArray(values, location);
  const traces = rows.map((y, index) => ({ type: "bar", x: ids, y, name: horizons[index] === null ? "Probability" : `Horizon ${horizons[index]}`, marker: { color: formatColor(BLUE) }, meta: "pmf" }));
  return drawChart(element, traces, DATE_AXIS, { tickformat: ".0%", hoverformat: ".1%" }, { showlegend: false });
}

// Append the figure of `target` to `parent`, with the elements `notes` under its caption.
function drawFigure(parent, target, location, notes) {
  const { pmf, sample } = target.outputs;
  const details = pmf ? "probability" : !target.isWeekly ? "in the season's highest week" : target.unit.label + (sample ? `; ${sample.ids.length} of ${sample.idCount} samples` : "");
  const caption = createElement("figcaption", {}, `${target.name} `, createElement("small", {}, details));
  const label = `${target.name}: ${summarizeForecast(target, location)}`;
  const chart = hasCategories(target) ? buildCategoryTable(pmf, location) : createElement("div", { className: "chart", role: "img", ariaLabel: label });
  const figure = parent.appendChild(createElement("figure", {}, caption, chart, ...notes));
  figure.dataset.target = target.id;
  if (pmf) return hasCategories(target) || drawProbabilities(chart, pmf, location);
  const traces = buildWeeklyTraces(target, location, target.isWeekly ? DATA.historyWeeks - CHART_WEEKS : 0);
  return drawChart(chart, traces, DATE_AXIS, { ticksuffix: target.unit.suffix }, { showlegend: false });
}
