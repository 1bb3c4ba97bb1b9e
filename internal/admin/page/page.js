// Text from the daemon enters the page only through el(), as text nodes.

const REFRESH_MS = 5000;
const TIMEOUT_MS = 15000;
const ROWS = 100;
const SEGMENTS = 200;

const $ = (id) => document.getElementById(id);
const main = document.querySelector("main");
const view = { partitions: [], first: 0, detail: null, timer: 0 };

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child !== "" && child !== false));
  return node;
}

const whole = new Intl.NumberFormat("en");
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const count = (n) => whole.format(n);
const range = (first, last) => `${count(first)} – ${count(last)}`;
const nameOf = (p) => `${p.topic}-${p.partition}`;
const trouble = (p) => 2 * (p.warnings.length > 0) + (p.waiting_for !== "");

// saved estimates, from offsets, the archived bytes that have left this broker.
function saved(p) {
  if (p.local_start_offset < 0) return p.deleted ? p.remote_bytes : 0;
  const share = (p.local_start_offset - p.remote_start_offset) / (p.remote_end_offset + 1 - p.remote_start_offset);
  return p.remote_bytes * Math.min(1, Math.max(0, share));
}

function scaled(n, units) {
  const [size, unit] = units.findLast(([size]) => n >= size) ?? units[0];
  return `${tenths.format(n / size)} ${unit}`;
}
const BYTES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"].map((unit, i) => [1024 ** i, unit]);
const bytes = (n) => (n < 0 ? "–" : scaled(n, BYTES));
const seconds = (n) => scaled(n, [[1, "s"], [60, "min"], [3600, "h"], [86400, "d"]]);

async function get(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw Object.assign(new Error(problem.detail ?? response.statusText), { status: response.status });
}

const facts = (pairs) =>
  pairs.filter(([, value]) => value).map(([term, value]) => el("div", "", el("dt", "", term), el("dd", "", value)));

function setState(text, tone) {
  $("state").textContent = text;
  $("state").className = `pill ${tone}`;
}

// bar draws spans, each [class, from, to), on the scale from low to high.
function bar(low, high, spans) {
  const parts = spans.filter(([, from, to]) => to > from).map(([kind, from, to]) => {
    const part = el("i", kind);
    part.style.right = `${(100 * (high - to)) / (high - low)}%`;
    part.style.width = `${(100 * (to - from)) / (high - low)}%`;
    return part;
  });
  return el("div", "bar", ...parts);
}

const card = (title, figure, tone, ...notes) =>
  el("div", "card", el("small", "", title), el("strong", tone, figure), ...notes.map((n) => (n instanceof Node ? n : el("small", "", n))));

function diskCard(d) {
  if (d.total_bytes <= 0) return card("Disk", "unreadable", "bad", d.path);
  const share = d.used_bytes / d.total_bytes;
  const growth = d.full_in_seconds < 0 ? "not growing" : `full in ${seconds(d.full_in_seconds)}`;
  return card(`Disk, ${growth}`, `${Math.round(100 * share)}% of ${bytes(d.total_bytes)}`, share >= 0.85 ? "bad" : "", d.path);
}

function showStatus(s) {
  const b = s.backlog;
  const broker = s.broker_id < 0 ? "not reached yet" : String(s.broker_id);
  document.title = s.broker_id < 0 ? "tierd" : `tierd · broker ${broker}`;
  if (!s.ready) setState("not ready", "bad");
  else if (s.waiting_for) setState("held", "bad");
  else if (s.dry_run) setState("dry run", "warn");
  else setState("ready", "good");
  $("identity").replaceChildren(...facts([
    ["Broker", broker], ["Cluster", s.cluster_id], ["Store", s.store], ["Gateway", s.gateway],
    ["Last scan", s.last_scan && new Date(s.last_scan).toLocaleTimeString()], ["Version", s.version],
  ]));
  const ratio = b.stored_bytes > 0 ? `, ${tenths.format(b.remote_bytes / b.stored_bytes)} to 1` : "";
  const headroom = b.headroom_seconds < 0 ? "nothing uncopied is at risk" : `${seconds(b.headroom_seconds)} ahead of broker retention`;
  $("cards").replaceChildren(
    card("Partitions", count(b.partitions), "", `${count(b.leading)} led here, ${count(b.waiting)} waiting`),
    card("Saved on this broker", bytes(view.partitions.reduce((sum, p) => sum + saved(p), 0)), "", `${bytes(b.local_bytes)} still on disk`),
    card("Archived from here", bytes(b.remote_bytes), "", `stored as ${bytes(b.stored_bytes)}${ratio}`),
    card("Lag", bytes(b.lag_bytes), "", headroom),
    ...s.disks.map(diskCard),
  );
  const notice = (tone, head, text) => el("p", `notice ${tone}`, el("b", "", head), text);
  $("warnings").replaceChildren(
    ...(s.waiting_for ? [notice("bad", "Every partition waits for ", s.waiting_for)] : []),
    ...s.warnings.map((w) => notice("warn", `${w.kind}: `, w.message)),
  );
}

