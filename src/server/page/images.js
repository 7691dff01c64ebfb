// Images, which the page holds as data URLs.

import { element, iconButton } from "./dom.js";
import { MIB, size } from "./format.js";

export const IMAGE_TYPES = ["image/png", "image/jpeg", "image/webp"];
const MAX_SIZE = 64 * MIB; // In base64 it still fits the server's limit on a body.

export async function readImage(file) {
  if (!IMAGE_TYPES.includes(file.type)) throw new Error("it is not a PNG, JPEG or WebP image");
  if (file.size > MAX_SIZE) throw new Error(`it is larger than ${size(MAX_SIZE)}`);
  (await createImageBitmap(file)).close(); // Throws if it is damaged.
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

export const thumbnail = (src) => element("img", { src, alt: "An attached image" });

// Each has a button that takes it out of `images`, and gives the focus to `field`.
export function drawTiles(container, images, field) {
  const tiles = images.map((url, index) => {
    const remove = iconButton("close", "Remove the image", () => {
      images.splice(index, 1);
      drawTiles(container, images, field);
      field.focus();
    });
    return element("div", {}, thumbnail(url), remove);
  });
  container.replaceChildren(...tiles);
}
