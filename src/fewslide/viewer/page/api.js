// Requests to the server. The page's base address holds the token.

const STOPPED = "The viewer does not answer. Start `fewslide view` again, and open its new address.";
const RESTARTED = "The viewer was started again. Open the new address that it printed.";

/** Return the response, or throw an error with a message for the user and the `status`. */
export async function request(path, options = {}) {
  let response;
  try {
    response = await fetch(path, { referrerPolicy: "same-origin", ...options });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error(STOPPED);
  }
  if (response.ok) return response;
  const said = await response.json().catch(() => ({ error: `The viewer answered ${response.statusText}.` }));
  throw Object.assign(new Error(response.status === 403 ? RESTARTED : said.error), { status: response.status });
}

export const get = async (path) => (await request(path)).json();
export const post = async (path, body = {}) => (await request(path, { method: "POST", body: JSON.stringify(body) })).json();
