// Several runs side by side: what differs, which is best, and what the compute bought.

const resultTitles = { loss: "Loss", val_loss: "Validation loss", val_bits_per_byte: "Bits per byte" };
const formatFlops = orDash((value) => Number(value.toPrecision(3)).toExponential().replace("+", ""));
const optionFlag = (name) => (name.startsWith("set ") ? `--${name}` : `--${name.replaceAll("_", "-")}`);
const runLabel = (run) => [dot(run.colour), run.name];

function resultsTable(shown, { options, best, ranked_by }) {
  const results = Object.keys(resultTitles).filter((name) => shown.some((run) => name in run.last));
  const result = (run, name) =>
    element(name === ranked_by && best.includes(run.name) ? "b" : "span", {}, formatLoss(run.last[name]));
  const row = (run) => [
    [runLabel(run), !run.results.finished && box("faint", "not finished")],
    formatCount(run.results.parameters),
    formatFlops(run.results.flops),
    ...results.map((name) => result(run, name)),
    ...options.map((name) => formatOption(run.results.options[name])),
  ];
  const columns = ["Run", "Parameters", "FLOPs", ...results.map((name) => resultTitles[name]), ...options.map(optionFlag)];
  return table(columns, shown.map(row));
}

/** Each run's curve, which ends in a dot; a large one for the best of its size. */
function computePlot(runs, { best, ranked_by }) {
  const datasets = runs.map((run) => {
    const flopsAt = (step) => run.run?.flops_per_token * tokensAt(run, step);
    const data = (run.curves[ranked_by] ?? []).map(([step, y]) => ({ x: flopsAt(step), y })).filter(({ x }) => x > 0);
    const isBest = best.includes(run.name);
    return {
      label: run.name,
      data,
      borderColor: isBest ? run.colour : `${run.colour}60`,
      backgroundColor: run.colour,
      borderWidth: isBest ? 1.75 : 1,
      pointRadius: data.map((_, index) => (index + 1 < data.length ? 0 : isBest ? 6 : 3)),
    };
  });
  if (datasets.every(({ data }) => data.length === 0)) return hint("No run has recorded both its FLOPs and a loss.");
  const callbacks = {
    title: ([item]) => item && `${formatFlops(item.raw.x)} FLOPs`,
    label: (item) => `${item.dataset.label}: ${formatLoss(item.raw.y)}`,
  };
  return plot("Loss against FLOPs", 320, {
    type: "line",
    data: { datasets },
    plugins: [dragToZoom],
    options: {
      interaction: { mode: "nearest", intersect: false },
      scales: { x: numberAxis(formatFlops, { type: "logarithmic" }), y: numberAxis(formatNumber) },
      plugins: { tooltip: { callbacks } },
    },
  });
}

function showComparison(runs, comparison, parent) {
  const best = comparison.best.map((name) => runs.find((run) => run.name === name));
  const measure = resultTitles[comparison.ranked_by];
  const cards = [
    card("", "Results, and the options that differ", () => resultsTable(runs, comparison)),
    best.length > 1 && best.length < runs.length &&
      card("", `The best of each size, by ${measure.toLowerCase()}`, () => resultsTable(best, comparison)),
    card("", `${measure} against FLOPs`, () => computePlot(runs, comparison)),
  ];
  const grid = box("grid");
  parent.append(heading("Comparison"), grid);
  fill(grid, ...cards.filter(Boolean));
}
