// The side panel: the score, each class's count, and what the model is doing.
"use strict";

function scoreParts(view) {
  if (view.mode === "sample") {
    return [
      element("h2", "Estimate"),
      element("p", "Stop at any item. For shares or a mean, with their intervals, run:"),
      element("code", view.estimate_command),
    ];
  }
  const score = view.scores.at(-1);
  if (!score) {
    const needs = view.kind === "classes" ? "20 labels, of two classes or more" : "20 labels";
    return [element("h2", "Score"), element("p.quiet", `The first one comes after ${needs}.`)];
  }
  const isAccuracy = score.name === "accuracy";
  const format = isAccuracy ? percent : (value) => value.toFixed(2);
  const range = `95% interval ${format(score.lower)} to ${format(score.upper)}`;
  const error = score.mae != null ? ` The mean error is ${rounded(score.mae)}.` : "";
  return [
    element("h2", isAccuracy ? "Accuracy" : "R²"),
    element("p.figure", element("strong", format(score.value)), element("span.quiet", range)),
    view.scores.length > 1 && learningCurve(view.scores, format),
    element("p.quiet", `Cross-validated on ${counted(score.labels, "label")}.${error}`),
  ];
}

function countParts(view) {
  const classes = [...view.classes].sort((a, b) => b.count - a.count);
  const line = (one) =>
    element("li", bar(one.count / (classes[0].count || 1)), userText("span.name", one.name), count(one.count));
  const unsure = view.cannot_tell > 0 && `, ${count(view.cannot_tell)} cannot tell`;
  return [
    element("h2", counted(view.labels, "label"), unsure),
    classes.length > 0 && Object.assign(element("ul", classes.map(line)), { tabIndex: 0 }),
  ];
}

function noteParts(view) {
  const aboutModel = view.mode === "sample" ? [] : [...view.notes, ...(view.scores.at(-1)?.notes ?? [])];
  const notes = [...new Set(aboutModel)];
  const model = view.model && view.mode !== "sample" && `, and the model to ${view.model}`;
  const original = view.original && ` The file as it was is kept as ${view.original}.`;
  return [
    view.problem && element("p.problem", view.problem),
    notes.length > 0 &&
      element("details", element("summary", counted(notes.length, "note")), notes.map((one) => element("p", one))),
    element("p.quiet", `Each label is saved to ${view.file}`, model, ".", original),
  ];
}

const lastDrawn = {};

/** Draw each part again if it has changed, and otherwise leave its scrolling and selection. */
function showProgress(view) {
  for (const [id, parts] of Object.entries({ score: scoreParts, counts: countParts, notes: noteParts })) {
    const fresh = element("div", parts(view));
    if (lastDrawn[id]?.isEqualNode(fresh)) continue;
    lastDrawn[id] = fresh.cloneNode(true);
    fill(byId(id), fresh);
  }
  fill(byId("activity"), view.activity ? `${view.activity}…` : "Up to date");
  byId("activity").classList.toggle("busy", Boolean(view.activity));
}
