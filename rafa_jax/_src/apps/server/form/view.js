// Draws a case. Every name and value enters the page as text, never as markup.

const SHOWN_CLASSES = 8;
const SHOWN_CHANGES = 4;

export const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const cell = (...children) => element("td", {}, ...children);
const row = (name, ...cells) => element("tr", {}, element("th", { scope: "row" }, String(name)), ...cells);
const digits = (value, count) => String(Number(value.toPrecision(count)));
const money = (value) => (Number.isInteger(value) ? String(value) : value < 0.1 ? digits(value, 3) : value.toFixed(2));

// A model is never certain, so rounding must not say that it is.
function percent(chance) {
  if (chance < 0.0005) return "< 0.1%";
  return chance >= 0.9995 ? "> 99.9%" : `${(100 * chance).toFixed(1)}%`;
}

// A number gets the digits that its interval can tell apart.
function answer(value, standing) {
  if (!standing.interval) return String(value);
  if (value === null) return "no bound";
  const width = standing.interval.includes(null) ? 0 : standing.interval[1] - standing.interval[0];
  if (!width) return digits(value, 7);
  return value.toFixed(Math.min(Math.max(2 - Math.floor(Math.log10(width)), 0), 20));
}

export function drawName(model, name) {
  byId("title").textContent = model?.target == null ? "One case" : `One case: ${model.target}`;
  byId("printed-name").textContent = name ? `Case name: ${name}` : "";
  document.title = name ? `${name} - ${byId("title").textContent}` : byId("title").textContent;
}

// What the tab holds of a case that the server has not opened.
export function drawKept(saved) {
  const lines = saved?.history ?? [];
  byId("stranded").hidden = false;
  byId("kept").textContent = lines.length || saved?.name ? "Your case is kept in this tab, and Save writes it to a file." : "";
  byId("name").value = saved?.name ?? "";
  drawName(null, saved?.name);
  drawLines(lines, () => "", lines.reduce((sum, line) => sum + line.price, 0));
}

export function drawStanding(model, standing) {
  byId("stranded").hidden = true;
  byId("standing").hidden = byId("next").hidden = false;
  byId("odds").hidden = Boolean(standing.interval);
  const stopped = standing.stop_reason !== null;
  const reason = model.stop_reasons[standing.stop_reason] ?? standing.stop_reason;
  byId("reason").textContent = stopped ? `Stopped because ${reason}.` : "";
  byId("standing-title").textContent = stopped ? "Answer" : "Answer so far";
  byId("prediction").textContent = answer(standing.prediction, standing);
  byId("bill").textContent = `Bill: ${money(standing.spent)} of a budget of ${money(standing.budget)}`;
  byId("alarm").textContent = standing.is_ood
    ? `This case is unlike the training data, so the answer may not hold. Check: ${standing.ood_causes.join(", ")}.`
    : "";
  byId("interval").textContent = standing.interval
    ? `${digits(100 * model.coverage, 4)}% interval: ${standing.interval.map((end) => answer(end, standing)).join(" to ")}`
    : "";
  drawChances(model, standing);
  drawHistory(model, standing);
  drawRound(model, standing);
}

const isMandatory = (model, feature) => model.schema[feature].mandatory;

function button(value, ariaLabel, data) {
  const made = element("input", { type: "button", value, ariaLabel });
  Object.assign(made.dataset, data);
  return made;
}

function drawRound(model, standing) {
  byId("round").hidden = standing.round === null;
  const tests = standing.round === null ? [] : standing.next_features;
  const begun = standing.history.some((line) => line.held);
  const task = begun ? "still pending" : tests.length > 1 ? "order these together" : "order this test";
  byId("round-title").textContent = `Round ${standing.round + 1} of at most ${standing.rounds}: ${task}`;
  const items = tests.map((feature, pending) => {
    const name = element("span", {}, `${feature}${isMandatory(model, feature) ? " (mandatory)" : ""}`);
    return element("li", {}, name, button("Give result", `Give the result of ${feature}`, { pending }));
  });
  byId("pending").replaceChildren(...items);
  byId("round-note").textContent =
    `Price: ${money(standing.round_price ?? 0)}. Results may come in any order, and count once all are in.`;
}

function drawChances(model, standing) {
  const chances = model.classes.map((label, k) => [label, standing.probabilities[k]]);
  if (chances.length > SHOWN_CLASSES) chances.sort((a, b) => b[1] - a[1]).splice(SHOWN_CLASSES);
  const rows = chances.map(([label, value]) =>
    row(label, cell(element("progress", { value, ariaHidden: "true" })), cell(percent(value))),
  );
  const own = standing.probabilities[model.classes.indexOf(standing.prediction)];
  byId("certainty").textContent = standing.interval || own === undefined ? "" : `${percent(own)} likely`;
  const isPassedOver = own < Math.max(...standing.probabilities);
  const caveat = isPassedOver ? "Another class is likelier, but some mistakes count for more than others." : "";
  const referral = `“${standing.prediction}” is expected to cost less than answering with any of these.`;
  byId("caveat").textContent = standing.interval ? "" : own === undefined ? referral : caveat;
  byId("chances").tBodies[0].replaceChildren(...(standing.interval ? [] : rows));
}

function result(line) {
  const mark = line.amended ? " (amended)" : "";
  if (line.value === null) return line.kind + mark;
  const shown = (value) => (Array.isArray(value) ? `${value.length} numbers` : (value ?? "blank"));
  const parts = line.value.constructor === Object ? Object.entries(line.value) : [];
  const text = parts.map(([name, value]) => (parts.length > 1 ? `${name}: ` : "") + shown(value)).join("; ");
  return (text || shown(line.value)) + (line.kind === "known" ? " (known)" : "") + mark;
}

