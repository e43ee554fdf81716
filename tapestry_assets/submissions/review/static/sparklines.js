// The overview's small SVG charts. Their markup holds only numbers and constants. `outputs.py` describes the data.
const SPARKLINE_WEEKS = 10;
const CATEGORY_COLORS = ["#1f68b4", "#a9c6e6", "#dfe2e7", "#f0bd92", "#d96c18"]; // From a large decrease to a large increase.

const getWeekIndex = (horizon) => DATA.historyWeeks + horizon - DATA.firstHorizon;
const getNewestReport = (target, location) => sliceArray(target.reported, location).findLast((value) => value !== null) ?? null;
const hasCategories = (target) => target.outputs.pmf?.ids.length === CATEGORY_COLORS.length && target.outputs.pmf.horizons[0] !== null;
const formatCategory = (id) => id.replaceAll("_", " ");
const formatPercent = (share) => (share === null ? "–" : `${Math.round(100 * share)}%`);

// Return the weeks and `quantiles[week][level]` of a fan. One with no horizon is flat over the forecast weeks.
function readFan(target, location) {
  const { horizons, values } = target.outputs.quantile;
  const rows = sliceArray(values, location);
  if (horizons[0] === null) return { weeks: [DATA.historyWeeks - 1, DATA.weeks.length - 1], quantiles: [rows[0], rows[0]] };
  const kept = range(rows.length).filter((index) => rows[index][MEDIAN] !== null);
  return { weeks: kept.map((index) => getWeekIndex(horizons[index])), quantiles: kept.map((index) => rows[index]) };
}

function buildFanShapes(target, location) {
  const first = target.isWeekly ? DATA.historyWeeks - SPARKLINE_WEEKS : 0;
  const { weeks, quantiles } = readFan(target, location);
  const [reported, masked] = [target.reported, target.masked].map((array) => sliceArray(array, location));
  const top = Math.max(...reported.slice(first), ...quantiles.flat()) || 1;
  const formatPoint = (week, value) => `${(1 + (98 * (week - first)) / (DATA.weeks.length - 1 - first)).toFixed(1)} ${(96 - 92 * Math.min(value / top, 1)).toFixed(1)}`;
  const listPoints = (level) => weeks.map((week, index) => formatPoint(week, quantiles[index][level]));
  const formatPath = (values, isJoined) =>
    values.map((value, week) => (week < first || value === null ? "" : `${isJoined && week > first && values[week - 1] !== null ? "L" : "M"}${formatPoint(week, value)}h0`)).join("");
  return [
    ...BANDS.map(({ lower, upper }) => `<polygon points="${[...listPoints(upper), ...listPoints(lower).reverse()]}"/>`),
    `<polyline class="forecast" points="${listPoints(MEDIAN)}"/>`,
    `<path class="reported" d="${formatPath(reported, true)}"/><path class="masked" d="${formatPath(masked, false)}"/>`,
  ];
}

function buildProbabilityShapes(target, location) {
  const rows = sliceArray(target.outputs.pmf.values, location);
  const formatBar = (x, y, width, height, color) => `<rect x="${x}" y="${y}" width="${width}" height="${height}" fill="${color}"/>`;
  if (!hasCategories(target)) {
    const [width, top] = [100 / rows[0].length, Math.max(...rows[0])];
    return rows[0].map((share, index) => formatBar(index * width, 100 - (100 * share) / top, 0.85 * width, (100 * share) / top, CATEGORY_COLORS[0]));
  }
  return rows.flatMap((shares, row) => {
    let end = 0;
    return shares.map((share, index) => formatBar((end += 100 * share) - 100 * share, (100 * row) / rows.length, 100 * share, 85 / rows.length, CATEGORY_COLORS[index]));
  });
}

function drawSparkline(element, target, location) {
  const shapes = target.outputs.quantile ? buildFanShapes(target, location) : target.outputs.pmf ? buildProbabilityShapes(target, location) : [];
  element.innerHTML = `<svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">${shapes.join("")}</svg>`;
  return element;
}

// Return a tile's text: the newest report and the last median, or a summary of the probabilities.
function summarizeForecast(target, location) {
  const { quantile, pmf } = target.outputs;
  if (quantile) {
    const median = formatValue(readFan(target, location).quantiles.at(-1)[MEDIAN], target.unit);
    return target.isWeekly ? `${formatValue(getNewestReport(target, location), target.unit)} → ${median}` : `median ${median}`;
  }
  if (!pmf) return "";
  const [shares] = sliceArray(pmf.values, location);
  const likeliest = shares.indexOf(Math.max(...shares));
  return hasCategories(target) ? shares.map((share) => Math.round(100 * share)).join("·") : `${pmf.ids[likeliest]}: ${formatPercent(shares[likeliest])}`;
}
