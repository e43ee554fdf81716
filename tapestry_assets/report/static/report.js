// The report's controls. Return the view that `address` selects, and set the controls to it.
async function selectView(address) {
  const fold = DATA.folds[setOptions("season", DATA.folds.map(({ name, title }) => [name, title]), address.season)];
  const recipe = fold.recipes[setOptions("recipe", fold.recipes.map(({ name }) => [name, name]), address.recipe)];
  await unpackArrays([fold.final, fold.known, fold.ensemble, recipe, fold.nowcasters[recipe.nowcaster]]);
  const signals = DATA.signals.filter(({ id }) => recipe.signals.includes(id));
  const signalId = address.signal ?? findWithMostLocations(signals, (signal) => fold.scoredLocations[DATA.signals.indexOf(signal)].length).id;
  const signal = signals[setOptions("signal", signals.map(({ id, name }) => [id, name]), signalId)];
  const signalIndex = DATA.signals.indexOf(signal);
  const scored = fold.scoredLocations[signalIndex];
  const options = scored.map((index) => [fold.locations[index].key, fold.locations[index].label]);
  const location = scored[setOptions("location", [["", "All locations"], ...options], address.location) - 1];
  const scope = fold.locations[location]?.label ?? "all locations";

  // The default round is the one after the peak in the largest location.
  const largest = fold.largestLocations[signalIndex];
  const season = sliceArray(fold.final, signalIndex, largest).slice(DATA.knownWeeks - 1).slice(0, fold.rounds.length);
  const round = fold.rounds.includes(address.round) ? fold.rounds.indexOf(address.round) : Math.max(0, season.indexOf(Math.max(...season)));
  Object.assign(getElement("round"), { max: fold.rounds.length - 1, value: round, ariaValueText: fold.rounds[round] });
  getElement("round").dataset.values = fold.rounds.join(" ");
  return { fold, recipe, signal, signalIndex, location, scope, plottedLocation: location ?? largest, round };
}

let drawnSelection;
followAddress(async (address) => {
  const view = await selectView(address);
  for (const element of document.querySelectorAll("[data-season]")) {
    element.hidden = Object.entries(element.dataset).some(([id, index]) => getElement(id).selectedIndex !== Number(index));
  }
  listComparison(view, address);
  listLocationScores(view);
  const selection = [view.fold.name, view.recipe.name, view.signalIndex, view.location].join("\n");
  const charts = selection === drawnSelection ? [drawForecasts] : [drawForecasts, drawNowcasts, drawCalibration, drawScores];
  drawnSelection = selection;
  await Promise.all(charts.flatMap((draw) => draw(view)));
  getElement("season-fans").removeAllListeners("plotly_click");
  getElement("season-fans").on("plotly_click", ({ points }) => {
    const round = view.fold.rounds[view.fold.weeks.indexOf(points[0].x) - DATA.knownWeeks];
    if (round) location.replace(formatAddress({ round }));
  });
});
