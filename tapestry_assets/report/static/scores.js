// The report's scores, which are only drawn here. `breakdowns.py` and `comparisons.py` compute them.
const COMPONENTS = [
  ["dispersion", "Spread", "#a9c6e6"],
  ["overprediction", "Too high", "#e9a268"],
  ["underprediction", "Too low", "#1f68b4"],
];
const MAX_LISTED_LOCATIONS = 80;
const MAX_DRAWN_RATIO = 4; // A near-perfect reference gives huge ratios, which would flatten all other bars.

const readMetric = (rows, metric) => rows.map((row) => row[DATA.metrics.indexOf(metric)]);
const formatRatio = (value) => value?.toFixed(3) ?? "–";
const formatChange = (value) => value?.toLocaleString("en-US", { style: "percent", minimumFractionDigits: 1, signDisplay: "exceptZero" }) ?? "–";
const buildGuide = (y) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color: formatColor(BLACK), width: 1, dash: "dash" } });

// Return the rows of metrics of `model` for the selected signal and location.
function readScores(view, model) {
  const [array, ...indices] = view.location === undefined ? [model.scores] : [model.locationScores, view.location];
  const rows = array ? sliceArray(array, view.signalIndex, ...indices) : [];
  const isScored = (row) => row.some((value) => value !== null);
  const byRound = rows.slice(0, view.fold.rounds.length);
  const [days, rounds] = [view.fold.rounds, byRound].map((values) => values.slice(byRound.findIndex(isScored), byRound.findLastIndex(isScored) + 1));
  return { days, rounds, horizons: rows.slice(view.fold.rounds.length, -1), season: rows.slice(-1) };
}

function drawCalibration(view) {
  const models = [[view.fold.ensemble, "Ensemble", GREY], [view.recipe, view.recipe.name, BLUE]].filter(([model]) => model);
  const buildTraces = (readPoints) =>
    models.map(([model, name, color]) => ({ ...buildLine(...readPoints(readScores(view, model)), name, color), mode: "lines+markers", marker: { size: 4 } }));
  const byRound = buildTraces(({ days, rounds }) => [days, readMetric(rounds, "covered_90")]);
  const byInterval = buildTraces(({ season }) => [DATA.intervals, DATA.intervals.flatMap((percent) => readMetric(season, `covered_${percent}`))]);
  const share = { title: { text: "outcomes inside" }, tickformat: ".0%", range: [-0.02, 1.03] };
  const diagonal = { ...buildGuide(0.5), xref: "x", x0: 50, x1: 95, y1: 0.95 };
  return [
    drawFigure("coverage-by-round", `${view.signal.name}, ${view.scope}: the 90% interval by round`, byRound, DATE_AXIS, share, { shapes: [buildGuide(0.9)] }),
    drawFigure("coverage", "By interval", byInterval, { tickvals: DATA.intervals, tickangle: 0, title: { text: "interval, in percent" } }, share, { shapes: [diagonal] }),
  ];
}

function drawScores(view) {
  const { days, rounds, horizons, season } = readScores(view, view.recipe);
  const buildBars = (x, rows) => [
    ...COMPONENTS.map(([metric, name, color]) => ({ type: "bar", x, y: readMetric(rows, metric), name, marker: { color } })),
    { ...buildMarkers(x, readMetric(rows, "wis"), "Relative WIS", BLACK, { opacity: 0 }), showlegend: false },
  ];
  const [yaxis, layout] = [{ title: { text: "relative WIS" }, hoverformat: ".2f" }, { barmode: "stack", shapes: [buildGuide(1)] }];
  const ratios = readMetric(rounds, "wis").filter((ratio) => ratio !== null);
  const isCut = Math.max(...ratios) > MAX_DRAWN_RATIO;
  const roundAxis = { ...yaxis, ...(isCut && { range: [0, MAX_DRAWN_RATIO] }) };
  const losses = `worse than ${view.fold.reference} in ${ratios.filter((ratio) => ratio > 1).length} of ${ratios.length} rounds`;
  getElement("scores-text").textContent = ratios.length ? `${view.recipe.name} scored ${formatRatio(readMetric(season, "wis")[0])}, and was ${losses}.` : "";
  return [
    drawFigure("wis-by-round", `${view.signal.name}, ${view.scope}: by round${isCut ? `, cut off at ${MAX_DRAWN_RATIO}` : ""}`, buildBars(days, rounds), DATE_AXIS, roundAxis, layout),
    drawFigure("wis-by-horizon", "By horizon", buildBars(DATA.horizons, horizons), { dtick: 1, title: { text: "horizon in weeks" } }, yaxis, layout),
  ];
}

