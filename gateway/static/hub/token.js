/** The access token: kept by this browser, and out of the address bar and of every link on the page. */

const KEY = `streamhub.token:${location.pathname}`;

/** Takes a token out of the address, where it would be copied, bookmarked and seen on a wall. */
export function adoptTokenFromAddress() {
  const address = new URL(location.href);
  const token = address.searchParams.get("token");
  if (token === null) return;
  keepToken(token);
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

/** @param {string} token */
export function keepToken(token) {
  localStorage.setItem(KEY, token);
}

export const hasToken = () => Boolean(localStorage.getItem(KEY));

/** @param {string} path relative to the page, which may be behind a proxy's prefix */
export function authorised(path) {
  const url = new URL(path, document.baseURI);
  const token = localStorage.getItem(KEY);
  if (token) url.searchParams.set("token", token);
  return url;
}