function offsets(p) {
  const remote = p.remote_start_offset >= 0 && [p.remote_start_offset, p.remote_end_offset + 1];
  // Only the leader knows where the log ends.
  const localEnd = p.leader ? p.local_end_offset : Math.max(p.local_start_offset, p.remote_end_offset);
  const local = p.local_start_offset >= 0 && localEnd >= p.local_start_offset && [p.local_start_offset, localEnd + 1];
  const spans = [];
  if (remote) spans.push(["remote", ...remote]);
  if (local) spans.push(["local", ...local]);
  if (remote && local) spans.push(["both", Math.max(remote[0], local[0]), Math.min(remote[1], local[1])]);
  const ends = [...(remote || []), ...(local || [])];
  const label = (where, r) => el("span", "", r ? `${where} ${range(r[0], r[1] - 1)}` : `${where} empty`);
  const onBroker = local && !p.leader ? el("span", "", `broker from ${count(local[0])}`) : label("broker", local);
  return [bar(Math.min(...ends), Math.max(...ends), spans), el("small", "ends", label("archive", remote), onBroker)];
}

function stateOf(p) {
  const lines = p.warnings.map((w) => el("p", "bad", el("b", "", `${w.kind}: `), w.message));
  if (p.waiting_for) lines.push(el("p", "warn", `Waiting for ${p.waiting_for}`));
  if (p.not_tiered) lines.push(el("p", "faint", `Not tiered: ${p.not_tiered}`));
  if (lines.length > 0) return lines;
  if (!p.leader) return [el("p", "faint", p.deleted ? "Kept until it expires" : "Follows its leader")];
  return [el("p", "good", p.lag_bytes > 0 ? "Copying" : "Up to date")];
}

function partitionRow(p) {
  const name = el("button", "name", nameOf(p));
  name.dataset.key = `${p.topic_id}/${p.partition}`;
  name.onclick = () => openDetail(p);
  const role = p.deleted ? "deleted topic" : p.leader ? "leader" : "follower";
  const lag = p.leader ? [bytes(p.lag_bytes), p.lag_seconds > 0 && el("small", "", seconds(p.lag_seconds))] : ["–"];
  return el("tr", "",
    el("td", "", name, el("small", "", role)),
    el("td", "", ...offsets(p)),
    el("td", "number", bytes(p.local_bytes)),
    el("td", "number", bytes(p.remote_bytes), el("small", "", `${count(p.remote_segments)} segment${p.remote_segments === 1 ? "" : "s"}`)),
    el("td", "number", bytes(saved(p))),
    el("td", "number", ...lag),
    el("td", "", ...stateOf(p)));
}

const SHOW = { all: () => true, trouble, leader: (p) => p.leader };
// The daemon sends partitions by name, and the sort is stable.
const RANK = { trouble, name: () => 0, local: (p) => p.local_bytes, lag: (p) => p.lag_bytes };

