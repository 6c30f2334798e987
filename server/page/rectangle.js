// A detection's rectangle, whether it is upright or oriented.

export const degrees = (radians) => (radians * 180) / Math.PI;

/** Where it lies before it is turned by `angle` about its centre. */
export function rectangleOf({ box, orientedBox }) {
  if (!orientedBox) return { x: box.x1, y: box.y1, width: box.x2 - box.x1, height: box.y2 - box.y1, angle: 0 };
  const { centerX, centerY, width, height, angle } = orientedBox;
  return { x: centerX - width / 2, y: centerY - height / 2, width, height, angle };
}

/** Where its tag goes. The corner of an oriented box's hull may be far from the box. */
export function topCorner({ box, orientedBox }) {
  if (!orientedBox) return { x: box.x1, y: box.y1 };
  const { centerX, width, height, angle } = orientedBox;
  const [cosine, sine] = [Math.cos(angle), Math.sin(angle)];
  const along = sine < 0 ? width : -width;
  const across = cosine < 0 ? height : -height;
  return { x: centerX + (along * cosine - across * sine) / 2, y: box.y1 };
}
