// What all charts share.

const palette = ["#3574d4", "#e0762f", "#2a9d78", "#b455c4", "#d1495b", "#a68a1c", "#2ba3bd", "#7c8591",
  "#6b4fd8", "#72ab2e", "#e26fae", "#96603c"];
const colourAt = (index) => palette[index % palette.length];

function adoptTheme() {
  const style = getComputedStyle(document.body);
  Chart.defaults.color = style.getPropertyValue("--faint").trim();
  Chart.defaults.borderColor = style.getPropertyValue("--line").trim();
  Chart.defaults.font.family = style.fontFamily;
  Chart.defaults.font.size = 11;
  Chart.defaults.animation = false;
  Chart.defaults.maintainAspectRatio = false;
  Chart.defaults.plugins.legend.display = false;
  Object.assign(Chart.defaults.elements.point, { radius: 0, hoverRadius: 3 });
}

/** Dragging picks a range of x, and a double click shows all again. */
const dragToZoom = {
  id: "dragToZoom",
  afterInit(chart) {
    const { min, max } = chart.config.options.scales.x;
    const show = (range) => {
      Object.assign(chart.config.options.scales.x, range);
      chart.update();
    };
    chart.canvas.style.cursor = "crosshair";
    chart.canvas.ondblclick = () => show({ min, max });
    chart.canvas.onmousedown = (event) => (chart.drag = [event.offsetX, event.offsetX]);
    chart.canvas.onmousemove = (event) => {
      if (!chart.drag) return;
      chart.drag = event.buttons === 0 ? null : [chart.drag[0], event.offsetX];
      chart.draw();
    };
    chart.canvas.onmouseup = (event) => {
      const ends = [chart.drag?.[0] ?? event.offsetX, event.offsetX].sort((a, b) => a - b);
      const [from, to] = ends.map((pixel) => chart.scales.x.getValueForPixel(pixel));
      chart.drag = null;
      show(ends[1] - ends[0] > 4 ? { min: from, max: to } : {});
    };
  },
  afterDraw({ drag, ctx, chartArea }) {
    if (!drag) return;
    ctx.fillStyle = "#8884";
    ctx.fillRect(drag[0], chartArea.top, drag[1] - drag[0], chartArea.height);
  },
};

/** A chart can be measured only once it is in the page, so `fill` starts it. */
function plot(label, height, config) {
  const canvas = element("canvas", { role: "img", ariaLabel: label, chartConfig: config });
  return element("div", { className: "plot", style: `height: ${height}px` }, canvas);
}

function fill(container, ...children) {
  for (const canvas of container.querySelectorAll("canvas")) Chart.getChart(canvas)?.destroy();
  container.replaceChildren(...children);
  for (const canvas of container.querySelectorAll("canvas")) new Chart(canvas, canvas.chartConfig);
}

const numberAxis = (format, more = {}) => ({
  type: "linear",
  grid: { drawBorder: false, tickLength: 4 },
  ticks: { callback: format, maxTicksLimit: 7, maxRotation: 0, includeBounds: false },
  ...more,
});
const nameAxis = (more = {}) => ({ type: "category", grid: { display: false }, ticks: { autoSkip: false }, ...more });

/** Each of `series` is a name, a colour and a value for each label. */
function barPlot(title, labels, series, format, stacked = false) {
  const datasets = series.map(([label, backgroundColor, data]) => ({ label, backgroundColor, data, borderRadius: 2 }));
  return [
    series.length > 1 && keys(series),
    plot(title, 36 + 24 * labels.length, {
      type: "bar",
      data: { labels, datasets },
      options: {
        indexAxis: "y",
        interaction: { mode: "index", axis: "y", intersect: false },
        scales: { x: numberAxis(format, { stacked }), y: nameAxis({ stacked }) },
        plugins: { tooltip: { callbacks: { label: (item) => `${item.dataset.label}: ${format(item.raw)}` } } },
      },
    }),
  ];
}
