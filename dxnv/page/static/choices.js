// Which answers are offered for an item, and on which keys.
// A choice is {text, key, probability, note}, with the `label` or the `kind` that it stands for.
"use strict";

const DIGITS = [..."123456789"];
const LETTERS = [..."abcdefghi"];

const folded = (text) =>
  text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/[\s_-]+/g, " ").trim().toLowerCase();

/** All classes, the likeliest first, and then the commonest. */
function rankedClasses(view, item) {
  const probabilities = new Map(item.guess?.classes);
  const choices = view.classes.map(({ name, count }) => (
    { label: name, text: name, count, probability: probabilities.get(name) }));
  return choices.sort((a, b) => (b.probability ?? -1) - (a.probability ?? -1) || b.count - a.count);
}

/** The choices that one key gives. A few classes keep their keys, so that hands can learn them. */
function keyedChoices(view, item) {
  if (view.may_choose && !view.kind) {
    return [
      { kind: "classes", key: "c", text: "Names of classes" },
      { kind: "numbers", key: "n", text: "Quantities to predict" },
    ];
  }
  const ranked = rankedClasses(view, item);
  const names = view.classes.map((one) => one.name);
  if (names.every((name) => /^\d$/.test(name))) {
    return ranked.map((one) => ({ ...one, key: one.label })).sort((a, b) => a.key - b.key);
  }
  // Whoever means the class 2 must not get the second choice.
  const keys = names.some((name) => /^\d+$/.test(name)) ? LETTERS : DIGITS;
  if (names.length <= keys.length) {
    ranked.sort((a, b) => names.indexOf(a.label) - names.indexOf(b.label));
  }
  return ranked.slice(0, keys.length).map((one, at) => ({ ...one, key: keys[at] }));
}

/** The classes that match what was typed, the best first, and then a new class of that name. */
function foundChoices(view, item, typed) {
  const wanted = folded(typed);
  const fit = ({ label }) => {
    const name = folded(label);
    if (label === typed || name === wanted) return label === typed ? 4 : 3;
    if (/^\d+$/.test(wanted) && /^\d+$/.test(name)) return 0; // 1 is not short for 12.
    const words = wanted.split(" ");
    if (words.every((word) => ` ${name}`.includes(` ${word}`))) return 2;
    return words.every((word) => name.includes(word)) ? 1 : 0;
  };
  const found = rankedClasses(view, item).filter(fit).sort((a, b) => fit(b) - fit(a));
  const isKnown = found.length > 0 && fit(found[0]) >= 3;
  const added = { label: typed, text: typed, note: found.length ? "new: Shift+Enter" : "new" };
  return [...found.slice(0, DIGITS.length - 1), ...(isKnown ? [] : [added])];
}

function choiceButton(choice, { isSelected, isLikeliest }) {
  const hasProbability = choice.probability !== undefined;
  const button = element(
    "button.choice",
    hasProbability && bar(choice.probability),
    (choice.key || isSelected) && element("kbd", choice.key ?? "Enter"),
    userText("span.name", choice.text.split(/(?<=_)/).flatMap((part) => [part, element("wbr")])),
    element("span.quiet", choice.note ?? (hasProbability && percent(choice.probability))),
  );
  button.title = choice.text;
  button.classList.toggle("selected", isSelected);
  button.classList.toggle("likeliest", isLikeliest);
  return button;
}

/** The line above the choices. */
function question(view, item) {
  const [value, lower, upper] = item.guess?.numbers ?? [];
  const range = lower != null && upper != null ? `, likely ${rounded(lower)} to ${rounded(upper)}` : "";
  const guess = value != null && ` The model expects ${rounded(value)}${range}.`;
  if (item.label !== null) {
    return ["This was labelled ", userText("strong", item.label), ".", guess, " ",
      element("kbd", "Enter"), " keeps that."];
  }
  if (view.kind === "numbers") return ["What is its value?", guess];
  if (view.kind) return ["Which class is it?"];
  if (view.may_choose) return ["So far the labels are whole numbers. What do they stand for?"];
  return ["Type its class, or a number, and press ", element("kbd", "Enter"), "."];
}
