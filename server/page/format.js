// Words and colours that several parts of the page share.

import { html } from "./dom.js";

// Bright enough to carry dark text, and to stand out on a photo.
const COLOURS = [
  "#3ddc97", "#ffc53d", "#5cb8ff", "#ff8a7a", "#c9a2ff",
  "#4fe0e6", "#ff9ad5", "#b5e655", "#ffa552", "#9fb0ff", "#e8d9a8",
];

// Masks of one class would merge into one area, so each has its own. The golden angle keeps any
// number of hues apart.
export const withColour = (detection, index) => ({
  ...detection,
  colour: detection.mask ? `hsl(${(150 + index * 137.5) % 360} 85% 66%)` : COLOURS[detection.classId % COLOURS.length],
});

export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const joined = (...parts) => parts.filter(Boolean).join(" · ");

/** "MODEL_STATE_READY" is "ready". */
export const stateOf = ({ state }) => state.split("_").at(-1).toLowerCase();

export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const inputSize = (model) =>
  model.inputWidth ? `${model.inputWidth} × ${model.inputHeight}` : "";

export function fallbackNote(tag, { kind, device, subject, reason }) {
  const step = capitalised(kind.replaceAll("_", " ")).replace("cpu", "CPU");
  return html(tag, { class: "note" }, html("strong", {}, joined(step, device, subject)), reason);
}
