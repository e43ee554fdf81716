// The report's charts of forecasts and nowcasts. `content.py` describes the data, and `series.py` its arrays.

function drawFigure(id, title, ...chart) {
  getElement(`${id}-title`).textContent = title;
  return drawChart(getElement(id), ...chart);
}

// With all locations selected, these charts show the largest.
const sliceSeries = (view, array) => (array ? sliceArray(array, view.signalIndex, view.plottedLocation) : []);
const formatSeriesTitle = (view) => `${view.signal.name}, ${view.fold.locations[view.plottedLocation].label}`;
const getWeeks = (view, round, offsets) => offsets.map((offset) => view.fold.weeks[DATA.knownWeeks + round + offset]);

function drawForecasts(view) {
  const { fold, recipe, round, signal: { unit } } = view;
  const steps = range(DATA.horizons.length);
  const [final, fans, known, medians] = [fold.final, recipe.fans, fold.known, fold.ensemble?.medians].map((array) => sliceSeries(view, array));
  const buildRoundFan = (index) => (fans.length ? buildFan(getWeeks(view, index, steps), fans[index], recipe.name, unit) : []);
  const buildFinalLine = (start, end) => addHoverValues(buildLine(fold.weeks.slice(start, end), final.slice(start, end), "Final data", BLACK), unit);
  const yaxis = { title: { text: unit.label } };

  const [x0, x1] = getWeeks(view, round, [0, steps.at(-1)]);
  const shade = { type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, layer: "below", fillcolor: formatColor(GREY, 0.14), line: { width: 0 } };
  const others = range(fold.rounds.length).filter((index) => index !== round && index % steps.length === round % steps.length);
  const season = [...others.flatMap(buildRoundFan).map((trace) => ({ ...trace, showlegend: false })), ...buildRoundFan(round), buildFinalLine(DATA.knownWeeks - 4)];
  const seasonTitle = `${formatSeriesTitle(view)}: ${steps.length > 1 ? `one round in ${steps.length}` : "every round"}`;

  const knownWeeks = getWeeks(view, round, range(DATA.knownWeeks).map((age) => -1 - age));
  const traces = [
    ...[...buildRoundFan(round), buildFinalLine(round, round + DATA.knownWeeks + steps.length)].map((trace) => ({ ...trace, showlegend: false })),
    ...(medians.length ? [addHoverValues(buildLine(getWeeks(view, round, steps), medians[round].flat(), "Ensemble", GREY, { dash: "dot" }), unit)] : []),
    addHoverValues(buildMarkers(knownWeeks, known[round], "Known at the deadline", ORANGE, { size: 7 }), unit),
  ];
  getElement("fans-text").textContent = recipe.fans
    ? `The median with its ${BANDS.map(({ percent }) => `${percent}%`).toReversed().join(", ")} intervals, from seed ${recipe.seed}. ` +
      "Click the season or move the slider to see a round with the data that was known at its deadline."
    : "To keep this page small, only each season's best recipes have forecasts, nowcasts and the charts of single locations.";
  return [
    drawFigure("season-fans", seasonTitle, season, DATE_AXIS, yaxis, { shapes: [shade] }),
    drawFigure("one-round", `The round of ${fold.rounds[round]}`, traces, DATE_AXIS, yaxis),
  ];
}

function drawNowcasts(view) {
  const { fold, recipe } = view;
  const nowcaster = fold.nowcasters[recipe.nowcaster];
  const isCorrected = recipe.correctedSignals.includes(view.signal.id);
  const hasReports = fold.known.values.some(Number.isFinite);
  getElement("nowcast-figures").hidden = !hasReports;
  const correction = isCorrected ? `The recipe corrects them by ${recipe.nowcastMethod}, shown at full strength.` : "The recipe does not correct this signal.";
  getElement("nowcast-text").textContent = hasReports
    ? `Reports change after they first appear. ${correction} A week has no bar if its report was exact or not yet out.`
    : "The store holds no report that was released by one of this season's deadlines.";
  if (!hasReports) return [];

  const buildBars = (x, y, name, color) => ({ type: "bar", x, y, name, marker: { color: formatColor(color, 0.8) } });
  const traceCount = isCorrected ? 2 : 1; // The reports, then the nowcasts.
  const [weeks, final] = [fold.weeks, sliceSeries(view, fold.final)].map((values) => values.slice(DATA.knownWeeks - 1));
  const computeRevisions = (values) => values.map((value, round) => (value === null || !final[round] ? null : value / final[round] - 1));
  const revisions = [
    buildBars(weeks, computeRevisions(sliceSeries(view, fold.known).map(([newest]) => newest)), "First report", ORANGE),
    buildMarkers(weeks, computeRevisions(sliceSeries(view, nowcaster?.values)), "Nowcast", GREEN, { size: 7 }),
  ];
  const errors = nowcaster ? sliceArray(nowcaster.errors, view.signalIndex, 1 + (view.location ?? -1)) : [];
  const bars = [["Report", ORANGE], ["Nowcast", GREEN]].map(([name, color], column) => buildBars(range(errors.length), errors.map((row) => row[column]), name, color));
  const buildAxis = (text, hoverformat) => ({ title: { text }, tickformat: ".1~%", hoverformat });
  return [
    drawFigure("revisions", `${formatSeriesTitle(view)}: the newest week at each deadline`, revisions.slice(0, traceCount), DATE_AXIS, buildAxis("against the final value", "+.1%")),
    drawFigure("nowcast-errors", `Error by age, ${view.scope}`, bars.slice(0, traceCount), { title: { text: "weeks since the first report" }, dtick: 1 }, buildAxis("absolute error / final", ".1%")),
  ];
}
