// Runs after a report's own scripts. It uses the page as a reader would, and replaces it by what it saw.

function look() {
  const charts = {};
  for (const canvas of document.querySelectorAll("canvas")) {
    const { datasets, labels } = Chart.getChart(canvas).data;
    const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    let coloured = 0;
    // Axes and text are grey.
    for (let at = 0; at < pixels.length; at += 4) {
      coloured += pixels[at + 3] > 200 && Math.abs(pixels[at] - pixels[at + 2]) > 60;
    }
    charts[canvas.ariaLabel] = { coloured, labels, data: datasets.map(({ data }) => data) };
  }
  const notes = [...document.querySelectorAll(".note")].map((note) => note.textContent);
  return { charts, notes, text: document.querySelector("main").innerText };
}

function zoom(canvas) {
  const { left, top, width } = canvas.getBoundingClientRect();
  const mouse = (type, share) =>
    canvas.dispatchEvent(new MouseEvent(type, { clientX: left + share * width, clientY: top + 20, buttons: 1 }));
  const range = () => Chart.getChart(canvas).scales.x.max - Chart.getChart(canvas).scales.x.min;
  const whole = range();
  mouse("mousedown", 0.4);
  mouse("mousemove", 0.5);
  mouse("mouseup", 0.6);
  const zoomed = range() / whole;
  mouse("dblclick", 0.5);
  return [zoomed, range() / whole];
}

const seen = { first: look(), tabs: [], zooms: {} };
for (const canvas of document.querySelectorAll("canvas[style*=crosshair]")) seen.zooms[canvas.ariaLabel] = zoom(canvas);
for (const button of document.querySelectorAll("button")) {
  button.click();
  seen.tabs.push(look());
}
for (const box of document.querySelectorAll("input[type=checkbox]")) box.click();
seen.switched = look();
seen.title = document.title;
seen.foreign = document.querySelectorAll("img, iframe, u, [src], a[href]").length + Number("injected" in window);
Object.values(Chart.instances).forEach((chart) => chart.destroy());
document.documentElement.textContent = `SEEN ${encodeURIComponent(JSON.stringify(seen))} END`;
