/** The access token. It is stored in this browser, and kept out of the address bar and the page's links. */

const KEY = `streamhub.token:${location.pathname}`;

/**
 * Moves a token from the address to storage, so that it is not copied, bookmarked or seen on a wall display.
 */
export function adoptTokenFromAddress() {
  const address = new URL(location.href);
  const token = address.searchParams.get("token");
  if (token === null) return;
  storeToken(token);
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

/** @param {string} token */
export function storeToken(token) {
  localStorage.setItem(KEY, token);
}

export const hasToken = () => Boolean(localStorage.getItem(KEY));

/**
 * The URL of a path on the hub, with the token added.
 * @param {string} path relative to the page, which may be behind a proxy's prefix
 */
export function authorised(path) {
  const url = new URL(path, document.baseURI);
  const token = localStorage.getItem(KEY);
  if (token) url.searchParams.set("token", token);
  return url;
}
