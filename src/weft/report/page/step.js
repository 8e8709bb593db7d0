// One step of one run: its timeline, where its time goes, and its memory.

const workColours = {
  forward: "#5b9be6",
  backward: "#2d5fb0",
  update: "#2a9d78",
  transfer: "#e8923a",
  wait: "#d1495b",
};
const underWayColour = "#e8923a70";
const noTrace = "This run has no trace. Train with --trace to see a step from the inside.";

/** The timelines that a run has, by name. */
const timelinesOf = (run) =>
  [["measured", run.measured], ["predicted", run.predicted]].filter(([, timeline]) => timeline);
const drawnRanks = (timeline) => timeline.ranks.filter((rank) => rank.spans);
const stepLength = (timeline) => timeline.end - timeline.begin;

function timelineCard(run) {
  return card("", "Timeline", () => {
    const timelines = timelinesOf(run);
    if (timelines.length === 0) return hint(noTrace);
    const labels = [], work = [], underWay = [];
    for (const [source, timeline] of timelines) {
      for (const { rank, spans, flights } of drawnRanks(timeline)) {
        const y = `rank ${rank}, ${source}`;
        const bar = ([begin, end, kind, text]) =>
          ({ x: [begin - timeline.begin, end - timeline.begin], y, kind, text });
        labels.push(y);
        work.push(...spans.map(bar));
        underWay.push(...flights.map(bar));
      }
    }
    const bars = { grouped: false, categoryPercentage: 1, inflateAmount: 0.3 };
    const datasets = [
      { ...bars, data: work, barPercentage: 0.6, backgroundColor: work.map(({ kind }) => workColours[kind] ?? "#888") },
      { ...bars, data: underWay, barPercentage: 0.86, backgroundColor: underWayColour },
    ];
    const callbacks = {
      title: ([item]) => item.raw.text.split("\n")[0],
      label: ({ raw }) => [raw.text.split("\n")[1], formatMilliseconds(raw.x[1] - raw.x[0])],
    };
    const max = Math.max(...timelines.map(([, timeline]) => stepLength(timeline)));
    const { measured, predicted } = run;
    const hidden = measured ? measured.ranks.length - drawnRanks(measured).length : 0;
    return [
      hint(
        measured && `Step ${measured.step} took ${formatMilliseconds(stepLength(measured))}. `,
        predicted && `The simulator predicted ${formatMilliseconds(stepLength(predicted))}. `,
        hidden > 0 && `${hidden} more ranks are in trace.json. `,
        "Drag to zoom, and double-click to go back."),
      keys([...Object.entries(workColours), ...(underWay.length > 0 ? [["transfer under way", underWayColour]] : [])]),
      plot("Timeline", 32 + 32 * labels.length, {
        type: "bar",
        data: { labels, datasets },
        plugins: [dragToZoom],
        options: {
          indexAxis: "y",
          scales: { x: numberAxis((time) => `${digits(time, 6)} ms`, { min: 0, max }), y: nameAxis() },
          plugins: { tooltip: { callbacks } },
        },
      }),
    ];
  });
}

function timeByNameCard(run) {
  return card("half", "Where a rank's time goes", () => {
    const timelines = timelinesOf(run);
    const times = timelines.map(([, timeline]) => new Map(Object.entries(timeline.by_name)));
    const names = [...times[0].keys()].sort((a, b) => times[0].get(b) - times[0].get(a)).slice(0, 8);
    const series = timelines.map(([source], index) => {
      const shown = names.map((name) => times[index].get(name) ?? 0);
      const rest = sum([...times[index].values()]) - sum(shown);
      return [source, source === "measured" ? palette[0] : "#a9b4c2", [...shown, Math.max(0, rest)]];
    });
    return barPlot("Time by kernel", [...names, "the rest"], series, formatMilliseconds);
  });
}

function stepMemoryCard(run) {
  return card("half", "Memory over the step", () => {
    const timeline = run.measured ?? run.predicted;
    const ranks = drawnRanks(timeline);
    const datasets = ranks.map(({ rank, memory, state_bytes: state }, index) => ({
      label: `rank ${rank}`,
      data: memory.map(([time, bytes]) => ({ x: time - timeline.begin, y: (state + bytes) / 2 ** 20 })),
      borderColor: colourAt(index),
      backgroundColor: `${colourAt(index)}18`,
      borderWidth: 1.5,
      fill: ranks.length <= 2,
      stepped: true,
    }));
    const formatMebibytes = (size) => formatBytes(size * 2 ** 20);
    const callbacks = {
      title: ([item]) => item && formatMilliseconds(item.raw.x),
      label: (item) => `${item.dataset.label}: ${formatMebibytes(item.raw.y)}`,
    };
    const state = largest(ranks, (rank) => rank.state_bytes).state_bytes;
    return [
      hint(`Weights, gradients and optimizer state take up to ${formatBytes(state)} throughout.`),
      keys(datasets.map(({ label, borderColor }) => [label, borderColor])),
      plot("Memory over the step", 210, {
        type: "line",
        data: { datasets },
        plugins: [dragToZoom],
        options: {
          interaction: { mode: "eachLine" },
          scales: {
            x: numberAxis(formatMilliseconds, { min: 0, max: stepLength(timeline) }),
            y: numberAxis(formatMebibytes, { beginAtZero: true }),
          },
          plugins: { tooltip: { callbacks } },
        },
      }),
    ];
  });
}

const stepCards = (run) =>
  timelinesOf(run).length > 0 ? [timelineCard(run), timeByNameCard(run), stepMemoryCard(run)] : [timelineCard(run)];
