// The box in which a message is written, and its images.

import { byId, fitToText, isSendKey, notify } from "./dom.js";
import { IMAGE_TYPES, drawTiles, readImage } from "./images.js";

const prompt = byId("prompt");
const images = []; // Data URLs.

const isBusy = () => byId("send").hidden;
const drawImages = () => drawTiles(byId("attachments"), images, prompt);

async function attach(files) {
  for (const file of [...files]) {
    try {
      if (byId("attach").hidden) throw new Error("this model does not read images");
      images.push(await readImage(file));
      drawImages();
    } catch (error) {
      notify(`${file.name} was not attached: ${error.message}`);
    }
  }
}

function initImages() {
  const picker = byId("files");
  picker.accept = IMAGE_TYPES.join();
  byId("attach").addEventListener("click", () => picker.click());
  picker.addEventListener("change", async () => {
    await attach(picker.files);
    picker.value = "";
  });
  // Office programs copy a picture of the text beside the text.
  prompt.addEventListener("paste", ({ clipboardData }) => {
    if (!clipboardData.types.includes("text/rtf")) attach(clipboardData.files);
  });
  for (const type of ["dragover", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      if (type === "drop") attach(event.dataTransfer.files);
    });
  }
}

export function initComposer({ send, stop, editLast }) {
  initImages();
  byId("stop").addEventListener("click", stop);
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    if (isBusy() || (!prompt.value.trim() && images.length === 0)) return;
    send(prompt.value, images.splice(0));
    prompt.value = "";
    fitToText(prompt);
    drawImages();
  });
  prompt.addEventListener("input", () => fitToText(prompt));
  prompt.addEventListener("keydown", (event) => {
    if (isSendKey(event)) {
      event.preventDefault();
      byId("composer").requestSubmit();
    } else if (event.key === "ArrowUp" && !prompt.value && !isBusy()) {
      event.preventDefault();
      editLast();
    }
  });
}

export function showBusy(busy) {
  const [shown, hidden] = (busy ? ["stop", "send"] : ["send", "stop"]).map(byId);
  const hadFocus = document.activeElement === hidden;
  shown.hidden = false;
  hidden.hidden = true;
  if (hadFocus) shown.focus();
}

export function offerImages(isOffered) {
  byId("attach").hidden = !isOffered;
}

// On a touch screen that would raise the keyboard over the reply.
export function focusComposer() {
  if (!matchMedia("(pointer: coarse)").matches) prompt.focus();
}
