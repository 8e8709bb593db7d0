// The metrics of all runs, step by step.

/** An exponential mean that does not lean toward its start. */
function smoothed(values, keep) {
  let total = 0, weight = 0;
  return values.map((value) => (total = keep * total + value) / (weight = keep * weight + 1));
}

/** The tokens that a run had seen at a step. Its batch may have changed on the way. */
function tokensAt(run, step) {
  const points = run.curves.tokens ?? [];
  const point = points.find(([at]) => at >= step) ?? points.at(-1);
  return point ? ((point[3] ?? point[1]) * step) / point[0] : NaN;
}

function curveDatasets(run, field, view) {
  const points = run.curves[field] ?? [];
  const xs = points.map(([step]) => (view.byTokens ? tokensAt(run, step) : step));
  const line = (values, style) => ({
    label: run.name,
    data: values.map((y, index) => ({ x: xs[index], y })),
    borderColor: run.colour,
    backgroundColor: run.colour,
    borderWidth: 1.75,
    pointRadius: points.length < 3 ? 3 : 0,
    ...style,
  });
  const values = points.map((point) => point[1]);
  if (field.startsWith("val_")) {
    const style = { label: `${run.name}, validation`, borderDash: [4, 4], borderWidth: 1 };
    return [line(values, { ...style, pointRadius: points.length < 60 ? 3.5 : 0 })];
  }
  if (field === "lr") return [line(values)];
  const data = points.flatMap((point, index) =>
    point.slice(point.length > 2 ? 2 : 1).map((y) => ({ x: xs[index], y })));
  // A short run is smoothed over fewer steps.
  const keep = 1 - 1 / (1 + (view.smoothing ** 2 * points.length) / 10);
  const raw = { data, borderColor: `${run.colour}40`, borderWidth: 1, isRaw: true };
  return [line(smoothed(values, keep)), line([], raw)];
}

/** The tooltip shows each line's nearest point, though runs may have different steps. */
Chart.Interaction.modes.eachLine = (chart, event) =>
  chart.getSortedVisibleDatasetMetas().flatMap(({ data, index: datasetIndex }) => {
    if (data.length === 0 || chart.data.datasets[datasetIndex].isRaw) return [];
    const nearest = largest(data, (point) => -Math.abs(point.x - event.x));
    return Math.abs(nearest.x - event.x) > 20 ? [] : [{ element: nearest, datasetIndex, index: data.indexOf(nearest) }];
  });

function curveCard(runs, view, width, title, fields, format, axis = {}) {
  const formatX = view.byTokens ? formatCount : formatWhole;
  return card(width, title, () => {
    const datasets = runs.flatMap((run) => fields.flatMap((field) => curveDatasets(run, field, view)));
    if (datasets.every(({ data }) => data.length === 0)) return hint("No step has been logged yet.");
    const max = Math.max(...datasets.map(({ data }) => data.at(-1)?.x || 1));
    const callbacks = {
      title: ([item]) => item && (view.byTokens ? `${formatX(item.raw.x)} tokens` : `step ${formatX(item.raw.x)}`),
      label: (item) => `${item.dataset.label}: ${format(item.raw.y)}`,
    };
    return plot(title, width === "half" ? 210 : 140, {
      type: "line",
      data: { datasets },
      plugins: [dragToZoom],
      options: {
        interaction: { mode: "eachLine" },
        scales: { x: numberAxis(formatCount, { min: 0, max }), y: numberAxis(format, axis) },
        plugins: { tooltip: { callbacks } },
      },
    });
  });
}

function showCurves(runs, parent) {
  // The history keeps it through a reload.
  const view = history.state ?? { smoothing: 0.3, byTokens: false, logarithmic: false };
  const grid = box("grid");
  const has = (field) => runs.some((run) => Object.hasOwn(run.curves, field));
  const draw = () => {
    const scale = view.logarithmic ? { type: "logarithmic" } : {};
    const fromZero = { beginAtZero: true };
    const loss = has("val_loss") ? "Loss, with validation dashed" : "Loss";
    const cards = [
      ["half", loss, ["loss", "val_loss"], formatNumber, scale],
      ["half", "Throughput, in tokens a second", ["tokens_per_s"], formatCount, fromZero],
      ["third", "Gradient norm", ["grad_norm"], formatNumber, scale],
      ["third", "Learning rate", ["lr"], formatNumber, fromZero],
      ["third", "MFU", ["mfu"], formatPercent, fromZero],
    ];
    // Any other number gets a card too, which it shares with its validation.
    const left = new Set(runs.flatMap((run) => Object.keys(run.curves).map((field) => field.replace(/^val_/, ""))));
    for (const field of ["tokens", "targets", "step_s", ...cards.flatMap((settings) => settings[2])]) left.delete(field);
    for (const field of [...left].sort()) {
      const title = has(field) ? field : `val_${field}`;
      cards.push(["third", title, [field, `val_${field}`].filter(has), formatNumber]);
    }
    fill(grid, ...cards.map((settings) => curveCard(runs, view, ...settings)));
  };
  const control = (name, key, properties) => {
    const oninput = ({ target }) => {
      view[key] = target.type === "range" ? target.valueAsNumber : target.checked;
      history.replaceState(view, "");
      draw();
    };
    return element("label", {}, element("input", { id: key, type: "checkbox", checked: view[key] === true, oninput, ...properties }), name);
  };
  const controls = [
    control("smoothing", "smoothing", { type: "range", min: 0, max: 1, step: 0.05, value: view.smoothing }),
    control("by tokens", "byTokens"),
    control("log scale", "logarithmic"),
  ];
  parent.append(heading("Training", controls), grid);
  draw();
}