// A list, unlike an axis, has room for any name at any width.
function listLocationScores(view) {
  const totals = sliceArray(view.recipe.locationTotals, view.signalIndex);
  const ratios = readMetric(totals, "wis");
  const ranked = range(ratios.length).filter((location) => ratios[location] !== null).sort((first, second) => ratios[first] - ratios[second]);
  const listed = ranked.toSpliced(MAX_LISTED_LOCATIONS / 2, ranked.length - MAX_LISTED_LOCATIONS);
  const scale = 100 / Math.min(Math.max(1, ratios[ranked.at(-1)]), MAX_DRAWN_RATIO);
  const buildRow = (location) => {
    const { key, label } = view.fold.locations[location];
    const parts = COMPONENTS.map(([metric, , color]) => createElement("i", { style: `width: ${scale * readMetric([totals[location]], metric)[0]}%; background: ${color}` }));
    const link = { href: formatAddress({ location: location === view.location ? "" : key }), ariaCurrent: location === view.location };
    return createElement("a", link, createElement("span", {}, label), createElement("span", { className: "bar", style: `--one: ${scale}%` }, ...parts), ratios[location].toFixed(2));
  };
  getElement("locations-title").textContent = listed.length < ranked.length ? `By location: the best and the worst ${listed.length / 2} in this page` : "By location, from best to worst";
  getElement("wis-by-location").replaceChildren(...listed.map(buildRow));
}

function listComparison(view, address) {
  const { models, pairs, omittedCount } = view.fold.comparisons;
  const options = models.map((name) => [name, name]);
  const first = setOptions("first", options, address.first ?? view.recipe.name);
  const second = setOptions("second", options, address.second ?? models[first ? 0 : 1]); // The reference model is listed first.
  const rows = pairs[`${first} ${second}`] ?? [];
  const extent = Math.max(0.01, ...rows.flatMap((row) => row.slice(4).map(Math.abs)));
  const getPosition = (change) => 50 + (46 * change) / extent;
  const buildRow = ([signal, taskCount, firstScore, secondScore, change, low, high]) => {
    const color = low === null ? GREY : high < 0 ? BLUE : low > 0 ? ORANGE : GREY;
    const marks = [`left: ${getPosition(low)}%; right: ${100 - getPosition(high)}%`, `left: ${getPosition(change)}%`].map((style) => createElement("i", { style }));
    const buildCells = (...texts) => texts.map((text) => createElement("td", {}, text));
    return createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, DATA.signals.find(({ id }) => id === signal)?.name ?? "Composite"),
      ...buildCells(formatChange(change), low === null ? "too few rounds" : `${formatChange(low)} to ${formatChange(high)}`),
      createElement("td", { className: "interval", style: `color: ${formatColor(color)}` }, ...(change === null ? [] : marks)),
      ...buildCells(formatRatio(firstScore), formatRatio(secondScore), formatValue(taskCount)),
    );
  };
  getElement("comparison").replaceChildren(...(rows.length === 2 ? rows.slice(0, 1) : rows).map(buildRow));
  const verdict = first === second ? "Select two different models." : rows.length ? "A grey interval includes 0, so it does not tell them apart." : "These two share no task.";
  getElement("comparison-text").textContent = verdict + (omittedCount ? ` To keep this page small, ${omittedCount} lower-ranked models are not listed.` : "");
}
