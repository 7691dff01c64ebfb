// Numbers as people read them.

export const MIB = 1024 * 1024;

export const count = (value) => Math.round(value).toLocaleString("en");

export const rate = (value) => (value < 100 ? value.toFixed(1) : count(value));

export const percent = (part, whole) => `${Math.round((100 * part) / whole)}%`;

export function duration(milliseconds) {
  return milliseconds < 1000 ? `${count(milliseconds)} ms` : `${rate(milliseconds / 1000)} s`;
}

export function size(bytes) {
  const mib = bytes / MIB;
  if (mib >= 1024) return `${(mib / 1024).toFixed(1)} GiB`;
  return `${mib > 0 && mib < 10 ? mib.toFixed(1) : count(mib)} MiB`;
}
