// The box in which a message is written, and its images.

import { byId, element, fitToText, iconButton, isSendKey, notify } from "./dom.js";
import { MIB, size } from "./format.js";
import { thumbnail } from "./message_view.js";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/webp"];
const MAX_IMAGE_SIZE = 64 * MIB; // In base64 it still fits the server's limit on a body.

const prompt = byId("prompt");
const images = []; // Data URLs.

const isBusy = () => byId("send").hidden;

function drawImages() {
  const tiles = images.map((url, index) => {
    const remove = iconButton("close", "Remove the image", () => {
      images.splice(index, 1);
      drawImages();
      prompt.focus();
    });
    return element("div", {}, thumbnail(url), remove);
  });
  byId("attachments").replaceChildren(...tiles);
}

async function readImage(file) {
  if (byId("attach").hidden) throw new Error("this model does not read images");
  if (!IMAGE_TYPES.includes(file.type)) throw new Error("it is not a PNG, JPEG or WebP image");
  if (file.size > MAX_IMAGE_SIZE) throw new Error(`it is larger than ${size(MAX_IMAGE_SIZE)}`);
  (await createImageBitmap(file)).close(); // Throws if it is damaged.
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function attach(files) {
  for (const file of [...files]) {
    try {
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
