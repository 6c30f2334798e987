// The view of models and devices.

import { byId, html } from "./dom.js";
import { capitalised, fallbackNote, inputSize, joined, plural, stateOf } from "./format.js";

let shown = "";

// `facts` are [name, value] pairs. Those without a value are left out.
function card(item, facts, ...more) {
  const state = stateOf(item);
  const rows = facts
    .filter(([, value]) => value)
    .flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);
  return html(
    "li",
    { class: "card" },
    html(
      "div",
      { class: "spread" },
      html("h3", {}, item.name, item.isDefault && html("span", { class: "hint" }, " · default")),
      html("span", { class: `state ${state}` }, capitalised(state)),
    ),
    rows.length > 0 && html("dl", {}, ...rows),
    ...more,
  );
}

const folded = (noun, names) =>
  names.length > 0 &&
  html("details", {}, html("summary", {}, plural(names.length, noun)), html("p", {}, names.join(", ")));

function modelFacts(model) {
  const replicas = model.replicas.map(({ device, precision, maxBatch }) =>
    html("div", {}, joined(device, precision, maxBatch > 1 && `batches of up to ${maxBatch}`)),
  );
  return [
    ["Family", joined(model.family, model.variant)],
    ["Input", joined(inputSize(model) || "sized by the shorter side", !model.dynamicSize && "fixed")],
    ["Gives", joined(model.hasOrientedBoxes ? "oriented boxes" : "boxes", model.keypointCount > 0 && plural(model.keypointCount, "landmark"), model.hasMasks && "masks")],
    ["Defaults", joined(`score ${model.minScore}`, model.nmsIou !== undefined && `IoU ${model.nmsIou}`, `at most ${model.maxDetections}`)],
    ["SHA-256", model.modelDigest.slice(0, 12)],
    ["Runs on", html("div", {}, ...replicas)],
  ];
}

const modelCard = (model) =>
  card(
    model,
    stateOf(model) === "ready" ? modelFacts(model) : [],
    folded("label", model.labels.filter(Boolean)),
    model.error && html("p", { class: "alert" }, model.error),
    ...model.fallbacks.map((fallback) => fallbackNote("p", fallback)),
  );

const deviceCard = (device) =>
  card(
    device,
    [
      ["Hardware", device.description],
      ["Capability", device.computeCapability],
      ["Memory", device.memoryBytes > 0 && `${(device.memoryBytes / 2 ** 30).toFixed(1)} GiB`],
      ["Precisions", joined(...device.precisions)],
    ],
    folded("native operator", device.operators.filter(({ onDevice }) => onDevice).map(({ name }) => name)),
    device.reason && html("p", { class: "note" }, device.reason),
    ...device.operators
      .filter(({ onDevice }) => !onDevice)
      .map(({ name, reason }) => fallbackNote("p", { kind: "operator_on_cpu", subject: name, reason })),
  );

export function showInventory(models, devices) {
  const latest = JSON.stringify([models, devices]);
  // Rebuilding would close what the reader has unfolded.
  if (latest === shown) return;
  shown = latest;
  const none = html("li", { class: "hint" }, "The model folder is empty. Add one with boxserve-models pull.");
  byId("models").replaceChildren(...(models.length > 0 ? models.map(modelCard) : [none]));
  byId("devices").replaceChildren(...devices.map(deviceCard));
}
