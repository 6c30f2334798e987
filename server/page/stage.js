// Draws the image and what was found in it. Shapes keep the server's coordinates.

import { byId, html, svg } from "./dom.js";
import { plural } from "./format.js";
import { contextFor, paint } from "./image.js";
import { degrees, rectangleOf, topCorner } from "./rectangle.js";

const VISIBLE_KEYPOINT = 0.5;
// Among more boxes than this, a small one goes without its tag, which would cover its neighbours.
const CROWD = 20;

const frame = byId("frame");
let painted = null; // The size of the image on the canvas.
let size = null; // The size that the frame stands for.
let drawn = []; // {detection, shape, tag} for each.
let highlighted = -1;

function setSize(next) {
  size = next;
  frame.hidden = !size;
  byId("file-size").textContent = size ? `${size.width} × ${size.height}` : "";
  if (!size) return;
  frame.style.setProperty("--aspect", size.width / size.height);
  byId("shapes").setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
}

/** `decoded` is null for an image that the browser cannot show. */
export function showImage(decoded) {
  byId("invitation").hidden = true;
  painted = decoded && { width: decoded.width, height: decoded.height };
  if (decoded) paint(byId("image"), decoded);
  clearDetections();
}

export function clearDetections() {
  setSize(painted);
  byId("image").hidden = !painted;
  byId("no-preview").hidden = true;
  draw([]);
}

export function showDetections(detections, width, height) {
  // Boxes over an image that the server read another way would mislead.
  const agrees = painted?.width === width && painted?.height === height;
  byId("image").hidden = !agrees;
  byId("no-preview").hidden = agrees;
  setSize({ width, height });
  draw(detections);
}

/** Brings one detection forward, or with -1 none. */
export function highlight(chosen) {
  if (chosen === highlighted) return;
  highlighted = chosen;
  drawMasks(chosen < 0 ? drawn : [drawn[chosen]]);
  drawn.forEach(({ shape, tag }, index) => {
    for (const node of [shape, tag]) node.classList.toggle("chosen", index === chosen);
  });
}

/** The index of the detection whose box a pointer event hit, or -1. */
export const detectionAt = (event) => drawn.findIndex(({ shape }) => shape.contains(event.target));

function area({ detection }) {
  const { width, height } = rectangleOf(detection);
  return width * height;
}

// Small things lie on top, so that each can be seen and pointed at.
const stacked = (items) => items.toSorted((a, b) => area(b) - area(a));

function draw(detections) {
  drawn = detections.map((detection) => ({
    detection,
    shape: shapeOf(detection),
    tag: html("span", { "--colour": detection.colour }, `${detection.label} ${detection.score.toFixed(2)}`),
  }));
  highlighted = -1;
  byId("shapes").replaceChildren(...stacked(drawn).map(({ shape }) => shape));
  byId("tags").replaceChildren(...drawn.map(({ tag }) => tag));
  frame.setAttribute("aria-label", `The image, with ${plural(detections.length, "detection")}`);
  drawMasks(drawn);
  fitToScreen();
}

function shapeOf(detection) {
  const { x, y, width, height, angle } = rectangleOf(detection);
  const turn = angle ? { transform: `rotate(${degrees(angle)} ${x + width / 2} ${y + height / 2})` } : {};
  // A line of no length with round ends is a dot that keeps its size at any scale.
  const d = detection.keypoints
    .filter(({ score }) => score >= VISIBLE_KEYPOINT)
    .map(({ x, y }) => `M${x} ${y}h0`)
    .join("");
  return svg(
    "g",
    { "--colour": detection.colour },
    svg("rect", { x, y, width, height, ...turn }),
    d && svg("path", { d, class: "rim" }),
    d && svg("path", { d, class: "landmarks" }),
  );
}

function drawMasks(items) {
  const masked = items.filter(({ detection }) => detection.mask);
  byId("masks").hidden = masked.length === 0;
  if (masked.length === 0) return;
  const context = contextFor(byId("masks"), size.width, size.height);
  for (const { detection } of stacked(masked)) {
    const { x, y, width, runs } = detection.mask;
    context.beginPath();
    let at = 0;
    runs.forEach((run, index) => {
      const end = at + run;
      while (index % 2 === 1 && at < end) {
        const length = Math.min(end - at, width - (at % width));
        context.rect(x + (at % width), y + Math.floor(at / width), length, 1);
        at += length;
      }
      at = end;
    });
    context.fillStyle = detection.colour;
    context.fill();
  }
}

// Sizes the dots and places the tags. Of two tags that collide, the higher score is shown.
function fitToScreen() {
  const room = frame.clientWidth;
  if (!size || !room) return;
  const scale = room / size.width;
  const measured = drawn.map(({ tag }) => [tag.offsetWidth, tag.offsetHeight]);
  const placed = [];
  drawn.forEach(({ detection, shape, tag }, index) => {
    const { box } = detection;
    const corner = topCorner(detection);
    const [width, height] = measured[index];
    const boxWidth = (box.x2 - box.x1) * scale;
    const left = Math.max(0, Math.min(corner.x * scale - 1, room - width));
    const top = Math.max(0, corner.y * scale - height);
    const crowded =
      (drawn.length > CROWD && boxWidth < width * 0.6) ||
      placed.some((other) => Math.abs(top - other.top) < height && left < other.right && other.left < left + width);
    if (!crowded) placed.push({ top, left, right: left + width });
    tag.classList.toggle("crowded", crowded);
    Object.assign(tag.style, { left: `${left}px`, top: `${top}px` });
    shape.style.setProperty("--dot", `${Math.max(1, Math.min(5, boxWidth / 16))}px`);
  });
}

new ResizeObserver(fitToScreen).observe(frame);
