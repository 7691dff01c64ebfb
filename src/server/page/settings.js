// The settings and the API key, in the browser's storage. A setting is the text of its form field.

import { notify } from "./dom.js";

const VERSION = 1;
const SETTINGS = "apus.settings";
const KEY = "apus.key";
const NUMBERS = [
  "temperature", "top_p", "top_k", "min_p", "repetition_penalty", "seed", "max_tokens",
];

let keyInMemory = "";

// A browser may forbid storage, or have no room. The page then works from memory.
function attempt(action) {
  try {
    return action();
  } catch (error) {
    notify(`This browser does not keep the settings: ${error.message}`);
    return null;
  }
}

function parse(text) {
  try {
    const { version, values } = JSON.parse(text);
    const areTexts = Object.values(values).every((value) => typeof value === "string");
    return version === VERSION && areTexts ? values : null;
  } catch {
    return null;
  }
}

function load() {
  const text = localStorage.getItem(SETTINGS);
  const values = text === null ? {} : parse(text);
  if (!values) notify("The stored settings are damaged or from a newer Apus. Defaults are in use.");
  return values;
}

export const settings = { ...attempt(load) };

export function changeSettings(changes) {
  Object.assign(settings, changes);
  attempt(() => {
    const text = localStorage.getItem(SETTINGS);
    const stored = parse(text);
    if (text !== null && !stored) localStorage.setItem(`${SETTINGS}.unread.${Date.now()}`, text);
    // Another tab may have changed the others.
    const values = { ...stored, ...changes };
    localStorage.setItem(SETTINGS, JSON.stringify({ version: VERSION, values }));
  });
}

export function requestFields() {
  const given = NUMBERS.filter((name) => settings[name]);
  const fields = Object.fromEntries(given.map((name) => [name, Number(settings[name])]));
  if (settings.thinking) fields.enable_thinking = settings.thinking === "on";
  return fields;
}

export function loadKey() {
  return attempt(() => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY)) ?? keyInMemory;
}

// An empty key forgets the stored one.
export function saveKey(key, remember) {
  keyInMemory = key;
  attempt(() => {
    localStorage.removeItem(KEY);
    sessionStorage.removeItem(KEY);
    if (key) (remember ? localStorage : sessionStorage).setItem(KEY, key);
  });
}
