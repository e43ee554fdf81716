// The review page's two views: the summary with its overview, and one location.
const PAGE_SIZE = 120;
const LOCATION_INDICES = new Map(DATA.locations.map(({ key }, index) => [key, index]));
const REASONS = Map.groupBy(getElement("reasons").content.children, ({ dataset }) => `${dataset.signal} ${dataset.location}`);

const listReasons = (target, location) => REASONS.get(`${target.signal} ${DATA.locations[location].key}`) ?? [];
const isFlagged = (target, location) => listReasons(target, location).some(({ classList }) => !classList.contains("minor"));
const listDecisions = (target, location) =>
  DATA.decisions.filter(({ signals, locations }) => signals.includes(target.signal) && (!locations.length || locations.includes(DATA.locations[location].key)));
const findWeeklyTarget = (signal) => DATA.targets.find((target) => target.isWeekly && target.signal === signal);

// The last horizon's median over the newest report, for the signal that `target` derives from.
function computeGrowth(target, location) {
  const weekly = findWeeklyTarget(target.signal);
  const report = weekly?.outputs.quantile && getNewestReport(weekly, location);
  return report ? (readFan(weekly, location).quantiles.at(-1)?.[MEDIAN] ?? report) / report : 1;
}

function hasMissedLastRound(target, location) {
  const [previous, report] = [target.previous && sliceArray(target.previous, location, 0), sliceArray(target.reported, location, DATA.historyWeeks - 1)];
  return previous?.[0] != null && report !== null && (report < previous[0] || report > previous.at(-1));
}

// Each entry is `[value in the address, text, function of a target and a location]`.
const FILTERS = [
  ["all", "All", () => true],
  ["flagged", "Flagged", (target, location) => listReasons(target, location).length],
  ["decided", "With a decision", (target, location) => listDecisions(target, location).length],
  ["missed", "Missed last round", hasMissedLastRound],
  ["rising", "Forecast to rise", (target, location) => computeGrowth(target, location) > 1],
  ["falling", "Forecast to fall", (target, location) => computeGrowth(target, location) < 1],
];
const ORDERS = [
  ["flagged", "Flagged first", (target, location) => Number(listReasons(target, location)[0]?.dataset.rank ?? Number.MAX_SAFE_INTEGER)],
  ["largest", "Largest first", (target, location) => -getNewestReport(target, location)],
  ["rise", "Steepest rise first", (target, location) => -computeGrowth(target, location)],
  ["fall", "Steepest fall first", computeGrowth],
];

// Set the controls from `address`, and return the selected target with its filtered, ordered locations.
function selectLocations(address) {
  const targetId = address.target ?? findWithMostLocations(DATA.targets, ({ locations }) => locations.length).id;
  const target = DATA.targets[setOptions("target", DATA.targets.map(({ id, name }) => [id, name]), targetId)];
  const [, , isShown] = FILTERS[setOptions("show", FILTERS, address.show)];
  const [, , getSortKey] = ORDERS[setOptions("order", ORDERS, address.order)];
  const groups = [...new Set(["", ...DATA.locations.map(({ group }) => group)])];
  const group = groups[setOptions("group", groups.map((name) => [name, name || "All"]), address.group)];
  if (document.activeElement !== getElement("search")) getElement("search").value = address.search ?? "";
  const search = (address.search ?? "").trim().toLowerCase();
  const isMatch = ({ key, label, group: own }) => (!group || own === group) && `${label}\n${key}`.toLowerCase().includes(search);
  const shown = target.locations.filter((location) => isMatch(DATA.locations[location]) && isShown(target, location));
  const keys = new Map(shown.map((location) => [location, getSortKey(target, location)]));
  return { target, locations: shown.sort((first, second) => keys.get(first) - keys.get(second)) };
}

function buildTile(target, location) {
  const { key, label } = DATA.locations[location];
  const badges = [isFlagged(target, location) && "flagged", listDecisions(target, location).length && "decision"].filter(Boolean);
  return createElement(
    "a",
    { className: ["tile", ...badges].join(" "), href: formatAddress({ location: key }), title: label },
    createElement("b", {}, label),
    drawSparkline(createElement("span", { className: "sparkline" }), target, location),
    createElement("small", {}, summarizeForecast(target, location), ...badges.map((badge) => createElement("em", { className: badge }, ` ${badge}`))),
  );
}

