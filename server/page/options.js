// The model and its options. Only what the chosen model honours is offered, and sent.

import { byId } from "./dom.js";
import { inputSize, joined, plural, stateOf } from "./format.js";

const select = byId("model");
let listing = "";
let ready = [];
let model = null;
// Kept apart from the sliders, whose steps a model's default may fall between.
const thresholds = { "min-score": 0, "nms-iou": 0 };
const texts = { labels: "", "input-size": "", "class-ids": "", "label-min-scores": "" };

function setThreshold(id, value) {
  const slider = byId(id);
  thresholds[id] = slider.value = value;
  slider.style.setProperty("--filled", `${(100 * (slider.value - slider.min)) / (1 - slider.min)}%`);
  byId(`${id}-value`).textContent = Number(value.toFixed(2)) === value ? value.toFixed(2) : value;
}

function adopt(next) {
  const previous = model;
  model = next ?? null;
  for (const input of byId("options").querySelectorAll("input")) input.disabled = !model;
  byId("nms-iou-field").hidden = model?.nmsIou === undefined;
  byId("with-masks-field").hidden = !model?.hasMasks;
  byId("agnostic-nms-field").hidden = model?.nmsIou === undefined;
  byId("input-size-field").hidden = !model?.inputSizeStep;
  if (!model) {
    byId("model-summary").textContent = "No model is ready. The Models view says why.";
    return;
  }
  select.value = model.name;
  byId("model-summary").textContent = joined(
    model.family,
    inputSize(model),
    model.labels.length > 0 && plural(model.labels.length, "label"),
    model.keypointCount > 0 && plural(model.keypointCount, "landmark"),
  );
  if (previous?.name === model.name && previous.generation === model.generation) return;
  // The first whole step that the model honours. 0.07 * 100 is a little over 7, hence the rounding.
  byId("min-score").min = Math.ceil((model.lowestMinScore * 100).toFixed(4)) / 100;
  setThreshold("min-score", model.minScore);
  setThreshold("nms-iou", model.nmsIou ?? 0);
  byId("known-labels").replaceChildren(...model.labels.filter(Boolean).map((label) => new Option(label)));
  Object.assign(byId("input-size"), {
    value: "",
    step: Math.max(model.inputSizeStep, 32),
    placeholder: Math.max(model.inputWidth, model.inputHeight) || "The model's own",
  });
  byId("labels").value = byId("class-ids").value = "";
  // The page always sends min_score, which would otherwise turn the model's own off.
  byId("label-min-scores").value = Object.entries(model.labelMinScores).map((entry) => entry.join(":")).toSorted().join(", ");
  adoptTexts();
}

// What is typed counts once it is finished, and not at each key.
function adoptTexts() {
  for (const id of Object.keys(texts)) texts[id] = byId(id).value.trim();
}

const items = (text) => text.split(",").map((item) => item.trim()).filter(Boolean);

// What cannot be read is sent as it is, for the server to say why.
const numberOrText = (text) => (/^\d*\.?\d+$/.test(text) ? Number(text) : text);

function scoresByLabel(text) {
  const entries = items(text).map((item) => /^(.*?)\s*:\s*([\d.]+)$/.exec(item));
  return entries.includes(null) ? text : Object.fromEntries(entries.map(([, label, score]) => [label, numberOrText(score)]));
}

export const chosenLabel = () => texts.labels;

/** Shows only this label, or all again if that is what is shown. */
export function toggleLabel(label) {
  byId("labels").value = texts.labels === label ? "" : label;
  byId("labels").dispatchEvent(new Event("change", { bubbles: true }));
}

export function offerModels(models) {
  const latest = JSON.stringify(models.map(({ name, state, generation }) => [name, state, generation]));
  // Rebuilding the list would close it under the user's hand.
  if (latest === listing) return;
  listing = latest;
  ready = models.filter((each) => stateOf(each) === "ready");
  select.replaceChildren(
    ...models.map((each) => {
      const usable = ready.includes(each);
      const option = new Option(usable ? each.name : `${each.name} (${stateOf(each)})`, each.name);
      option.disabled = !usable;
      return option;
    }),
  );
  adopt(ready.find(({ name }) => name === model?.name) ?? ready.find((each) => each.isDefault) ?? ready[0]);
}

/** The request's fields, by their names in DetectRequest; or null while no model is ready. */
export function currentOptions() {
  if (!model) return null;
  const options = { model: model.name, min_score: thresholds["min-score"] };
  if (model.nmsIou !== undefined && model.nmsIou !== thresholds["nms-iou"]) {
    options.nms_iou = thresholds["nms-iou"];
  }
  if (model.nmsIou !== undefined && byId("agnostic-nms").checked) options.agnostic_nms = true;
  if (texts.labels) options.labels = model.labels.includes(texts.labels) ? [texts.labels] : items(texts.labels);
  if (texts["class-ids"]) options.class_ids = items(texts["class-ids"]).map(numberOrText);
  if (texts["label-min-scores"]) options.label_min_scores = scoresByLabel(texts["label-min-scores"]);
  if (Number(texts["input-size"])) options.input_size = Number(texts["input-size"]);
  if (model.hasMasks && byId("with-masks").checked) options.with_masks = true;
  if (byId("tiling").checked) options.tiling = true;
  return options;
}

/** Calls `listener` with the id of each control that the user changes. */
export function onOptionsChange(listener) {
  byId("options").addEventListener("input", ({ target }) => {
    if (target.id in texts) return;
    if (target === select) adopt(ready.find(({ name }) => name === select.value));
    else if (target.type === "range") setThreshold(target.id, target.valueAsNumber);
    listener(target.id);
  });
  byId("options").addEventListener("change", ({ target }) => {
    if (!(target.id in texts)) return;
    adoptTexts();
    listener(target.id);
  });
}
