
// Draws the charts. They share one window of time, and show means over longer steps the wider it is.
(() => {
  "use strict";

  const HOUR = 3600;
  const DAY = 24 * HOUR;
  const MOST_POINTS = 250;
  // In pixels: A4 less the margins of the style sheet.
  const PRINTED_WIDTH = 680;

  const data = JSON.parse(document.getElementById("data").textContent);
  const whole = { min: data.start, max: data.start + data.step * data.steps };
  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
  const number = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
  const clock = new Intl.DateTimeFormat("en-GB", {
    timeZone: data.zone, weekday: "short", day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit",
  });
  // For each size of tick, uPlot wants its format, then those for a new year, month, day, hour, minute and second.
  const TIME_TICKS = [
    [365 * DAY, "{YYYY}", null, null, null, null, null, null, 1],
    [28 * DAY, "{MMM}", "{MMM} {YYYY}", null, null, null, null, null, 0],
    [DAY, "{WWW} {D} {MMM}", null, null, null, null, null, null, 0],
    [1, "{HH}:{mm}", "{D} {MMM} {HH}:{mm}", null, "{D} {MMM} {HH}:{mm}", null, null, null, 0],
  ];

  const charts = [];
  let view = whole;

  // Each line has a value for each step of `grid`, which has a start and a step in seconds.
  function addChart({ id, height, lines, cumulative = false, grid = data }) {
    const figure = document.getElementById(id);
    if (!figure) return;
    const axis = { stroke: colour("muted"), font: "12px Inter, system-ui, sans-serif", ticks: { show: false },
      grid: { stroke: "#edf0f3", width: 1 } };
    const options = {
      width: figure.clientWidth,
      height,
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), data.zone),
      scales: {
        x: { range: () => [view.min, view.max] },
        y: { range: (_, min, max) => uPlot.rangeNum(Math.min(min, 0), Math.max(max, 0), 0.1, true) },
      },
      axes: [
        { ...axis, size: 28, space: 90, values: TIME_TICKS },
        { ...axis, size: 62, space: 28, values: (_, ticks) => ticks.map(number.format) },
      ],
      cursor: { y: false, sync: { key: "time" }, drag: { setScale: false }, bind: { dblclick: () => () => show(whole) } },
      hooks: { setSelect: [zoomToSelection] },
      series: [
        { label: " ", value: (_, seconds) => (seconds == null ? "" : clock.format(seconds * 1000)) },
        ...lines.map(({ label, colour: name, filled }) => ({
          label, stroke: colour(name), width: 1.5, points: { show: false },
          value: (_, value) => (value == null ? "" : number.format(value)),
          ...(cumulative ? { width: 2 } : { paths: uPlot.paths.stepped({ align: 1 }) }),
          ...(filled && { width: 1, fill: colour(name) }),
        })),
      ],
    };
    const plot = new uPlot(options, [[], ...lines.map(() => [])], figure);
    charts.push({ figure, lines, cumulative, grid, plot });
    figure.tabIndex = 0;
    figure.addEventListener("keydown", followKey);
    followTouches(plot);
  }

  function showAround(middle, length) {
    const half = Math.min(length, whole.max - whole.min) / 2;
    show({ min: middle - half, max: middle + half });
  }

  // Moves the window by this many of its own lengths, and gives it this length.
  function change(move, length = view.max - view.min) {
    showAround((view.min + view.max) / 2 + move * (view.max - view.min), length);
  }

  function followKey(event) {
    const length = view.max - view.min;
    const changes = { ArrowLeft: [-0.5], ArrowRight: [0.5], "+": [0, length / 2], "=": [0, length / 2],
      "-": [0, length * 2], d: [0, DAY], D: [0, DAY], 0: [0, Infinity] };
    if (!Object.hasOwn(changes, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    change(...changes[event.key]);
  }

  // A tap shows the day around it, and a stroke the time that it crosses. An upright one scrolls the page instead.
  function followTouches(plot) {
    const offset = (event) => event.clientX - plot.over.getBoundingClientRect().left;
    let first = null;
    plot.over.addEventListener("pointerdown", (event) => { first = event.pointerType === "touch" ? offset(event) : null; });
    plot.over.addEventListener("pointerup", (event) => {
      if (first == null) return;
      const [min, max] = [first, offset(event)].map((x) => plot.posToVal(x, "x")).sort((one, other) => one - other);
      if (Math.abs(offset(event) - first) < 12) showAround(min, DAY);
      else show({ min, max });
    });
  }

  function sortBy(heading) {
    const body = heading.closest("table").tBodies[0];
    const isText = heading.cellIndex === 0;
    const present = heading.getAttribute("aria-sort");
    const ascends = present ? present === "descending" : isText;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascends ? "ascending" : "descending");
    const compare = (one, other) => (isText
      ? one.textContent.localeCompare(other.textContent, "en", { numeric: true })
      : one.dataset.value - other.dataset.value);
    const rows = [...body.querySelectorAll("tr:not(.rest)")];
    rows.sort((one, other) => (ascends ? 1 : -1) * compare(one.cells[heading.cellIndex], other.cells[heading.cellIndex]));
    body.prepend(...rows);
  }

  function fitCharts(width) {
    for (const { plot, figure } of charts) plot.setSize({ width: width ?? figure.clientWidth, height: plot.height });
  }

  function zoomToSelection(plot) {
    const { left, width } = plot.select;
    if (width < 4) return;
    const range = { min: plot.posToVal(left, "x"), max: plot.posToVal(left + width, "x") };
    // The other charts are still being told of the same drag, and must see the same scale.
    queueMicrotask(() => show(range));
  }

  function mean(values) {
    const known = values.filter((value) => value != null);
    return known.length ? known.reduce((sum, value) => sum + value) / known.length : null;
  }

  function show({ min, max }) {
    const length = Math.min(Math.max(max - min, 4 * data.step), whole.max - whole.min);
    const start = Math.min(Math.max(min, whole.min), whole.max - length);
    view = { min: start, max: start + length };

    const sizes = [data.step, 10, 60, 900, HOUR, 3 * HOUR, 6 * HOUR, DAY, 3 * DAY, 7 * DAY].filter((size) => size >= data.step);
    const stride = Math.round((sizes.find((size) => length / size <= MOST_POINTS) ?? sizes.at(-1)) / data.step);
    const index = (seconds) => (seconds - data.start) / data.step;
    const starts = [];
    for (let at = Math.floor(index(view.min) / stride) * stride; at < index(view.max) + stride; at += stride) {
      starts.push(Math.min(at, index(whole.max)));
    }
    for (const { plot, lines, cumulative, grid } of charts) {
      const own = (at) => (data.start + at * data.step - grid.start) / grid.step;
      // The point at the very end repeats the last value, so that the last step has a width.
      const point = (values, at) => {
        const first = Math.max(Math.floor(own(at)), 0) - (at === index(whole.max));
        return cumulative ? (values[at - 1] ?? 0) : mean(values.slice(first, Math.ceil(own(at + stride))));
      };
      const columns = lines.map(({ values }) => starts.map((at) => point(values, at)));
      plot.setSelect({ left: 0, width: 0, top: 0, height: 0 }, false);
      plot.setData([starts.map((at) => data.start + at * data.step), ...columns]);
    }

    const step = stride * data.step;
    const [unit, name] = [[DAY, "day"], [HOUR, "hour"], [60, "minute"], [1, "second"]].find(([size]) => step % size === 0);
    const over = step === unit ? `one ${name}` : `${step / unit} ${name}s`;
    document.getElementById("resolution").textContent =
      `${clock.format(view.min * 1000)} to ${clock.format(view.max * 1000)}, as means over ${over}.`;
  }

  data.charts.forEach(addChart);
  show(whole);

  for (const button of document.querySelectorAll("nav button")) {
    const { days, move = 0 } = button.dataset;
    button.addEventListener("click", () => change(Number(move), days && days * DAY));
  }
  for (const button of document.querySelectorAll(".waits th button")) {
    button.addEventListener("click", () => sortBy(button.parentElement));
  }
  addEventListener("resize", () => fitCharts());
  // A chart is a picture of fixed size, so it is drawn again for the paper.
  addEventListener("beforeprint", () => fitCharts(PRINTED_WIDTH));
  addEventListener("afterprint", () => fitCharts());
})();
