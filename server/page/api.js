// The server's HTTP API. A failed call throws an ApiError in the server's own words.

const TOKEN_KEY = "boxserve-token";

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.needsToken = status === 401;
  }
}

// A browser that blocks storage throws; the token then lasts until the page is reloaded.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

let token = withStorage((storage) => storage.getItem(TOKEN_KEY)) ?? "";

export const hasToken = () => token !== "";

export function setToken(value) {
  token = value.trim();
  withStorage((storage) => storage.setItem(TOKEN_KEY, token));
}

async function call(path, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let reply;
  try {
    reply = await fetch(path, { ...options, headers });
  } catch {
    throw new ApiError("The server does not answer. Check that it is still running.");
  }
  const body = await reply.json().catch(() => null);
  if (reply.ok && body) return body;
  // A proxy in front of the server answers in a form of its own.
  const message = body?.message ?? `The reply (HTTP ${reply.status}) is not one of boxserve's.`;
  throw new ApiError(message, reply.status);
}

// A list repeats its name, and so does a map, with LABEL:SCORE for each entry.
function queryValues(value) {
  if (Array.isArray(value)) return value;
  return typeof value === "object" ? Object.entries(value).map((entry) => entry.join(":")) : [value];
}

/** `options` has the names of DetectRequest's fields. */
export function detectPath(options) {
  const pairs = Object.entries(options).flatMap(([name, value]) =>
    queryValues(value).map((each) => `${name}=${encodeURIComponent(each)}`),
  );
  return `v1/detect?${pairs.join("&")}`;
}

export const detect = (image, options, signal) =>
  call(detectPath(options), { method: "POST", body: image, signal });
export const listModels = async () => (await call("v1/models")).models;
export const listDevices = async () => (await call("v1/devices")).devices;
export const grpcPort = async () => (await call("page/server.json")).grpcPort;
