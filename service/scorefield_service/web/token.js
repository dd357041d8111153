// Where the browser keeps the service's token. A cookie would be sent to every port of the host, and so to the servers
// of its other users. Local storage belongs to one port, and its tabs share it.

// The path tells apart services behind one proxy.
const KEY = `scorefield-token ${new URL(".", location).pathname}`;

export const token = {
  get: () => localStorage.getItem(KEY),
  set: (value) => localStorage.setItem(KEY, value),
  forget: () => localStorage.removeItem(KEY),
  onChangeElsewhere: (listener) => addEventListener("storage", ({ key }) => key === KEY && listener()),
};

export const tokenIn = (link) => (URL.canParse(link) ? new URL(link).searchParams.get("token") : null);

/**
 * The token of the link by which the page was opened. The page is first loaded again without it, since a browser lists
 * an address in its history unless it was left at once for another.
 */
export async function takeTokenFromAddress() {
  const address = new URL(location);
  if (address.searchParams.has("token")) {
    sessionStorage.setItem(KEY, address.searchParams.get("token"));
    address.searchParams.delete("token");
    await new Promise(() => location.replace(address));
  }
  const given = sessionStorage.getItem(KEY);
  sessionStorage.removeItem(KEY);
  return given;
}