function describeTiles(target) {
  if (hasCategories(target)) {
    const { ids, horizons } = target.outputs.pmf;
    const swatches = ids.map((id, index) => createElement("span", { className: "swatch", style: `border-color: ${CATEGORY_COLORS[index]}` }, formatCategory(id)));
    return [`One bar per horizon, and the percentages at horizon ${horizons[0]}: `, ...swatches];
  }
  if (!target.outputs.quantile) return ["The probability of each week, and the likeliest."];
  return [target.isWeekly ? `The newest report → the median for ${DATA.weeks.at(-1)}. Every scale starts at 0.` : "The reports, and the intervals of the peak."];
}

function renderSummary(address, { target, locations }) {
  const limit = Number(address.limit) || PAGE_SIZE;
  getElement("grid").replaceChildren(...locations.slice(0, limit).map((location) => buildTile(target, location)));
  const count = `${formatValue(Math.min(limit, locations.length))} of ${formatValue(target.locations.length)} locations. `;
  getElement("overview-text").replaceChildren(count, ...describeTiles(target));
  Object.assign(getElement("more"), { hidden: locations.length <= limit, href: formatAddress({ limit: limit + 4 * PAGE_SIZE }) });
  for (const member of document.querySelectorAll(".member")) {
    const [weekly, location] = [findWeeklyTarget(Number(member.dataset.signal)), LOCATION_INDICES.get(member.dataset.location)];
    if (!weekly?.locations.includes(location)) continue;
    drawSparkline(member.querySelector(".sparkline"), weekly, location);
    for (const link of member.querySelectorAll("a")) link.href = formatAddress({ target: weekly.id, location: member.dataset.location });
  }
}

// Draw every target of `location`: the selected one first, then those with a warning.
async function renderLocation(location, { target: selected, locations }) {
  getElement("location-name").textContent = DATA.locations[location].label;
  getElement("back").href = formatAddress({ location: "" });
  for (const [id, step] of [["previous", -1], ["next", 1]]) {
    const neighbour = DATA.locations[locations[locations.indexOf(location) + step]];
    Object.assign(getElement(id), { hidden: !neighbour, textContent: neighbour?.label, href: formatAddress({ location: neighbour?.key }) });
  }
  const getRank = (target) => (target === selected ? 0 : target.isWeekly && isFlagged(target, location) ? 1 : 2);
  const targets = DATA.targets.filter((target) => target.locations.includes(location)).sort((first, second) => getRank(first) - getRank(second));
  document.querySelectorAll("#figures .chart").forEach((chart) => Plotly.purge(chart));
  getElement("figures").replaceChildren();
  getElement("figures").style.setProperty("--columns", Math.min(targets.length, 3));
  await Promise.all(
    targets.map((target) => {
      const reasons = target.isWeekly ? listReasons(target, location).map((reason) => reason.cloneNode(true)) : [];
      const decisions = listDecisions(target, location).map(({ text }) => createElement("div", { className: "reason decision" }, text));
      return drawFigure(getElement("figures"), target, location, [...reasons, ...decisions]);
    }),
  );
}

let summaryScrollY = 0;
followAddress(async (address) => {
  await unpackArrays(DATA.targets);
  const [selection, location, wasSummary] = [selectLocations(address), LOCATION_INDICES.get(address.location), getElement("detail").hidden];
  const isSummary = location === undefined;
  if (wasSummary) summaryScrollY = scrollY;
  getElement("summary").hidden = !isSummary;
  getElement("detail").hidden = isSummary;
  if (isSummary) {
    renderSummary(address, selection);
    if (!wasSummary) scrollTo(0, summaryScrollY);
  } else {
    await renderLocation(location, selection);
    getElement("location-name").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
});

addEventListener("keydown", ({ key, altKey, metaKey }) => {
  const link = getElement({ ArrowLeft: "previous", ArrowRight: "next", Escape: "back" }[key]);
  if (link?.checkVisibility() && !altKey && !metaKey) link.click();
});
