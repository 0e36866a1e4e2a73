// Talks to the server. Every way in which that can fail becomes a sentence.

const PATIENCE_SECONDS = 30;
const KEPT = "The case is as it was; try again, or save it.";

// An error whose message is written for the user.
export class Problem extends Error {}

export async function call(route, body, cancelled) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const request = new AbortController();
  const timer = setTimeout(() => request.abort(), 1000 * PATIENCE_SECONDS);
  cancelled.addEventListener("abort", () => request.abort());
  let response, text;
  try {
    response = await fetch(route, { ...post, signal: request.signal });
    text = await response.text();
  } catch {
    throw new Problem(`${cancelled.aborted ? "You stopped waiting." : "The server does not answer."} ${KEPT}`);
  } finally {
    clearTimeout(timer);
  }
  const reply = parsed(text);
  if (response.ok && reply && (body ? "case" : "schema") in reply) return reply;
  if (response.status === 413) throw new Problem("That is too large for a case. Check the file or the value.");
  if (response.status < 500 && reply?.detail?.[0]?.msg) throw new Problem(reply.detail[0].msg);
  const cause = response.ok ? "Something other than the server answered" : `The server failed (status ${response.status})`;
  throw new Problem(`${cause}. ${KEPT}`);
}

// The object that a text holds, or null.
export function parsed(text) {
  try {
    const found = JSON.parse(text);
    return typeof found === "object" ? found : null;
  } catch {
    return null;
  }
}
