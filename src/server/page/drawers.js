// The sidebar and the panel: columns on a wide screen, and on a narrow one drawers over the chat.

import { byId } from "./dom.js";
import { changeSettings, settings } from "./settings.js";

const NAMES = ["sidebar", "panel"];
const narrow = matchMedia("(max-width: 1099px)"); // As in layout.css.

const isOpen = (name) => byId(name).classList.contains("open");

function setOpen(name, open) {
  byId(name).classList.toggle("open", open);
  byId(`toggle-${name}`).setAttribute("aria-expanded", open);
  const isCovered = narrow.matches && NAMES.some(isOpen);
  byId("scrim").hidden = !isCovered;
  document.querySelector("main").inert = isCovered;
}

function toggle(name) {
  setOpen(name, !isOpen(name));
  if (narrow.matches) {
    byId(name).querySelector(".close").focus();
  } else {
    changeSettings({ [name]: isOpen(name) ? "" : "closed" });
  }
}

// True if one was covering the chat.
export function closeDrawer() {
  const name = narrow.matches && NAMES.find(isOpen);
  if (!name) return false;
  setOpen(name, false);
  byId(`toggle-${name}`).focus();
  return true;
}

function fitScreen() {
  NAMES.forEach((name) => setOpen(name, !narrow.matches && settings[name] !== "closed"));
}

export function initDrawers() {
  for (const name of NAMES) {
    byId(`toggle-${name}`).addEventListener("click", () => toggle(name));
    byId(name).querySelector(".close").addEventListener("click", closeDrawer);
  }
  byId("scrim").addEventListener("click", closeDrawer);
  narrow.addEventListener("change", fitScreen);
  fitScreen();
}
