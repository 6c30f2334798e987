// The three ways in for an image: picked, dropped or pasted.

import { byId } from "./dom.js";

export function onFile(listener) {
  const take = (files) => files.length > 0 && listener(files[0]);
  const input = byId("file");
  for (const id of ["pick", "invitation"]) byId(id).addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    take(input.files);
    // So that picking the same file again counts as a change.
    input.value = "";
  });

  document.addEventListener("paste", (event) => take(event.clipboardData.files));

  const showDragging = (on) => document.body.classList.toggle("dragging", on);
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    showDragging(true);
  });
  document.addEventListener("dragleave", (event) => event.relatedTarget || showDragging(false));
  document.addEventListener("drop", (event) => {
    showDragging(false);
    if (event.dataTransfer.files.length === 0) return;
    event.preventDefault();
    take(event.dataTransfer.files);
  });
}