function showPartitions() {
  const words = $("filter").value.toLowerCase().split(/\s+/);
  const matches = (p) => {
    const text = [nameOf(p), p.waiting_for, p.not_tiered, ...p.warnings.flatMap((w) => [w.kind, w.message])].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const rank = RANK[$("order").value];
  const chosen = view.partitions.filter(SHOW[$("show").value]).filter(matches).sort((a, b) => rank(b) - rank(a));
  if (view.first >= chosen.length) view.first = 0;
  const rows = chosen.slice(view.first, view.first + ROWS);
  const focused = document.activeElement.dataset.key;
  $("partitions").replaceChildren(...rows.map(partitionRow));
  [...$("partitions").querySelectorAll(".name")].find((b) => b.dataset.key === focused)?.focus({ preventScroll: true });
  $("count").textContent = rows.length ? `${range(view.first + 1, view.first + rows.length)} of ${count(chosen.length)}` : "";
  $("previous").disabled = view.first === 0;
  $("next").disabled = view.first + ROWS >= chosen.length;
  $("empty").hidden = rows.length > 0;
  $("empty").textContent = view.partitions.length
    ? "No partition matches."
    : "This daemon lists no tiered partition. A topic is tiered once it has local.retention.ms or local.retention.bytes.";
}

function openDetail(p) {
  const limit = (l, format) => (l.value < 0 ? "no limit" : format(l.value)) + (l.origin && ` (${l.origin})`);
  const millis = (ms) => seconds(ms / 1000);
  $("detail-name").textContent = nameOf(p);
  $("retention").replaceChildren(...facts([
    ["Local retention by time", limit(p.local_retention_ms, millis)], ["Local retention by size", limit(p.local_retention_bytes, bytes)],
    ["Total retention by time", limit(p.remote_retention_ms, millis)], ["Total retention by size", limit(p.remote_retention_bytes, bytes)],
    ["Topic ID", p.topic_id], ["Log directory", p.log_dir],
  ]));
  $("segments").replaceChildren();
  view.detail = { partition: p, next: "" };
  $("detail").showModal();
  moreSegments();
}

function segmentRow(s) {
  const finished = s.state === "copy_finished";
  const cut = finished && s.valid_end_offset < s.end_offset && el("small", "bad", `not served from ${count(s.valid_end_offset + 1)}`);
  return el("tr", "",
    el("td", "", range(s.start_offset, s.end_offset), cut),
    el("td", finished ? "good" : "warn", s.state.replace("_", " ")),
    el("td", "number", String(s.leader_epoch)),
    el("td", "number", bytes(s.size_bytes)),
    el("td", "number", bytes(s.stored_bytes)),
    el("td", "", s.max_timestamp > 0 ? new Date(s.max_timestamp).toLocaleString() : "–"),
    el("td", "", s.encrypted ? s.key_id || "unknown" : "not encrypted"));
}

async function moreSegments() {
  const detail = view.detail;
  const p = detail.partition;
  const query = new URLSearchParams({ topic_id: p.topic_id, limit: SEGMENTS, next: detail.next });
  $("more").hidden = true;
  $("segment-count").textContent = "Loading…";
  const page = await get(`v1/topics/${encodeURIComponent(p.topic)}/partitions/${p.partition}/segments?${query}`).catch((error) => ({ error }));
  if (detail !== view.detail) return;
  if (!page.error) {
    detail.next = page.next ?? "";
    $("segments").append(...page.segments.map(segmentRow));
  }
  $("segment-count").textContent = page.error?.message ?? `Segments shown: ${count($("segments").rows.length)}`;
  $("more").hidden = !page.error && !detail.next;
}

function askForToken() {
  $("refused").hidden = sessionStorage.getItem("token") === null;
  sessionStorage.removeItem("token");
  setState("locked", "faint");
  main.hidden = $("error").hidden = true;
  $("login").hidden = false;
  $("token").focus();
}

async function refresh() {
  try {
    const [status, { partitions }] = await Promise.all([get("v1/status"), get("v1/partitions")]);
    view.partitions = partitions;
    showStatus(status);
    showPartitions();
    main.hidden = false;
    $("login").hidden = $("error").hidden = true;
  } catch (error) {
    if (error.status === 401) return askForToken();
    setState("no answer", "bad");
    $("error").textContent = `The daemon does not answer (${error.message}). What is shown may be out of date.`;
    $("error").hidden = false;
  }
  clearTimeout(view.timer);
  view.timer = setTimeout(tick, REFRESH_MS);
}

// tick leaves the page alone while nobody sees it, or someone is copying from it.
function tick() {
  if (document.hidden || getSelection().toString() !== "") view.timer = setTimeout(tick, 500);
  else refresh();
}

function turnTo(first) {
  view.first = first;
  showPartitions();
}

for (const id of ["filter", "show", "order"]) $(id).oninput = () => turnTo(0);
$("previous").onclick = () => turnTo(view.first - ROWS);
$("next").onclick = () => turnTo(view.first + ROWS);
$("more").onclick = moreSegments;
$("close").onclick = () => $("detail").close();
$("login").onsubmit = (event) => {
  event.preventDefault();
  // A header cannot carry other characters, and no token has them.
  sessionStorage.setItem("token", $("token").value.trim().replace(/[^ -~]/g, "?"));
  $("token").value = "";
  refresh();
};
refresh();
