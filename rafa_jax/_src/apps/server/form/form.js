// Walks one case. The server keeps nothing, so the open case is replaced only by a reply that has arrived whole.

import { attempt } from "./actions.js";
import { download, keep, kept, named, textOf } from "./keeping.js";
import { Problem, call, parsed } from "./requests.js";
import { byId, drawKept, drawKnown, drawName, drawOffers, drawStanding, drawTest } from "./view.js";

let open = kept();
let model;
let standing = null;
let offers = [];
let asKnown = false;
let doubted = null;
let amending = null;

const chosen = () => amending ?? offers[byId("test").value];
const columnsOf = (offer) => (offer ? model.schema[offer.feature].columns : []);
const asCell = (column, text) => (column.kind === "vector" && Array.isArray(parsed(text)) ? parsed(text) : text || null);
const typed = () => columnsOf(chosen()).map((column, i) => asCell(column, byId("form").elements[`field-${i}`].value.trim()));
const advance = (turn, signal) => call("case", { ...turn, explain: true }, signal);

function isUnsaved() {
  const { history, name } = parsed(open.text) ?? {};
  return typed().some(Boolean) || (Boolean(history?.length || name) && open.text !== open.saved);
}

const mayReplace = () => !isUnsaved() || confirm("Discard this unsaved case?");

function update(changes) {
  open = { ...open, ...changes };
  keep(open);
}

// Returns what to focus. `feature` is the test to put on screen.
function show(next, feature = next.next_feature) {
  standing = next;
  amending = null;
  update({ text: named(next.case, next.name) });
  const taken = new Set([...next.candidates, ...next.history].map((each) => each.feature));
  offers = [...next.candidates, ...model.features.filter((each) => !taken.has(each)).map((each) => ({ feature: each }))];
  drawStanding(model, standing);
  drawOffers(offers, standing, feature);
  return showFields();
}

function showFields() {
  showTest();
  scrollTo(0, 0);
  return byId("fields").querySelector("input") ?? byId("next-title");
}

function showTest() {
  drawTest(model, chosen(), columnsOf(chosen()), standing);
  drawKnown(chosen(), asKnown);
  dropDoubt();
}

function dropDoubt() {
  doubted = null;
  byId("mistake").textContent = "";
  byId("confirm").hidden = true;
}

function accept({ next, feature }) {
  if (!amending) update({ steps: [...open.steps, feature] });
  return show(next);
}

async function record(signal) {
  const { feature } = chosen();
  const cells = typed();
  if (!cells.some(Boolean)) throw new Problem(`Give the result, or press ${amending ? "No valid result" : "Unavailable"}.`);
  const value = cells.length > 1 ? Object.fromEntries(columnsOf(chosen()).map(({ name }, i) => [name, cells[i]])) : cells[0];
  const terms = amending ? { amend: true } : { free: byId("known").checked };
  const next = await advance({ case: open.text, feature, value, ...terms }, signal);
  const { doubts } = next.history.find((line) => line.feature === feature);
  if (!doubts.length) return accept({ next, feature });
  // Only a button of its own confirms, since a second Enter may be a slip too.
  doubted = { next, feature };
  byId("confirm").textContent = `Yes, record ${cells.map((cell) => cell ?? "blank").join("; ")}`;
  byId("confirm").hidden = false;
  throw new Problem(`${doubts.join(" ")} Correct it, or confirm it.`);
}

const withoutResult = (part) => async (signal) => {
  const { feature } = chosen();
  return accept({ next: await advance({ case: open.text, feature, ...part }, signal), feature });
};

// A button in the round's list puts its test on screen, and one in the history does so for a correction.
function choose({ target }) {
  const { pending, line } = target.dataset;
  if (!standing || (pending ?? line) === undefined) return;
  attempt(() => {
    amending = line === undefined ? null : { ...standing.history[line], amends: true };
    if (!amending) byId("test").value = offers.findIndex(({ feature }) => feature === standing.next_features[pending]);
    return showFields();
  });
}

// The test that is taken back returns to the screen, on the same terms, for its value to be typed again.
async function undo(signal) {
  const features = standing.history.map((line) => line.feature);
  const feature = open.steps.at(-1) ?? features.at(-1);
  const place = features.indexOf(feature);
  const wasKnown = place < parsed(open.text).known;
  const next = await advance({ case: open.text, ...(wasKnown ? { forget: feature } : { undo: true }) }, signal);
  if (wasKnown || standing.history[place].kind !== "unavailable") asKnown = wasKnown;
  update({ steps: open.steps.slice(0, -1) });
  return show(next, feature);
}

// The server may have been started again with another model, so its description is fetched with each case.
const fetched = async (text, signal) => [await call("model", null, signal), await advance({ case: text }, signal)];

function begin([description, next], notes) {
  model = description;
  asKnown = false;
  update({ text: next.case, ...notes });
  byId("name").value = next.name ?? "";
  drawName(model, next.name);
  return show(next);
}

async function reopen(signal) {
  drawKept(parsed(open.text));
  return begin(await fetched(open.text, signal), {});
}

async function resume(signal) {
  const [file] = byId("file").files;
  const text = await textOf(file).finally(() => (byId("file").value = ""));
  const [description, next] = await fetched(text, signal);
  if (mayReplace()) return begin([description, next], { saved: named(next.case, next.name), steps: [] });
}

async function startAnother(signal) {
  if (mayReplace()) return begin(await fetched(null, signal), { saved: null, steps: [] });
}

function rename() {
  const name = byId("name").value.trim();
  if (open.text) update({ text: named(open.text, name) });
  drawName(model, name);
  dropDoubt();
}

function save() {
  if (!open.text) return;
  download(open.text);
  update({ saved: open.text });
}

const onClick = (id, action, place) => byId(id).addEventListener("click", () => attempt(action, place));

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (chosen()) attempt(record, "mistake");
});
byId("test").addEventListener("change", showTest);
byId("fields").addEventListener("input", dropDoubt);
byId("known").addEventListener("change", () => {
  asKnown = byId("known").checked;
  drawKnown(chosen(), asKnown);
  dropDoubt();
});
byId("name").addEventListener("input", rename);
onClick("confirm", () => accept(doubted));
onClick("unavailable", withoutResult({ unavailable: true }), "mistake");
onClick("blank", (signal) => withoutResult({ value: null, free: byId("known").checked })(signal), "mistake");
onClick("void", withoutResult({ value: null, amend: true }), "mistake");
onClick("leave", () => show(standing));
for (const id of ["pending", "history"]) byId(id).addEventListener("click", choose);
onClick("undo", undo, "mistake");
onClick("new", startAnother);
onClick("retry", reopen);
byId("save").addEventListener("click", save);
byId("resume").addEventListener("click", () => byId("file").click());
byId("file").addEventListener("change", () => byId("file").files.length && attempt(resume));
byId("print").addEventListener("click", () => print());
addEventListener("beforeprint", () => (byId("stamp").textContent = `Printed ${new Date().toLocaleString()}.`));
addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());
byId("loading").hidden = true;
attempt(reopen);
