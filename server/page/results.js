// Shows a DetectResponse: on the image, as a list, and how it was run.

import { byId, html } from "./dom.js";
import { fallbackNote, joined, plural, withColour } from "./format.js";
import { chosenLabel, toggleLabel } from "./options.js";
import { degrees, rectangleOf } from "./rectangle.js";
import * as stage from "./stage.js";

const STAGES = [
  ["decodeMs", "Decode", "#e3a63b"],
  ["queueMs", "Queue", "#9aa2b1"],
  ["preprocessMs", "Preprocess", "#3bb8a4"],
  ["inferenceMs", "Inference", "var(--accent)"],
  ["postprocessMs", "Postprocess", "#c07be0"],
];

const list = byId("detections");
let chosen = -1;
let shown = null;

const milliseconds = (value) => `${value.toFixed(1)} ms`;

export function clearResults() {
  byId("found").hidden = byId("execution").hidden = true;
  stage.clearDetections();
}

/** Shows the detections that `keeps` accepts. */
export function showResults(response, keeps = () => true) {
  shown = { ...response, detections: response.detections.filter(keeps) };
  const detections = shown.detections.map(withColour);
  showCounts(detections);
  byId("found").hidden = byId("execution").hidden = false;
  byId("count").textContent = detections.length ? plural(detections.length, "detection") : "Nothing found";
  list.hidden = detections.length === 0;
  list.replaceChildren(...detections.map(rowOf));
  stage.showDetections(detections, response.imageWidth, response.imageHeight);
  choose(-1);
  showExecution(response.execution);
}

function showCounts(detections) {
  const counts = new Map();
  for (const { label } of detections) counts.set(label, (counts.get(label) ?? 0) + 1);
  const hadFocus = byId("classes").contains(document.activeElement);
  byId("classes").replaceChildren(
    ...[...counts]
      .toSorted((a, b) => b[1] - a[1])
      .map(([label, count]) => {
        const button = html("button", { "aria-pressed": label === chosenLabel() }, `${count} ${label}`);
        button.addEventListener("click", () => toggleLabel(label));
        return button;
      }),
  );
  if (hadFocus) byId("classes").firstChild?.focus();
}

byId("download").addEventListener("click", () => {
  const href = URL.createObjectURL(new Blob([JSON.stringify(shown)], { type: "application/json" }));
  html("a", { href, download: `${byId("file-name").textContent.replace(/\.\w+$/, "")}.json` }).click();
  URL.revokeObjectURL(href);
});

function rowOf(detection, index) {
  const { width, height, angle } = rectangleOf(detection);
  const turn = detection.orientedBox ? `, ${Math.round(degrees(angle))}°` : "";
  return html(
    "li",
    { id: `detection-${index}`, role: "option", "--colour": detection.colour },
    html("span", { class: "label" }, detection.label),
    html("span", { class: "hint" }, `${Math.round(width)} × ${Math.round(height)}${turn}`),
    html("span", { class: "score" }, detection.score.toFixed(2)),
  );
}

function showExecution({ times, device, precision, batchSize, tileCount, fallbacks }) {
  byId("total").textContent = milliseconds(times.totalMs);
  byId("timeline").replaceChildren(
    ...STAGES.map(([key, , colour]) => {
      const part = html("span", { "--colour": colour });
      part.style.flexGrow = (100 * times[key]) / times.totalMs;
      return part;
    }),
  );
  byId("stages").replaceChildren(
    ...STAGES.flatMap(([key, name, colour]) => [
      html("dt", { "--colour": colour }, name),
      html("dd", {}, milliseconds(times[key])),
    ]),
  );
  byId("ran-on").textContent = joined(
    device,
    precision,
    tileCount > 0 && plural(tileCount, "tile"),
    batchSize > 1 && `batch of ${batchSize}`,
    fallbacks.length === 0 && "no fallbacks",
  );
  byId("fallbacks").replaceChildren(...fallbacks.map((each) => fallbackNote("li", each)));
}

function choose(index) {
  chosen = index;
  [...list.children].forEach((row, at) => row.setAttribute("aria-selected", at === index));
  if (index < 0) list.removeAttribute("aria-activedescendant");
  else list.setAttribute("aria-activedescendant", list.children[index].id);
  stage.highlight(index);
}

list.addEventListener("keydown", (event) => {
  const last = list.children.length - 1;
  const next = {
    ArrowDown: Math.min(chosen + 1, last),
    ArrowUp: Math.max(chosen - 1, 0),
    Home: 0,
    End: last,
    Escape: -1,
  }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  choose(next);
  list.children[next]?.scrollIntoView({ block: "nearest" });
});
list.addEventListener("blur", () => choose(-1));

for (const [area, indexOf] of [
  [list, (event) => [...list.children].indexOf(event.target.closest("li"))],
  [byId("shapes"), stage.detectionAt],
]) {
  area.addEventListener("pointerover", (event) => choose(indexOf(event)));
  // A finger leaves as soon as it has tapped.
  area.addEventListener("pointerleave", (event) => event.pointerType === "touch" || choose(-1));
}
