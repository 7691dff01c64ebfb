// The dialogs of the settings and of the API key.

import { fetchModels } from "./api.js";
import { byId } from "./dom.js";
import { changeSettings, saveKey, settings } from "./settings.js";

function applyTheme() {
  document.documentElement.dataset.theme = settings.theme ?? "";
}

function openSettings() {
  for (const field of byId("settings").querySelectorAll("[name]")) {
    field.value = settings[field.name] ?? "";
    if (field.type === "number") field.placeholder = "Default";
  }
  byId("settings").showModal();
}

function saveSettings(event) {
  changeSettings(Object.fromEntries(new FormData(event.target)));
  applyTheme();
}

export function askForKey() {
  if (byId("key").open) return;
  byId("key").querySelector("form").reset();
  byId("key-error").textContent = "";
  byId("key").showModal();
}

// True if the server takes it. Only then is it kept.
async function tryKey(form) {
  const { key, remember } = form.elements;
  try {
    await fetchModels(key.value);
  } catch (error) {
    if (key.value) {
      byId("key-error").textContent = error.message;
      key.select();
      return false;
    }
  }
  saveKey(key.value, remember.checked);
  byId("key").close();
  return key.value !== "";
}

export function initDialogs(onKey) {
  applyTheme();
  byId("open-settings").addEventListener("click", openSettings);
  byId("settings").addEventListener("submit", saveSettings);
  byId("change-key").addEventListener("click", askForKey);
  byId("key").addEventListener("submit", async (event) => {
    event.preventDefault();
    if (await tryKey(event.target)) onKey();
  });
  for (const button of document.querySelectorAll("dialog .cancel")) {
    button.addEventListener("click", () => button.closest("dialog").close());
  }
}
