// Polls the coordinator, and redraws the parts of the page whose data changed.

import * as views from "./views.js";

const byId = (id) => document.getElementById(id);
const drawn = new Map();
let [firstSubject, timer, round] = [0, null, 0];

function draw(id, data, view = views[id]) {
  const text = JSON.stringify(data);
  if (drawn.get(id) !== text) byId(id).replaceChildren(...view(data));
  drawn.set(id, text);
}

class Refused extends Error {}

// Not a cookie, which every port of localhost would be sent.
async function ask(path, method = "GET") {
  const response = await fetch(`api/${path}`, { method, headers: { authorization: `Bearer ${sessionStorage.token}` } });
  if (response.status === 401) throw new Refused("The coordinator does not accept that token.");
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function actions({ run, state, report }) {
  const button = (label, verb, question) => views.element("button", {
    id: verb,
    onclick: () => (!question || confirm(question)) && ask(`runs/${run}/${verb}`, "POST").then(
      (status) => { location.hash = `run=${status.run}`; refresh(); },
      (error) => alert(error.message),
    ),
  }, label);
  return [
    state === "running" && button("Cancel", "cancel", "Cancel this run? Finished tasks are kept."),
    state && !["running", "done"].includes(state) && button("Resume", "resume"),
    report && views.element("a", { id: "report", className: "button", href: report, target: "_blank" }, "Report"),
  ].filter(Boolean);
}

function pages({ first, shown, matching, page }) {
  const turn = (label, to) => views.element("button", {
    disabled: to < 0 || to >= matching,
    onclick: () => { firstSubject = to; refresh(); },
  }, label);
  const range = `${first + 1} to ${first + shown} of ${matching.toLocaleString("en")}`;
  return matching > page ? [range, turn("‹", first - page), turn("›", first + page)] : [];
}

async function load() {
  const overview = await ask("overview");
  const wanted = Number(new URLSearchParams(location.hash.slice(1)).get("run")) || overview.runs[0]?.run;
  const filter = new URLSearchParams({ first: firstSubject, search: byId("search").value, unfinished: byId("unfinished").checked });
  return { overview, ...(wanted && await ask(`runs/${wanted}?${filter}`)) };
}

function show({ overview, status, grid, attempts, report }) {
  const newest = overview.runs.map((listed) => (listed.run === status?.run ? status : listed));
  draw("runs", { list: newest.map(({ run, study, state }) => ({ run, study, state })), chosen: status?.run });
  draw("title", status ?? null);
  draw("workers", { workers: overview.workers, allocations: overview.allocations });
  document.querySelectorAll(".of-run").forEach((section) => (section.hidden = !status));
  if (!status) return;
  document.title = `${status.study} · ${status.state} · Cohortex`;
  draw("actions", { run: status.run, state: status.state, report }, actions);
  draw("progress", status);
  draw("notices", { error: status.error, waiting: status.waiting });
  draw("steps", { list: status.steps, live: status.state === "running" });
  draw("failures", { notes: status.failures, count: status.failure_count, attempts });
  draw("grid", grid);
  draw("pages", { first: grid.first, shown: grid.subjects.length, matching: grid.matching, page: grid.page }, pages);
  byId("subjects").hidden = !grid.total;
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  let trouble = "";
  try {
    const data = sessionStorage.token && !document.hidden && await load();
    if (mine !== round) return;
    if (data) show(data);
  } catch (error) {
    if (mine !== round) return;
    if (error instanceof Refused) sessionStorage.removeItem("token");
    trouble = error instanceof TypeError ? "The coordinator does not answer. Trying again." : error.message;
  }
  Object.assign(byId("trouble"), { textContent: trouble, hidden: !trouble });
  byId("login").hidden = Boolean(sessionStorage.token);
  byId("board").hidden = !sessionStorage.token;
  if (sessionStorage.token) timer = setTimeout(refresh, 1000);
}

// The token comes after the #, which a browser sends to no server, and leaves the address bar at once.
function start() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    sessionStorage.token = token;
    history.replaceState(null, "", location.pathname);
  }
  firstSubject = 0;
  refresh();
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = event.target.token.value.trim();
  start();
};
byId("search").oninput = byId("unfinished").onchange = window.onhashchange = start;
document.onvisibilitychange = refresh;
start();
