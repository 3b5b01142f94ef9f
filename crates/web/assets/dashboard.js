// Keeps the parts of the page fresh. The server has escaped all text in them.
// The page's address says what is searched for, which page of it is shown, and which job is open.

const PERIOD_MS = 2000;
// A controller that has not answered by then is frozen or overloaded. Searches may take longer.
const PATIENCE_MS = 5000;
const SEARCH_PATIENCE_MS = 30000;

const element = (id) => document.getElementById(id);
const address = () => new URLSearchParams(location.search);
const token = () => sessionStorage.getItem("token");
const shown = new Map();
const rounds = new Map();
let lastAnswer = null;

class Refusal extends Error {}

async function ask(path, patience, method = "GET") {
  const headers = token() ? { Authorization: `Bearer ${token()}` } : {};
  const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(patience) });
  if (response.status === 401) element("sign-in").hidden = false;
  if (response.ok) return response.text();
  // A proxy answers for a server that is gone.
  if (response.status >= 500) throw new Error(response.statusText);
  throw new Refusal((await response.json()).error);
}

// A part that has not changed is left alone, so that a selection in it survives.
async function update(id, path, patience) {
  const round = Symbol();
  rounds.set(id, round);
  const html = await ask(path, patience);
  if (rounds.get(id) !== round) return;
  if (shown.get(id) !== html) element(id).innerHTML = html;
  shown.set(id, html);
}

// Any other failure is the banner's to tell.
function showRefusal(id, error) {
  if (!(error instanceof Refusal)) return;
  element(id).textContent = error.message;
  shown.delete(id);
}

function describe(error) {
  if (error instanceof Refusal) return `This page is not up to date: ${error.message}.`;
  const cause = error.name === "TimeoutError" ? "does not answer, and may be frozen or overloaded" : "is stopped or out of reach";
  const age = lastAnswer ? ` This page shows how things stood at ${lastAnswer.toLocaleTimeString()}.` : "";
  return `${element("trouble").dataset.daemon} ${cause}. Running jobs go on.${age}`;
}

async function refreshCluster() {
  element("sign-out").hidden = !token();
  try {
    await update("cluster", "parts/cluster", PATIENCE_MS);
    drawCharts();
    lastAnswer = new Date();
    element("trouble").hidden = true;
    if (element("listing")) element("listing").hidden = false;
    document.title = `${document.querySelector("h1")?.textContent} · ebbtide`;
  } catch (error) {
    element("trouble").textContent = describe(error);
    element("trouble").hidden = error instanceof Refusal && !token();
  }
}

async function refreshJobs() {
  if (!element("listing")) return;
  const job = address().get("job");
  element("panel").hidden = !job;
  const parts = { jobs: `parts/jobs${location.search}`, ...(job && { job: `parts/jobs/${encodeURIComponent(job)}` }) };
  const refresh = ([id, path]) => update(id, path, SEARCH_PATIENCE_MS).catch((error) => showRefusal(id, error));
  await Promise.all(Object.entries(parts).map(refresh));
}

async function poll(refresh, period) {
  if (!document.hidden || !lastAnswer) await refresh();
  setTimeout(poll, period(), refresh, period);
}

function followAddress() {
  for (const field of element("search")?.elements ?? []) {
    const value = address().get(field.name) ?? "";
    if (field.value !== value) field.value = value;
  }
  refreshJobs();
}

function go(name, value, how) {
  const next = address();
  if (name === "job") {
    element("job").textContent = "";
    element("refusal").hidden = true;
    shown.delete("job");
  } else {
    next.delete("page");
  }
  if (value) next.set(name, value);
  else next.delete(name);
  history[how](null, "", next.size ? `?${next}` : location.pathname);
  followAddress();
}

async function act({ method, path }) {
  if (method === "DELETE" && !confirm("Cancel this job?")) return;
  const refusal = await ask(path, SEARCH_PATIENCE_MS, method).then(() => "", (error) => error instanceof Refusal ? error.message : describe(error));
  element("refusal").textContent = refusal;
  element("refusal").hidden = !refusal;
  refreshJobs();
}

function signIn(given) {
  if (given) sessionStorage.setItem("token", given);
  else sessionStorage.removeItem("token");
  element("sign-in").hidden = true;
  refreshCluster();
  refreshJobs();
}

// A browser never sends this part of an address.
function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  const given = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.pathname + location.search);
  signIn(given);
}

addEventListener("resize", drawCharts);
addEventListener("hashchange", takeToken);
addEventListener("popstate", followAddress);
addEventListener("keydown", ({ key }) => key === "Escape" && address().has("job") && go("job", "", "pushState"));
addEventListener("submit", (event) => event.preventDefault());
addEventListener("click", (event) => {
  const { dataset } = event.target;
  if (dataset.method) act(dataset);
  if ("signIn" in dataset) {
    element("sign-in").hidden = false;
    element("sign-in").token.focus();
  }
  if (dataset.param && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    go(dataset.param, dataset.value, "pushState");
  }
});
element("search")?.addEventListener("input", ({ target }) => go(target.name, target.value, "replaceState"));
element("sign-in").addEventListener("submit", ({ target }) => signIn(target.token.value.trim()));
element("sign-out").addEventListener("click", () => {
  signIn("");
  location.reload();
});

takeToken();
followAddress();
poll(refreshCluster, () => PERIOD_MS);
poll(refreshJobs, () => (document.querySelector("[data-partial]") ? PERIOD_MS / 10 : PERIOD_MS));