function drawHistory(model, standing) {
  const level = standing.interval ? (value) => answer(value, standing) : percent;
  const moved = (line) => (line.held ? "waits for its round" : `${level(line.before)} → ${level(line.after)}`);
  const effect = (line) => (line.kind === "unavailable" ? "" : moved(line));
  const likeliest = model.classes[standing.probabilities.indexOf(Math.max(...standing.probabilities))];
  const followed = model.classes.includes(standing.prediction) ? standing.prediction : likeliest;
  byId("effect").textContent = standing.interval ? "Estimate" : `Chance of ${followed}`;
  byId("notices").replaceChildren(...standing.notices.map((text) => element("li", {}, text)));
  drawLines(standing.history, effect, standing.spent, true);
}

function drawLines(lines, effect, total, amendable = false) {
  const amend = ({ feature }, line) => (amendable ? [button("Amend", `Amend ${feature}`, { line })] : []);
  const rows = lines.map((line, place) =>
    row(
      line.feature,
      cell(result(line), ...amend(line, place), ...(line.doubts ?? []).map((doubt) => element("small", {}, doubt))),
      cell(effect(line)),
      cell(money(line.price)),
    ),
  );
  byId("history").tBodies[0].replaceChildren(...rows);
  byId("total").textContent = money(total);
  byId("record-so-far").hidden = !rows.length;
}

// An offer with no price cannot be bought now, and can only be given as known. A stopped case selects none.
export function drawOffers(offers, standing, selected) {
  const options = offers.map(({ feature, price }, value) => {
    const terms = price === undefined ? "only if known" : `price ${money(price)}`;
    const text = `${feature} (${terms}${standing.next_features.includes(feature) ? ", proposed" : ""})`;
    return element("option", { value, defaultSelected: feature === selected }, text);
  });
  const none = standing.stop_reason ? [element("option", { value: "" }, "None")] : [];
  byId("test").replaceChildren(...none, ...options);
  byId("test-label").textContent = standing.stop_reason ? "Add a test anyway" : "Test, or choose another";
  byId("undo").disabled = !standing.history.length;
}

export function drawKnown(offer, asKnown) {
  byId("known").disabled = offer?.price === undefined;
  byId("known").checked = asKnown || byId("known").disabled;
}

// Text such as F or 0.5 has no safe reading for a test that is 0 or 1, so there is nothing to type.
function twoValues(column, name, columns) {
  const choices = [["0", "0 (no)"], ["1", "1 (yes)"], ...(columns.length > 1 ? [["", "blank"]] : [])];
  const labels = choices.map(([value, text]) =>
    element("label", { className: "choice" }, element("input", { type: "radio", name, value }), text),
  );
  return [element("fieldset", {}, element("legend", {}, `Result of ${column.name}`), ...labels)];
}

function field(column, number, columns) {
  const id = `field-${number}`;
  if (column.kind === "flag") return twoValues(column, id, columns);
  const label = element("label", { htmlFor: id }, `Result of ${column.name} `);
  // A phone's keypad for decimals has no minus sign, nor the < of a result below a limit.
  const input = element("input", { type: "text", id, spellcheck: false, autocapitalize: "off" });
  const usual = column.kind === "vector" ? `${column.width} numbers, like [0.5, -1.2]` : `usually ${column.usual?.join(" to ")}`;
  label.append(element("small", {}, `(${column.categories?.join(", ") ?? usual})`));
  input.setAttribute("list", `${id}-choices`);
  input.setAttribute("aria-describedby", "mistake");
  const choices = (column.categories ?? []).map((value) => element("option", { value }));
  return [label, input, element("datalist", { id: `${id}-choices` }, ...choices)];
}

function heading(model, offer, standing) {
  if (!offer) return "No more tests";
  if (offer.amends) return `Amend ${offer.feature}, now ${result(offer)}`;
  if (!standing.next_features.includes(offer.feature)) return `Your choice: ${offer.feature}`;
  if (standing.round !== null) return `Result: ${offer.feature}`;
  return `${isMandatory(model, offer.feature) ? "Mandatory test" : "Next test"}: ${offer.feature}`;
}

export function drawTest(model, offer, columns, standing) {
  const amends = Boolean(offer?.amends);
  byId("next-title").textContent = heading(model, offer, standing);
  byId("fields").replaceChildren(...columns.flatMap(field));
  byId("order").hidden = !offer && byId("test").length < 2;
  byId("record").hidden = !offer;
  byId("unavailable").hidden = byId("known-label").hidden = !offer || amends;
  byId("blank").hidden = !offer || amends || !model.blanks_count;
  byId("choice").hidden = byId("undo").hidden = byId("reason").hidden = amends;
  byId("leave").hidden = !amends;
  byId("void").hidden = !amends || offer.value === null;
  const lines = (offer?.changes ?? []).slice(0, SHOWN_CHANGES).map(
    (change) =>
      `With ${change.result} (${percent(change.chance)} likely), the answer becomes ${answer(change.prediction, standing)}.`,
  );
  if (offer?.changes?.length === 0) lines.push("No likely result of this test alone would change the answer.");
  if (offer?.worth >= 0.005) lines.unshift(`By itself it is expected to save ${offer.worth.toFixed(2)} in errors.`);
  if (amends) lines.push(offer.kind === "unavailable" ? "A late result is added to the bill." : "The bill stays as it is.");
  byId("outlook").replaceChildren(...lines.map((line) => element("li", {}, line)));
}
