// One action at a time, and each only once. The page is locked while it waits, so no value can meet another test.

import { Problem } from "./requests.js";
import { byId } from "./view.js";

const NOTICEABLE_MS = 1500;
let waiting = null;
let typedAhead = false;

function lock(locked) {
  document.body.ariaBusy = String(locked);
  for (const id of ["controls", "name", "resume", "new", "retry"]) byId(id).disabled = locked;
}

// `action` takes a signal that cancels it, and may return what to focus. A failure is shown at `place`.
export async function attempt(action, place = "problem") {
  if (waiting) return;
  waiting = new AbortController();
  typedAhead = false;
  let focus = document.activeElement;
  const timer = setTimeout(() => (byId("waiting").hidden = false), NOTICEABLE_MS);
  byId("problem").textContent = byId("mistake").textContent = "";
  byId("confirm").hidden = true;
  lock(true);
  try {
    focus = (await action(waiting.signal)) ?? focus;
  } catch (error) {
    byId(place).textContent = error instanceof Problem ? error.message : "The form failed. Save the case, and reload.";
    if (!(error instanceof Problem)) reportError(error);
  }
  clearTimeout(timer);
  byId("waiting").hidden = true;
  waiting = null;
  lock(false);
  if (typedAhead) {
    // The rest of what is being typed was meant for the page as it was.
    byId("mistake").append(" What you typed while waiting was not taken. Check the test, and type it again.");
    focus = byId("next-title");
  }
  focus?.focus();
  if (byId(place).textContent) byId(place).scrollIntoView({ block: "nearest" });
}

byId("cancel").addEventListener("click", () => waiting?.abort());

addEventListener(
  "keydown",
  (event) => {
    if (waiting && /^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey) typedAhead = true;
    if (event.key === "Enter" && event.repeat) event.preventDefault();
  },
  { capture: true },
);

// After a quick reply, the second click of a double click would land on the next test.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button, .check, .choice")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
addEventListener("mousedown", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());
