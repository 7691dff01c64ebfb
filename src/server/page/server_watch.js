// Follows the server: whether it is there, its health report and its models.

import { fetchHealth, fetchModels } from "./api.js";
import { askForKey } from "./dialogs.js";
import { byId, element, notify } from "./dom.js";
import { changeSettings, settings } from "./settings.js";

const POLL_MS = 1000;

// The latest report, with the `time` it came and the experts' `readRate`. Null while it is away.
export let health = null;

export const chosenModel = () => byId("model").value;

export async function listModels() {
  try {
    const models = await fetchModels();
    const picker = byId("model");
    picker.replaceChildren(...models.map((id) => element("option", { value: id }, nameOf(id))));
    picker.value = [settings.model, health?.model].find((id) => models.includes(id)) ?? models[0];
    picker.disabled = models.length < 2;
    if (models.length === 0) notify("The server has no models. Fetch one with: apus pull ID");
  } catch (error) {
    if (error.needsKey) {
      askForKey();
    } else {
      notify(`The models cannot be listed: ${error.message}`);
    }
  }
}

// A folder goes by its last name, and a model of the hub by its whole id.
function nameOf(id) {
  return /^[/.]/.test(id) ? id.split("/").findLast(Boolean) : id;
}

function withReadRate(report) {
  const time = performance.now();
  const bytes = report.experts?.bytes_read - health?.experts?.bytes_read;
  return { ...report, time, readRate: bytes > 0 ? (1000 * bytes) / (time - health.time) : 0 };
}

function showConnection() {
  const state = { ok: "Online", error: "Failed" }[health?.status] ?? "Offline";
  const badge = byId("connection");
  if (badge.textContent === state) return;
  badge.textContent = state;
  badge.className = state.toLowerCase();
  if (health?.error) notify(health.error.message);
}

async function poll() {
  const report = await fetchHealth();
  const isBack = report && !health;
  health = report && withReadRate(report);
  showConnection();
  if (isBack) await listModels();
}

export async function watchServer(onReport) {
  byId("model").addEventListener("change", () => changeSettings({ model: chosenModel() }));
  for (;;) {
    if (!document.hidden) {
      await poll();
      onReport();
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
