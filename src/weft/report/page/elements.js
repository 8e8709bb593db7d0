// Elements and numbers. Strings enter the page only here, and only as text.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(Infinity).filter((child) => child !== null && child !== undefined && child !== false));
  return made;
}
const box = (className, ...children) => element("div", { className }, children);
const faint = (...children) => element("span", { className: "faint" }, children);
const hint = (...children) => element("p", { className: "faint" }, children);
const dot = (colour) => element("span", { className: "dot", style: `background: ${colour}` });
const heading = (title, ...controls) => box("bar", element("h2", {}, title), controls);
const keys = (pairs) => box("keys", pairs.map(([name, colour]) => element("span", {}, dot(colour), name)));

/** A file that was edited by hand then spoils one card, not the page. */
function card(width, title, content) {
  const made = box(`card ${width}`, element("h3", {}, title));
  try {
    made.append(box("", content()));
  } catch (error) {
    made.append(box("note", `This could not be drawn: ${error.message}`));
  }
  return made;
}

function table(columns, rows) {
  const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  const body = element("tbody", {}, rows.map((cells) => row("td", cells)));
  return box("scroll", element("table", {}, element("thead", {}, row("th", columns)), body));
}

/** Makes a format show a dash for what a run does not have. */
const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");
const digits = (value, count = 3) => String(Number(value.toPrecision(count)));
const scaled = (base, units) =>
  orDash((value) => {
    let unit = 0;
    for (; Math.abs(value) >= base && unit + 1 < units.length; ++unit) value /= base;
    return digits(value, value >= 1000 ? 4 : 3) + units[unit];
  });
const formatCount = scaled(1000, ["", "k", "M", "B", "T"]);
const formatBytes = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const formatWhole = orDash((value) => value.toLocaleString("en"));
const formatLoss = orDash((value) => value.toFixed(4));
const formatPercent = orDash((value) => `${digits(100 * value)}%`);
const formatNumber = orDash((value) =>
  value !== 0 && Math.abs(value) < 0.01 ? Number(value.toPrecision(3)).toExponential() : digits(value, 4));
const formatSeconds = orDash((seconds) => {
  const units = [[86400, "days"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const [size, name] = units.find(([least]) => seconds >= least) ?? units.at(-1);
  return seconds === 0 ? "0" : `${digits(seconds / size)} ${name}`;
});
const formatMilliseconds = (time) => formatSeconds(time / 1e3);
function formatOption(value) {
  if (Array.isArray(value)) return value.map(formatOption).join(", ");
  // A rate that Weft worked out, such as 2.9999999999999997e-5, has digits that mean nothing.
  return typeof value === "number" && !Number.isInteger(value) ? digits(value, 12) : String(value ?? "–");
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largest = (items, measure) => items.reduce((best, item) => (measure(item) > measure(best) ? item : best));
