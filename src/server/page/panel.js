// The live panel: the plan against real memory, and how the server and the latest reply are doing.

import { byId, element, shape } from "./dom.js";
import { MIB, count, duration, percent, rate, size } from "./format.js";

const PARTS = {
  weights: "Weights",
  state: "Full context",
  expert_cache: "Expert cache",
  drafter: "Draft model",
  towers: "Towers",
  scratch: "Scratch",
  other: "The rest",
};
const CHART = { width: 100, height: 30 };
const NONE = "–";

function card(id, title, aside, ...children) {
  const heading = element("h2", {}, title, element("span", {}, aside));
  return element("section", { id, class: "card" }, heading, children.flat());
}

// Each row is [name, value, the class of its colour].
function facts(rows) {
  const lines = rows.filter(Boolean).map(([name, value, colour]) => {
    const key = colour && element("i", { class: colour });
    return element("div", {}, element("dt", {}, key, name), element("dd", {}, value));
  });
  return element("dl", {}, lines);
}

// Each part is [the class of its colour, its amount].
function bar(parts, whole) {
  const pieces = parts.map(([colour, amount]) => {
    const piece = element("i", { class: colour });
    piece.style.width = `${(100 * amount) / whole}%`;
    return piece;
  });
  return element("div", { class: "bar", "aria-hidden": true }, pieces);
}

function plannedParts(plan) {
  const named = Object.keys(PARTS).reduce((sum, name) => sum + (plan[name] ?? 0), 0);
  const sizes = { ...plan, other: plan.peak - named };
  return Object.keys(PARTS).map((name) => [name, sizes[name]]).filter(([, bytes]) => bytes > 0);
}

// The two bars share a scale. Caches and further requests may fill the limit, past the plan.
function memoryCard(id, title, { plan, used, cached = 0, limit }, ...rows) {
  const parts = plan ? plannedParts(plan) : [];
  const scale = Math.max(plan?.peak ?? limit, used);
  const planned = plan && [facts([["Planned peak", size(plan.peak)]]), bar(parts, scale)];
  return card(
    id,
    title,
    `limit ${size(limit)}`,
    element(
      "div",
      { class: "bars" },
      planned,
      facts([["In use now", size(used)]]),
      bar([["used", Math.max(0, used - cached)], ["cached", cached]], scale),
    ),
    facts([...parts.map(([name, bytes]) => [PARTS[name], size(bytes), name]), ...rows]),
  );
}

function ramCard({ memory, plan, loaded, model }) {
  const sizes = {
    plan: loaded.includes(model) ? plan.ram : undefined,
    used: memory.active_mb * MIB,
    cached: memory.cache_mb * MIB,
    limit: memory.limit_mb * MIB,
  };
  return memoryCard(
    "ram",
    "Memory",
    sizes,
    ["Prompt cache", size(sizes.cached), "cached"],
    ["Resident, by Linux", size(memory.resident_mb * MIB)],
    memory.swap_used_mb > 0 && ["The machine's swap", size(memory.swap_used_mb * MIB)],
  );
}

function gpuCard({ memory, plan, loaded, model }) {
  if (!plan?.gpu || !loaded.includes(model)) return null;
  const sizes = { plan: plan.gpu, used: memory.gpu_active_mb * MIB, limit: plan.gpu.limit };
  return memoryCard("gpu", "GPU", sizes, ["Card", memory.gpu_architecture]);
}

function chart(speeds) {
  if (speeds.length < 2) return null;
  const { width, height } = CHART;
  const top = 1.1 * Math.max(...speeds);
  const points = speeds
    .map((speed, index) => `${(width * index) / (speeds.length - 1)},${height * (1 - speed / top)}`)
    .join(" ");
  return shape(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" },
    shape("polygon", { points: `0,${height} ${points} ${width},${height}` }),
    shape("polyline", { points }),
  );
}

function speedCard({ stats, plan }, timings, speeds) {
  const speed = timings?.decode_per_second ?? speeds.at(-1);
  const unit = element("small", {}, " tokens/s");
  const figure = element("p", { class: "figure" }, speed ? rate(speed) : NONE, unit);
  const tokens = timings && timings.cache_n + timings.prompt_n + timings.predicted_n;
  const load = `${stats.requests_active} running, ${stats.requests_queued} queued`;
  const rows = facts([
    ["Prefill", timings?.prompt_per_second ? `${rate(timings.prompt_per_second)} tokens/s` : NONE],
    ["First token", timings ? duration(timings.queue_ms + timings.prompt_ms) : NONE],
    plan && ["Context", `${count(tokens ?? 0)} of ${count(plan.context)}`],
  ]);
  return card("speed", "Speed", load, figure, chart(speeds), rows);
}

function shareCard(id, title, part, whole, rows) {
  const share = whole > 0 ? percent(part, whole) : NONE;
  return card(id, title, share, bar([["used", part]], whole || 1), facts(rows));
}

const outOf = (part, whole) => `${count(part)} of ${count(whole)}`;

function cacheCard({ stats }, timings) {
  const { cached_tokens: cached, prompt_tokens: all } = stats;
  return shareCard("cache", "Cache hits", cached, all, [
    ["Tokens, all prompts", outOf(cached, all)],
    timings && ["This prompt", outOf(timings.cache_n, timings.cache_n + timings.prompt_n)],
  ]);
}

function draftCard({ stats }, timings) {
  const { draft_n: drafted, draft_n_accepted: accepted } = stats;
  if (!drafted) return null;
  return shareCard("drafts", "Draft acceptance", accepted, drafted, [
    ["Tokens, all replies", outOf(accepted, drafted)],
    timings && ["This reply", outOf(timings.draft_n_accepted, timings.draft_n)],
  ]);
}

function expertCard({ experts, readRate }) {
  if (!experts) return null;
  return shareCard("experts", "Experts in memory", experts.hits, experts.hits + experts.misses, [
    ["Reads from disk", count(experts.misses)],
    ["Read in all", size(experts.bytes_read)],
    ["Reading now", `${size(readRate)}/s`],
  ]);
}

// `timings` and `speeds` are of the last reply that is shown.
export function drawPanel(health, timings, speeds) {
  byId("gauges").classList.toggle("stale", !health);
  if (!health) return;
  const cards = [
    speedCard(health, timings, speeds),
    gpuCard(health),
    ramCard(health),
    cacheCard(health, timings),
    draftCard(health, timings),
    expertCard(health),
  ].filter(Boolean);
  // A card that has not changed stays, so that its figures can be selected.
  const drawn = [...byId("gauges").children];
  if (drawn.length !== cards.length) {
    byId("gauges").replaceChildren(...cards);
    return;
  }
  drawn.forEach((old, index) => {
    if (!old.isEqualNode(cards[index])) old.replaceWith(cards[index]);
  });
}
