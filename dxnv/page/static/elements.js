// Helpers for the other scripts. Text only ever becomes a text node, and never markup.
"use strict";

const byId = (id) => document.getElementById(id);

const token = new URLSearchParams(location.search).get("token");
const address = (path) => `${path}?token=${encodeURIComponent(token)}`;

/** An element from a name such as "p.quiet". Children that are null or false are left out. */
function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  return fill(made, ...children);
}

function fill(parent, ...children) {
  parent.replaceChildren(...children.flat().filter(Boolean));
  return parent;
}

/** Users' text, which may run from right to left. */
function userText(name, text) {
  return Object.assign(element(name, text), { dir: "auto" });
}

function bar(share) {
  const made = element("span.bar");
  made.style.width = `${100 * share}%`;
  return made;
}

const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const rounded = (number) => String(Number(number.toPrecision(4)));
