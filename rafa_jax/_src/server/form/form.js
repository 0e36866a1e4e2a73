// Walks one case. The server keeps nothing, so the case lives here, and in the tab's own storage across a reload.

import { byId, drawOffers, drawStanding, drawTest } from "./view.js";

let model;
let standing;
let offers = [];
let busy = false;
let doubted = null;
let saved = null;

const inputs = () => [...byId("fields").querySelectorAll("input")];
const chosen = () => offers[byId("test").selectedIndex];
const columnsOf = (offer) => (offer ? model.schema[offer.feature].columns : []);
const knownOf = (lines) => Object.fromEntries(lines.map((line) => [line.feature, line.value]));
const mayReplace = () => !standing.history.length || saved === standing.case || confirm("Discard this unsaved case?");

async function call(route, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(route, options).catch(() => {
    throw new Error("The server does not answer. Nothing is lost; try again, or save the case.");
  });
  const reply = await response.json().catch(() => null);
  if (response.ok && reply) return reply;
  throw new Error(reply?.detail?.[0]?.msg ?? `The server answered with status ${response.status}.`);
}

const advance = (turn) => call("case", { ...turn, explain: true });

// One action at a time. A failure is shown at `place`, and changes nothing.
async function attempt(action, place = "problem") {
  if (busy) return;
  busy = true;
  document.body.ariaBusy = "true";
  byId("problem").textContent = byId("mistake").textContent = "";
  try {
    await action();
  } catch (error) {
    byId(place).textContent = error.message;
  } finally {
    busy = false;
    document.body.ariaBusy = "false";
  }
}

// A browser may forbid storage. The form then works all the same.
function inStorage(action) {
  try {
    return action(sessionStorage);
  } catch {
    return null;
  }
}

function show(next) {
  standing = next;
  inStorage((storage) => storage.setItem("case", standing.case));
  const taken = new Set([...standing.candidates, ...standing.history].map((each) => each.feature));
  const others = standing.can_undo ? [] : model.features.filter((feature) => !taken.has(feature));
  offers = [...standing.candidates, ...others.map((feature) => ({ feature }))];
  document.querySelector("main").hidden = false;
  drawStanding(model, standing);
  drawOffers(offers, standing);
  showTest();
  byId("known-label").hidden = standing.can_undo;
  byId("blank").hidden = !model.blanks_count || !offers.length;
  byId("undo").disabled = !standing.history.length;
  (standing.stop_reason ? byId("next-title") : inputs()[0]).focus();
}

function showTest() {
  const offer = chosen();
  drawTest(offer, columnsOf(offer), standing);
  byId("known").checked = byId("known").disabled = offer?.price === undefined;
  byId("mistake").textContent = "";
  doubted = null;
}

async function record() {
  const { feature } = chosen();
  const cells = columnsOf(chosen()).map((column, i) => [column.name, inputs()[i].value.trim() || null]);
  if (cells.every(([, text]) => text === null)) throw new Error("Type the result, or press Unavailable.");
  const value = cells.length > 1 ? Object.fromEntries(cells) : cells[0][1];
  const known = knownOf([...standing.history, { feature, value }]);
  const next = await advance(byId("known").checked ? { known } : { case: standing.case, feature, value });
  const { doubts } = next.history.find((line) => line.feature === feature);
  if (doubts.length && doubted !== next.case) {
    doubted = next.case;
    throw new Error(`${doubts.join(" ")} Correct it, or record it again to confirm.`);
  }
  show(next);
}

async function undo() {
  const turn = standing.can_undo ? { case: standing.case, undo: true } : { known: knownOf(standing.history.slice(0, -1)) };
  show(await advance(turn));
}

function save() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([standing.case], { type: "application/json" }));
  link.download = "case.json";
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
  saved = standing.case;
}

async function resume() {
  const text = await byId("file").files[0].text();
  byId("file").value = "";
  const next = await advance({ case: text });
  if (mayReplace()) {
    show(next);
    saved = next.case;
  }
}

async function open() {
  model = await call("model");
  if (model.target !== null) document.title = byId("title").textContent = `One case: ${model.target}`;
  const kept = inStorage((storage) => storage.getItem("case"));
  try {
    show(await advance({ case: kept }));
  } catch (error) {
    show(await advance({}));
    throw error;
  }
}

const withoutResult = (part) => async () => show(await advance({ case: standing.case, feature: chosen().feature, ...part }));

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(record, "mistake");
});
byId("test").addEventListener("change", showTest);
byId("unavailable").addEventListener("click", () => attempt(withoutResult({ unavailable: true })));
byId("blank").addEventListener("click", () => attempt(withoutResult({ value: null })));
byId("undo").addEventListener("click", () => attempt(undo));
byId("save").addEventListener("click", () => attempt(save));
byId("resume").addEventListener("click", () => byId("file").click());
byId("file").addEventListener("change", () => attempt(resume));
byId("print").addEventListener("click", () => print());
byId("new").addEventListener("click", () => attempt(async () => mayReplace() && show(await advance({}))));
addEventListener("beforeprint", () => (byId("stamp").textContent = `Printed ${new Date().toLocaleString()}.`));
attempt(open);
