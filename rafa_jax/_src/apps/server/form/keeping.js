// Where the open case is kept: in the tab's own storage across a reload, and in a file. Neither needs the server.

import { Problem, parsed } from "./requests.js";

const LONGEST_NAME = 50;
const MOST_BYTES = 2 ** 24;
// One host may show several models, each under its own path.
const KEY = `case${new URL(".", document.baseURI).pathname.slice(0, -1)}`;

// A browser may forbid storage. The form then works all the same.
function inStorage(action) {
  try {
    return action(sessionStorage);
  } catch {
    return null;
  }
}

// `text` is the case, `saved` is how it was when last saved, and `steps` are its features in the order of recording.
export function keep({ text, ...notes }) {
  inStorage((storage) => {
    storage.setItem(KEY, text);
    storage.setItem(`notes of ${KEY}`, JSON.stringify(notes));
  });
}

export function kept() {
  const [text, notes] = inStorage((storage) => [storage.getItem(KEY), storage.getItem(`notes of ${KEY}`)]) ?? [];
  return { saved: null, steps: [], ...parsed(notes), text: parsed(text) ? text : null };
}

export const named = (text, name) => JSON.stringify({ ...parsed(text), name: name || null }, null, 1);

export function download(text) {
  const words = (parsed(text).name ?? "").slice(0, LONGEST_NAME).match(/[\p{L}\p{M}\p{N}_]+/gu) ?? [];
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = `${["case", ...words].join("-")}.json`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

// Unlike `file.text()`, a FileReader follows a byte order mark.
export async function textOf(file) {
  if (file.size > MOST_BYTES) throw new Problem(`${file.name} is too large for a saved case. Choose another file.`);
  const reader = new FileReader();
  await new Promise((done) => {
    reader.onloadend = done;
    reader.readAsText(file);
  });
  if (reader.error) throw new Problem(`${file.name} cannot be read. Choose it again.`);
  if (reader.result.includes("\ufffd")) throw new Problem(`${file.name} is not a saved case, or its encoding is not UTF-8.`);
  return reader.result;
}
