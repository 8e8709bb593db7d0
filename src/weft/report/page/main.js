// The page as a whole.

const { comparison, reload_s } = JSON.parse(document.getElementById("overall").textContent);
const runs = JSON.parse(document.getElementById("runs").textContent).map((run, index) => ({
  ...run,
  colour: colourAt(index),
  results: comparison.runs[index],
  config: run.run?.config ?? {},
  ranks: run.run?.ranks ?? [],
  last: run.metrics?.last ?? {},
  median: run.metrics?.median ?? {},
  curves: run.metrics?.curves ?? {},
}));

function layoutText({ config }) {
  if (!config.ranks) return "";
  const sizes = ["dp", "tp", "pp", "cp", "ep"]
    .filter((name) => config[name] > 1)
    .map((name) => `${name} ${config[name]}`);
  const more = [config.sp && "sp", config.zero > 0 && `ZeRO ${config.zero}`, config.pp > 1 && config.pipeline];
  return [config.ranks > 1 ? `${config.ranks} ranks` : "1 rank", ...sizes, ...more].filter(Boolean).join(", ");
}

/** Each is a title, a value and a remark. */
function figures({ config, last, median, ranks, run }) {
  const most = (field) => (ranks.length > 0 ? largest(ranks, (rank) => rank[field])[field] : NaN);
  const left = config.steps - (last.step ?? 0);
  const remark = (text, value, format) => (Number.isFinite(value) ? `${text} ${format(value)}` : "");
  const progress =
    left > 0 ? `of ${formatWhole(config.steps)}, ${formatSeconds(left * median.step_s)} to go` : "finished";
  return [
    ["Step", formatWhole(last.step ?? 0), Number.isFinite(left) ? progress : ""],
    ["Loss", formatLoss(last.loss), remark("validation", last.val_loss, formatLoss)],
    ["Tokens a second", formatCount(median.tokens_per_s), remark("MFU", median.mfu, formatPercent)],
    ["Median step", formatSeconds(median.step_s), remark("predicted", run?.predicted_step_s, formatSeconds)],
    ["Peak memory", formatBytes(most("peak_rss_bytes")), remark("planned", most("planned_bytes"), formatBytes)],
    ["Tokens seen", formatCount(last.tokens), config.batch ? `${config.batch} × ${config.seq} a step` : ""],
  ];
}

function optionsTable(run) {
  const rows = Object.entries(run.config).map(([name, value]) => [optionFlag(name), formatOption(value)]);
  return table(["Option", runLabel(run)], rows);
}

function overview() {
  if (runs.length === 1) {
    const tile = ([title, value, remark]) =>
      box("card tile", element("small", {}, title), element("b", {}, value), element("small", {}, remark));
    return box("grid", figures(runs[0]).map(tile));
  }
  const row = (run) => [
    [runLabel(run), box("faint", layoutText(run))],
    ...figures(run).map(([, value, remark]) => [value, box("faint", remark)]),
  ];
  const columns = ["Run", ...figures(runs[0]).map(([title]) => title)];
  return box("grid", card("", "Runs", () => table(columns, runs.map(row))));
}

function completionsCard({ rollouts }) {
  if (!rollouts?.length) return [];
  const text = (value) =>
    element("pre", {}, Array.isArray(value) ? value.map(({ role, content }) => `${role}: ${content}`).join("\n") : value);
  const row = ({ prompt, completion, reward, example }, index) =>
    [text(rollouts[index - 1]?.example === example ? "" : prompt), text(completion), formatNumber(reward)];
  return card("", `Completions of step ${rollouts[0].step}`, () =>
    table(["Prompt", "Completion", "Reward"], rollouts.map(row)));
}

function showDetails(parent) {
  const details = box("");
  const show = (run) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", runs[index] === run));
    const options = element("details", { className: "card" }, element("summary", {}, "All options"),
      optionsTable(run));
    fill(details, box("grid", completionsCard(run), stepCards(run)), heading("Ranks"),
      box("grid", rankCards(run), options));
  };
  const buttons = runs.map((run) => element("button", { onclick: () => show(run) }, runLabel(run)));
  parent.append(heading("Inside a step", runs.length > 1 && buttons), details);
  show(runs.find((run) => run.measured) ?? runs[0]);
}

function describe(run) {
  const { parameters, flops } = run.results;
  const size = [parameters && `${formatCount(parameters)} parameters`, flops && `${formatFlops(flops)} FLOPs`];
  return [run.config.model?.replace(/^\{[^]*/, "{...}"), ...size, layoutText(run)];
}

function showPage() {
  adoptTheme();
  const main = document.querySelector("main");
  const title = runs.length === 1 ? runs[0].name : `${runs.length} runs`;
  const about = runs.length === 1 ? describe(runs[0]) : [];
  document.title = `${title} · Weft`;
  fill(main, element("h1", {}, title), hint(about.filter(Boolean).join(" · ")),
    ...runs.flatMap((run) => run.notes.map((note) => box("note", note))), ...(runs.length > 1 ? [] : [overview()]));
  if (runs.length > 1) showComparison(runs, comparison, main);
  showCurves(runs, main);
  if (runs.length > 1) main.append(heading("Progress and speed"), overview());
  showDetails(main);
}

showPage();
matchMedia("(prefers-color-scheme: dark)").onchange = showPage;
if (reload_s > 0) setTimeout(() => location.reload(), 1000 * reload_s);
