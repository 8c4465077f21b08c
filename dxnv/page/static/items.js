// An item as a person needs it: text, pictures, molecules, a pixel in its scene, and short facts.
"use strict";

const IMAGE_KINDS = ["picture", "molecule", "cutout"];

/** The images of the coming items, by path: promises of an address for each. */
const loading = new Map();

const imagePaths = (item) =>
  item.fields.map((field, at) => IMAGE_KINDS.includes(field.kind) && `/images/${item.row}/${at}`);

async function loadImage(path) {
  const response = await fetch(address(path));
  if (!response.ok) throw new Error(await response.text());
  return URL.createObjectURL(await response.blob());
}

/** Start to load the images of these items, and let go of all others. */
function preload(items) {
  const wanted = items.flatMap(imagePaths).filter(Boolean);
  for (const [path, image] of loading) {
    if (wanted.includes(path)) continue;
    image.then(URL.revokeObjectURL, () => {});
    loading.delete(path);
  }
  for (const path of wanted.filter((one) => !loading.has(one))) {
    loading.set(path, loadImage(path));
    loading.get(path).catch(() => {}); // Its figure shows the error.
  }
}

function imageFigure(field, path) {
  const frames = (field.kind === "cutout" ? ["div.frame", "div.frame.near"] : ["div.frame"]).map(
    (name) => element(name));
  const row = element("div.frames", frames);
  const show = async (source) => {
    for (const frame of frames) {
      const image = Object.assign(new Image(), { src: source, alt: field.name });
      await image.decode().catch(() => {
        throw new Error(`${field.text} is damaged, or this browser cannot show it.`);
      });
      fill(frame, image);
    }
  };
  loading.get(path).then(show).catch((error) => fill(row, element("p.problem", error.message)));
  return element(`figure.${field.kind}`, row, userText("figcaption", field.text));
}

function factList(name, pairs) {
  const entry = ([key, text]) => element("div", userText("dt", key), userText("dd", text || "–"));
  return pairs.length > 0 && element(name, pairs.map(entry));
}

/** The parts of an item's card. `preload` must have been given the item. */
function itemParts(item) {
  const paths = imagePaths(item);
  const ofKind = (kind) => item.fields.filter((field) => field.kind === kind);
  const figures = item.fields.map((field, at) => paths[at] && imageFigure(field, paths[at]));
  figures.push(item.profile && profileChart(item.profile));
  const texts = ofKind("text").map((field) =>
    element("div.text", userText("h2", field.name), userText("p", field.text || "–")));
  const facts = factList("dl.facts", ofKind("fact").map((field) => [field.name, field.text]));
  const hasFigures = figures.some(Boolean);
  const isBare = !(hasFigures || texts.length || facts);
  return [
    factList("dl.identifiers", Object.entries(item.identifiers)),
    hasFigures && element("div.figures", figures),
    texts,
    facts,
    isBare && element("p.quiet", "The data has no column to show. Name one with --show."),
  ];
}
