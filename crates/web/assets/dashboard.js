// Keeps the two parts of the page fresh. The server has escaped all text in them.

const PERIOD_MS = 2000;
const element = (id) => document.getElementById(id);
const shown = new Map();
let from = 0;
let round = 0;

async function fetchPart(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  element("sign-in").hidden = response.status !== 401;
  if (!response.ok) throw new Error((await response.json()).error);
  return response.text();
}

// A part that has not changed is left alone, so that a selection in it survives.
function show(id, html) {
  if (shown.get(id) !== html) element(id).innerHTML = html;
  shown.set(id, html);
}

async function refresh() {
  const own = ++round;
  const search = new URLSearchParams([...new FormData(element("search")), ["from", from]]);
  try {
    const [cluster, jobs] = await Promise.all(["parts/cluster", `parts/jobs?${search}`].map(fetchPart));
    if (own !== round) return;
    show("cluster", cluster);
    drawCharts();
    show("jobs", jobs);
    element("listing").hidden = false;
    element("trouble").hidden = true;
    document.title = `${document.querySelector("h1").textContent} · ebbtide`;
  } catch (error) {
    element("trouble").textContent = `This page is not up to date: ${error.message}`;
    element("trouble").hidden = !element("sign-in").hidden && !sessionStorage.getItem("token");
  }
}

async function poll() {
  if (!document.hidden || round === 0) await refresh();
  setTimeout(poll, PERIOD_MS);
}

function turnTo(job) {
  from = job;
  refresh();
}

addEventListener("resize", drawCharts);
element("search").addEventListener("input", () => turnTo(0));
element("search").addEventListener("submit", (event) => event.preventDefault());
element("jobs").addEventListener("click", ({ target }) => target.dataset.from && turnTo(target.dataset.from));
element("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.token.value.trim());
  refresh();
});

// A browser never sends this part of an address.
if (location.hash.startsWith("#token=")) {
  sessionStorage.setItem("token", location.hash.slice("#token=".length));
  history.replaceState(null, "", location.pathname);
}
poll();
