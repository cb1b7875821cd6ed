// Requests to the server. Each carries the token of this launch.

import { getParameter, setParameters } from "./route.js";

const TOKEN_KEY = "token";

export class ApiError extends Error {
  /** `status` is the HTTP status, or 0 if the server did not answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Move the token from the URL to local storage, which is private to this host and port. */
export function storeToken() {
  const token = getParameter(TOKEN_KEY);
  if (!token) return;
  localStorage.setItem(TOKEN_KEY, token);
  setParameters({ [TOKEN_KEY]: null }, { replace: true, notify: false });
}

const getToken = () => localStorage.getItem(TOKEN_KEY) ?? "";

async function sendRequest(url, options = {}) {
  const headers = { "X-Token": encodeURIComponent(getToken()), "Content-Type": "application/json" };
  const response = await fetch(url, { ...options, headers }).catch(() => {
    throw new ApiError(0, "The server does not answer. Run `yolodata view` again, and open the URL that it prints.");
  });
  if (!response.ok) throw new ApiError(response.status, await response.text());
  return response.json();
}

export const getJson = (name, parameters = {}) => sendRequest(`api/${name}?${new URLSearchParams(parameters)}`);
export const postJson = (name, body) => sendRequest(`api/${name}`, { method: "POST", body: JSON.stringify(body) });

/** Return the URL of `image`, or of its `region` (x1, y1, x2, y2), with a longer side of at most `side` pixels. */
export function getPixelsUrl(image, side, region = null) {
  const parameters = new URLSearchParams({ side, key: image.key, token: getToken() });
  if (region) parameters.set("region", region.join(","));
  return `api/pixels/${image.row}?${parameters}`;
}

/** Return a function that awaits a promise and resolves to null if it was called again in the meantime. */
export function createLatestGuard() {
  let latestPromise = null;
  return async (promise) => {
    latestPromise = promise;
    await Promise.allSettled([promise]);
    return latestPromise === promise ? promise : null;
  };
}
