// Decodes an image for display, turned upright as the server turns it.
//
// Browsers agree on the orientation of JPEG and AVIF, but differ on the EXIF data of PNG and WebP.
// There it is hidden from the browser, and applied here.

// Phones refuse larger canvases.
const LONGEST_SIDE = 4096;
const ORIENTATION_TAG = 0x0112;
// For EXIF orientations 1 to 8, the a, b, c and d of a canvas transform about the centre.
const TURNS = [
  [1, 0, 0, 1], [-1, 0, 0, 1], [-1, 0, 0, -1], [1, 0, 0, -1],
  [0, 1, 1, 0], [0, 1, -1, 0], [0, -1, -1, 0], [0, -1, 1, 0],
];

const textAt = (bytes, at) => String.fromCharCode(...bytes.subarray(at, at + 4));

/** The orientation in the EXIF data at `start`, and the offset of its value. */
function findOrientation(bytes, start) {
  if (textAt(bytes, start) === "Exif") start += 6;
  const view = new DataView(bytes.buffer);
  const little = textAt(bytes, start).startsWith("II");
  const directory = start + view.getUint32(start + 4, little);
  for (let index = 0; index < view.getUint16(directory, little); index++) {
    const entry = directory + 2 + 12 * index;
    if (view.getUint16(entry, little) !== ORIENTATION_TAG) continue;
    return { orientation: view.getUint16(entry + 8, little), entry };
  }
  return null;
}

/** The file's parts without its orientation, and that orientation; or null if it has none. */
function takeOrientation(bytes) {
  const view = new DataView(bytes.buffer);
  if (textAt(bytes, 0) === "\x89PNG") {
    for (let at = 8, end; at + 12 <= bytes.length; at = end) {
      end = at + 12 + view.getUint32(at);
      if (textAt(bytes, at + 4) !== "eXIf") continue;
      const found = findOrientation(bytes, at + 8);
      return found && { ...found, parts: [bytes.subarray(0, at), bytes.subarray(end)] };
    }
  } else if (textAt(bytes, 8) === "WEBP") {
    for (let at = 12, size; at + 8 <= bytes.length; at += 8 + size + (size % 2)) {
      size = view.getUint32(at + 4, true);
      if (textAt(bytes, at) !== "EXIF") continue;
      const found = findOrientation(bytes, at + 8);
      // WebP states its own length and has no checksum, so the tag is blanked in place.
      return found && { ...found, parts: [bytes.slice().fill(0, found.entry, found.entry + 2)] };
    }
  }
  return null;
}

/** Resolves to {bitmap, turn, width, height}, or to null if this browser cannot decode the bytes. */
export async function decode(bytes) {
  let taken = null;
  try {
    taken = takeOrientation(bytes);
  } catch {
    // EXIF data that points outside the file says nothing.
  }
  const bitmap = await createImageBitmap(new Blob(taken?.parts ?? [bytes])).catch(() => null);
  if (!bitmap) return null;
  const turn = TURNS[taken?.orientation - 1] ?? TURNS[0];
  const [width, height] = turn[0] ? [bitmap.width, bitmap.height] : [bitmap.height, bitmap.width];
  return { bitmap, turn, width, height };
}

/** Clears the canvas, and returns a context whose units are the image's pixels. */
export function contextFor(canvas, width, height) {
  const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  canvas.width = Math.ceil(width * scale);
  canvas.height = Math.ceil(height * scale);
  const context = canvas.getContext("2d");
  context.scale(canvas.width / width, canvas.height / height);
  return context;
}

export function paint(canvas, { bitmap, turn, width, height }) {
  const context = contextFor(canvas, width, height);
  context.imageSmoothingQuality = "high";
  context.transform(...turn, width / 2, height / 2);
  context.drawImage(bitmap, -bitmap.width / 2, -bitmap.height / 2);
}
