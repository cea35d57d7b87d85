// Asks the hub for a page without leaving this one.

// Gives the parsed `page`, or the `location` to which the hub sends the visitor instead.
export async function load(address, options = {}) {
  const headers = { Accept: "text/html", "X-Gpufleet-In-Place": "1" };
  const response = await fetch(address, { ...options, headers });
  if (response.status === 204) return { status: 204, location: response.headers.get("Location") };
  if (!response.headers.get("Content-Type")?.startsWith("text/html")) {
    const refusal = await response.json().catch(() => ({}));
    throw new Error(refusal.message ?? `The hub answered ${response.status}.`);
  }
  return { status: response.status, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}
