// Data to elements. Every string goes in as a text node or an attribute's value, never as markup.

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const number = (value) => value.toLocaleString("en");
const gibibytes = (bytes) => `${(bytes / 2 ** 30).toFixed(1)} GiB`;
const done = (tasks) => tasks.executed + tasks.cached;
const settled = (tasks) => done(tasks) + tasks.failed + tasks.blocked;

function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function bar(tasks) {
  const shares = { done: done(tasks), failed: tasks.failed, blocked: tasks.blocked };
  return element("div", { className: "bar" }, Object.entries(shares).map(([className, count]) => {
    const part = element("i", { className });
    part.style.width = count ? `max(3px, ${(100 * count) / tasks.total}%)` : 0;
    return part;
  }));
}

function table(columns, rows) {
  const line = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  return element("table", { className: "list" }, line("th", columns), rows.map((cells) => line("td", cells)));
}

export function runs({ list, chosen }) {
  return list.map(({ run, study, state }) => element(
    "a", { href: `#run=${run}`, className: state, ariaCurrent: run === chosen },
    study, element("small", {}, `run ${run} · ${state}`),
  ));
}

export function title(run) {
  if (!run) return [element("h1", {}, "No studies yet"), element("p", {}, "Start one with: cohortex submit study.toml")];
  return [element("h1", {}, run.study), element("span", { className: `badge ${run.state}` }, run.state)];
}

export function progress(run) {
  if (!run?.tasks) return [];
  const { tasks } = run;
  const facts = [
    `${number(done(tasks))} of ${number(tasks.total)} tasks done`,
    tasks.cached && `${number(tasks.cached)} from earlier runs`,
    tasks.failed && `${number(tasks.failed)} failed`,
    tasks.blocked && `${number(tasks.blocked)} blocked`,
    run.ended ? `took ${duration(run.ended - run.submitted)}` : run.seconds_left && `about ${duration(run.seconds_left)} left`,
    `submitted ${new Date(1000 * run.submitted).toLocaleString()}`,
  ];
  return [bar(tasks), facts.filter(Boolean).join(" · ")];
}

export function notices({ error, waiting }) {
  const notice = (kind, text) => element("pre", { className: `notice ${kind}` }, text);
  return [...(error ? [notice("failed", error)] : []), ...waiting.map((reason) => notice("warned", reason))];
}

function stepState({ tasks, waits_for }, live) {
  if (tasks.failed) return "failed";
  if (tasks.blocked) return "blocked";
  if (!waits_for && settled(tasks) === tasks.total && (tasks.total || !live)) return "done";
  return live && tasks.executed ? "running" : "waiting";
}

// Each step stands one column right of the last that it needs.
export function steps({ list, live }) {
  const [width, height, across, down] = [190, 76, 230, 88];
  const named = new Map(list.map((step) => [step.name, step]));
  const places = new Map();
  const filled = [];
  const place = (name) => {
    if (!places.has(name)) {
      const column = Math.max(-1, ...named.get(name).needs.map((need) => place(need).column)) + 1;
      filled[column] = (filled[column] ?? 0) + 1;
      places.set(name, { column, x: column * across, y: (filled[column] - 1) * down });
    }
    return places.get(name);
  };
  const curves = [];
  const cards = list.map((step) => {
    const to = place(step.name);
    for (const from of step.needs.map(place)) {
      const [x, y, middle] = [from.x + width, from.y + height / 2, to.y + height / 2];
      // An edge that skips a column dips into the gap between the rows.
      const dip = to.column - from.column > 1 ? down / 2 : 0;
      const detour = dip ? `c20 0 10 ${dip} 40 ${dip}H${to.x - 40}` : "";
      curves.push(`M${x} ${y}${detour}C${to.x - 20} ${y + dip} ${to.x - 20} ${middle} ${to.x} ${middle}`);
    }
    const detail = step.waits_for ? `waits for ${step.waits_for}` : `${number(done(step.tasks))} of ${number(step.tasks.total)}`;
    const card = element(
      "div", { className: `step ${stepState(step, live)}`, title: step.name },
      element("b", {}, step.name), element("small", {}, step.analysis), bar(step.tasks), element("small", {}, detail),
    );
    Object.assign(card.style, { left: `${to.x}px`, top: `${to.y}px` });
    return card;
  });
  const [edges, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  path.setAttribute("d", curves.join(""));
  edges.append(path);
  const graph = element("div", { className: "graph" }, edges, cards);
  Object.assign(graph.style, { width: `${filled.length * across - 40}px`, height: `${Math.max(0, ...filled) * down - 4}px` });
  return [graph];
}

export function grid({ subjects, steps }) {
  if (!subjects.length) return [element("p", {}, "No subject matches.")];
  const cell = (step) => (state, at) => element("td", state ? { className: state, title: `${step}, sub-${subjects[at]}: ${state}` } : {});
  const head = element("tr", {}, element("td"), subjects.map((subject) => element("th", {}, subject)));
  const rows = steps.map(({ name, states }) => element("tr", {}, element("th", {}, name), states.map(cell(name))));
  return [element("table", {}, element("thead", {}, head), element("tbody", {}, rows))];
}

function attempt({ outcome, host, slurm_job, started, seconds, message }) {
  const facts = [outcome, host && `on ${host}`, slurm_job && `Slurm job ${slurm_job}`, new Date(1000 * started).toLocaleString(), duration(seconds)];
  return element("pre", {}, `${facts.filter(Boolean).join(" · ")}\n${message}`);
}

export function failures({ notes, count, attempts }) {
  if (!count) return [];
  const one = ({ step, about, message }) => {
    const own = attempts.filter((tried) => tried.step === step && tried.about === about);
    const summary = element("summary", {}, element("b", {}, `${step} ${about} `), message.split("\n")[0]);
    return element("details", { className: "notice failed" }, summary, own.length ? own.map(attempt) : element("pre", {}, message));
  };
  const more = count > notes.length && element("p", {}, `The report names the other ${number(count - notes.length)}.`);
  return [element("section", {}, element("h2", {}, `Failures (${number(count)})`), notes.map(one), more)];
}

export function workers({ workers, allocations }) {
  const worker = (w) => [w.host, w.slurm_job, w.connected ? w.tasks : "not connected", w.cores, gibibytes(w.memory), w.gpus, duration(w.seconds_left)];
  const allocation = (a) => [a.slurm_job, a.pool, a.state, a.reason];
  return [
    workers.length ? table(["host", "Slurm job", "tasks", "cores", "memory", "GPUs", "time left"], workers.map(worker)) : "None is connected.",
    allocations.length ? table(["allocation", "pool", "state", "reason"], allocations.map(allocation)) : "",
  ];
}
