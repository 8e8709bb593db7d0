// The ranks of one run: their speed, memory, links and mesh, and how the weights lie on them.

const mostRows = 16;
const axisColours = { pp: palette[2], dp: palette[0], cp: palette[3], tp: palette[1], ep: palette[4] };
const axisColour = (name) => axisColours[name.slice(0, 2)] ?? palette[7];

/** Each rank's seconds of compute in a step, and what they were taken from. */
function computeTimes(run) {
  if (run.ranks.some((rank) => rank.compute_s_per_step > 0)) {
    return [run.ranks.map((rank) => rank.compute_s_per_step), "the mean step"];
  }
  const compute = ({ totals }) => sum(["forward", "backward", "update"].map((kind) => totals[kind] ?? 0)) / 1e3;
  return run.measured ? [run.measured.ranks.map(compute), `step ${run.measured.step}`] : [[]];
}

function slowestRankCard(run) {
  return card("half", "The slowest rank", () => {
    if (run.ranks.length === 1) return hint("There is one rank, so none waits for another.");
    const [times, source] = computeTimes(run);
    if (times.length === 0) return hint("This is known a few seconds into the run.");
    const order = [...times.keys()].sort((a, b) => times[b] - times[a]);
    const [slowest, shown] = [order[0], order.slice(0, mostRows)];
    const colours = shown.map((rank) => (rank === slowest ? palette[1] : palette[0]));
    const host = run.ranks[slowest]?.host;
    const lead = formatPercent(times[slowest] / times[order.at(-1)] - 1);
    return [
      element("p", { id: "slowest" }, element("b", {}, `Rank ${slowest}`), host && ` on ${host}`,
        ` computes for ${formatSeconds(times[slowest])} in ${source}, ${lead} longer than the fastest.`),
      barPlot("Compute by rank", shown.map((rank) => `rank ${rank}`),
        [["compute", colours, shown.map((rank) => times[rank])]], formatSeconds),
    ];
  });
}

function rankMemoryCard(run) {
  const fields = ["planned_bytes", "peak_rss_bytes", "arena_bytes", "live_bytes", "sent_bytes_per_step"];
  const rows = run.ranks.map((rank, index) => [String(index), ...fields.map((field) => formatBytes(rank[field]))]);
  return card("half", "Memory of each rank", () =>
    table(["Rank", "Planned", "Peak RSS", "Arena", "Most live", "Sent a step"], rows));
}

function linkCards(run) {
  const links = run.ranks.flatMap((rank, from) => (rank.links ?? []).map((link) => ({ ...link, from })));
  if (links.length === 0) return [];
  links.sort((a, b) => b.sent_bytes - a.sent_bytes);
  const name = (link) => `${link.from} → ${link.peer}`;
  const busiest = links.slice(0, mostRows);
  const row = (link) => [
    name(link),
    link.route,
    formatBytes(link.sent_bytes),
    link.bytes_per_s > 0 ? `${formatBytes(link.bytes_per_s)}/s` : "–",
    `${formatSeconds(link.latency_p50_s)} / ${formatSeconds(link.latency_p99_s)}`,
    formatWhole(link.retransmissions),
  ];
  const sent = ["sent", workColours.transfer, busiest.map((link) => link.sent_bytes / 2 ** 20)];
  return [
    card("half", "Traffic on each link", () => [
      run.ranks.every((rank) => !rank.sent_bytes_per_step) && hint("These counts are from before the first step."),
      barPlot("Bytes sent on each link", busiest.map(name), [sent], (size) => formatBytes(size * 2 ** 20)),
    ]),
    card("half", "Speed of each link", () =>
      table(["Link", "Route", "Sent", "Rate", "Latency p50 / p99", "Resent"], links.slice(0, 1000).map(row))),
  ];
}

/** Pairs of name and size, major first. Early runs recorded only their options. */
const meshAxes = (run) =>
  run.run?.mesh
    ? Object.entries(run.run.mesh)
    : ["pp", "dp", "cp", "tp"].map((name) => [name, run.config[name]]).filter(([, size]) => size > 1);

function meshCard(run) {
  const group = (axes, first) => {
    if (axes.length === 0) return box("rank", `rank ${first}`, element("small", {}, run.ranks[first]?.host));
    const [[name, size], ...inner] = axes;
    const stride = inner.reduce((product, axis) => product * axis[1], 1);
    const shown = Math.min(size, run.ranks.length > 64 ? 3 : 64);
    const part = (index) =>
      element("div", { className: "group", style: `color: ${axisColour(name)}` }, `${name} ${index}`,
        group(inner, first + index * stride));
    const parts = Array.from({ length: shown }, (_, index) => part(index));
    return box("mesh", parts, size > shown && faint(`… ${size} in all`));
  };
  return card("", "Mesh", () => box("mesh", group(meshAxes(run), 0)));
}

function weightsCard(run) {
  const badge = (name) => element("span", { className: "axis", style: `background: ${axisColour(name)}` }, name);
  const split = (weight, dims) => {
    const label = (axes, dim) =>
      element("span", { className: "dim" }, weight.dims[dim] || `dim ${dim}`, axes.map(badge));
    const parts = dims.map(label).filter((_, dim) => dims[dim].length > 0);
    return parts.length === 0 ? faint("whole") : parts.flatMap((part) => [part, " "]);
  };
  // A picture of the tensor as a matrix, with rank 0's part marked.
  const picture = ({ shape, part }) => {
    const counts = shape.map((size, dim) => Math.ceil(size / Math.max(1, part[dim])));
    const across = Math.min(8, counts.pop() ?? 1);
    const down = Math.min(8, counts.reduce((product, count) => product * count, 1));
    const cells = Array.from({ length: across * down }, () => element("i", {}));
    return element("div", { className: "parts", style: `grid-template-columns: repeat(${across}, 1fr)` }, cells);
  };
  return card("", "Sharding of each weight", () => {
    const weights = run.run?.weights;
    if (!weights) return hint("This run did not record it. `weft explain` with the run's options shows it.");
    const rows = weights.map((weight) => [
      [weight.name, weight.count > 1 && faint(` × ${weight.count}`)],
      weight.shape.join(" × "),
      picture(weight),
      ...["stored", "gradient", "optimizer"].map((kind) => split(weight, weight[kind])),
      weight.pipeline_ranks.join(", "),
    ]);
    return table(["Weight", "Shape", "Part", "Stored", "Gradient", "Optimizer", "Pipeline ranks"], rows);
  });
}

const rankCards = (run) =>
  run.ranks.length === 0
    ? [card("", "Ranks", () => hint("This run has no run.json."))]
    : [slowestRankCard(run), rankMemoryCard(run), linkCards(run), meshCard(run), weightsCard(run)];
