// Ties the page together: which view shows, and when the server is called.

import * as api from "./api.js";
import { showCall } from "./call.js";
import { byId, say } from "./dom.js";
import { onFile } from "./intake.js";
import { showInventory } from "./inventory.js";
import { currentOptions, offerModels, onOptionsChange } from "./options.js";
import { decode } from "./image.js";
import { clearResults, showResults } from "./results.js";
import { showImage } from "./stage.js";

const REFRESH_MS = 5000;
// How long a slider must rest before the server is asked.
const SETTLE_MS = 150;

let access = "unknown"; // Or "open", or "locked" while a token is wanted.
let grpcPort = null;
let image = null; // {name, blob}
let newestFile = null;
let response = null;
let running = new AbortController();

function showView() {
  const view = location.hash === "#models" ? "models" : "detect";
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash === `#${view}`);
    byId(`${link.hash.slice(1)}-view`).hidden = access !== "open" || link.hash !== `#${view}`;
  }
  byId("sign-in").hidden = access !== "locked";
  byId("forget").hidden = access !== "open" || !api.hasToken();
}

function lock(reason) {
  say("token-error", api.hasToken() ? reason : "");
  api.setToken("");
  access = "locked";
  showView();
  byId("token").focus();
}

/** Shows the current call as code and makes it, in place of any that is under way. */
async function detect(delay = 0) {
  running.abort();
  const { signal } = (running = new AbortController());
  const options = currentOptions();
  const fileName = image?.name ?? "photo.jpg";
  const base = new URL(".", location.origin + location.pathname);
  showCall(options && { options, fileName, base, grpcPort, needsToken: api.hasToken() });
  const possible = Boolean(image && options && access === "open");
  byId("viewer").setAttribute("aria-busy", possible);
  if (!possible) return;

  await new Promise((resolve) => setTimeout(resolve, delay));
  const outcome = await api.detect(image.blob, options, signal).catch((error) => error);
  if (signal.aborted) return;
  response = outcome instanceof Error ? null : outcome;
  say("error", response ? "" : outcome.message);
  if (response) showResults(response);
  else clearResults();
  if (outcome.needsToken) lock(outcome.message);
  byId("viewer").setAttribute("aria-busy", false);
}

async function refresh() {
  try {
    const [models, devices, port] = await Promise.all([api.listModels(), api.listDevices(), api.grpcPort()]);
    const interrupted = access !== "open" || !byId("server-error").hidden;
    const before = JSON.stringify(currentOptions());
    access = "open";
    grpcPort = port;
    say("server-error", "");
    offerModels(models);
    showInventory(models, devices);
    showView();
    if (interrupted || before !== JSON.stringify(currentOptions())) detect();
  } catch (error) {
    say("server-error", error.needsToken ? "" : error.message);
    if (error.needsToken) lock(error.message);
  }
}

onFile(async (file) => {
  newestFile = file;
  running.abort();
  location.hash = "#detect";
  byId("viewer").setAttribute("aria-busy", true);
  // Read once, so that every call sends what is shown even if the file changes on disk.
  const buffer = await file.arrayBuffer().catch(() => null);
  const decoded = buffer && (await decode(new Uint8Array(buffer)));
  if (file === newestFile) {
    image = buffer && { name: file.name, blob: new Blob([buffer]) };
    response = null;
    byId("file-name").textContent = file.name;
    say("error", buffer ? "" : `${file.name} cannot be read. If it is a folder, choose an image in it.`);
    showImage(decoded);
    clearResults();
    detect();
  }
  decoded?.bitmap.close();
});

onOptionsChange((id) => {
  // What a higher threshold leaves is already known, so the boxes follow the slider at once.
  if (id === "min-score" && response) {
    const { min_score: usual, label_min_scores: own = {} } = currentOptions();
    showResults(response, ({ label, score }) => score > (Object.hasOwn(own, label) ? own[label] : usual));
  }
  detect(byId(id).type === "range" ? SETTLE_MS : 0);
});

byId("sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  api.setToken(byId("token").value);
  byId("token").value = "";
  await refresh();
  if (access === "open") byId("pick").focus();
});

byId("forget").addEventListener("click", () => {
  api.setToken("");
  location.reload();
});

addEventListener("hashchange", showView);

showView();
for (;;) {
  if (access === "unknown" || (access === "open" && !document.hidden)) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
