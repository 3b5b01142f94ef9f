
// Draws each figure that carries a chart's data. A plot outlasts its figure, and so does its cursor.
const drawCharts = (() => {
  "use strict";

  const HEIGHT = 170;
  const charts = new Map();
  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
  const number = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });

  function markNow({ ctx, bbox }, x) {
    ctx.fillStyle = colour("ink");
    ctx.fillRect(x - devicePixelRatio, bbox.top, 1.5 * devicePixelRatio, bbox.height);
  }

  function makePlot(chart) {
    const { zone, lines } = chart.data;
    const axis = { stroke: colour("muted"), font: "12px Inter, system-ui, sans-serif", ticks: { show: false },
      grid: { stroke: colour("rule"), width: 1 } };
    const clock = new Intl.DateTimeFormat("en-GB", { timeZone: zone, weekday: "short", hour: "2-digit", minute: "2-digit" });
    const tickLabel = (time) => {
      const [day, hour] = clock.format(time).split(/,? /);
      return hour === "00:00" ? day : hour;
    };
    return new uPlot({
      width: 0,
      height: HEIGHT,
      ms: 1,
      tzDate: (time) => uPlot.tzDate(new Date(time), zone),
      scales: {
        x: { range: () => chart.data.range },
        y: { range: (_, min, max) => uPlot.rangeNum(Math.min(min, 0), max > 0 ? max : 1, 0.1, true) },
      },
      axes: [
        { ...axis, size: 24, space: 60, values: (_, ticks) => ticks.map(tickLabel) },
        { ...axis, size: 50, space: 28, values: (_, ticks) => ticks.map(number.format) },
      ],
      cursor: { y: false, drag: { x: false } },
      hooks: { draw: [(plot) => markNow(plot, plot.valToPos(chart.data.now, "x", true))] },
      series: [
        { label: " ", value: (_, time) => (time == null ? "" : clock.format(time)) },
        ...lines.map(({ label, colour: name }) => ({
          label, stroke: colour(name), fill: colour(name), points: { show: false },
          paths: uPlot.paths.stepped({ align: 1 }),
          value: (_, value) => (value == null ? "" : number.format(value)),
        })),
      ],
    });
  }

  return () => {
    for (const figure of document.querySelectorAll("figure[data-chart]")) {
      const chart = charts.get(figure.id) ?? {};
      charts.set(figure.id, chart);
      chart.data = JSON.parse(figure.dataset.chart);
      chart.plot ??= makePlot(chart);
      figure.append(chart.plot.root);
      chart.plot.setSize({ width: figure.clientWidth, height: HEIGHT });
      chart.plot.setData([chart.data.times, ...chart.data.lines.map(({ values }) => values)]);
    }
  };
})();

