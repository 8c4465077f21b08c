// The page's state, its requests and its keys.
"use strict";

const POLL_MILLISECONDS = 1000;
const WAITING_POLL_MILLISECONDS = 100;
const GONE = "dxnv label has stopped. Every earlier label is saved. Start it again, and open its new address.";
const PURPOSES = {
  teach: "These items teach the model most.",
  review: "The model doubts these labels, having been fitted without them.",
  sample: "These items are drawn at random, and the model's guesses are hidden.",
};
const ENDINGS = {
  teach: "Every item has been labelled.",
  review: "No label is in doubt.",
  sample: "Every item has been labelled.",
};

const entry = byId("entry");
const state = {
  mode: location.hash.slice(1) in PURPOSES ? location.hash.slice(1) : "teach",
  view: null,
  item: null, // What the user sees. It changes only by their doing, so that no key goes astray.
  keyed: [],
  selected: 0,
  isTyping: false, // After a slash, every key is text.
  isBusy: false,
  nActions: 0, // A poll that began before the latest action is out of date.
  steps: JSON.parse(sessionStorage.getItem(token) ?? "[]"), // For undo, also after a reload.
};

// Requests.

async function request(body) {
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(address(`/modes/${state.mode}`), options).catch(() => null);
  if (!response || response.status === 403) throw new Error(GONE);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Send an action, and move on once it is saved. Returns the new view, or null if it failed. */
async function act(body) {
  state.isBusy = true;
  state.nActions += 1;
  try {
    const view = await request(body);
    show(view, { movesOn: true });
    return view;
  } catch (error) {
    say([error.message], { isProblem: true });
    return null;
  } finally {
    state.isBusy = false;
    state.nActions += 1;
  }
}

async function poll() {
  const nActions = state.nActions;
  try {
    const view = await request();
    if (nActions === state.nActions && !state.isBusy) show(view, { movesOn: !state.item });
  } catch (error) {
    say([error.message], { isProblem: true });
  }
  const isWaiting = !state.item && state.view?.activity;
  setTimeout(poll, isWaiting ? WAITING_POLL_MILLISECONDS : POLL_MILLISECONDS);
}

// Actions.

async function answer(label) {
  if (state.isBusy || !state.item) return;
  const typed = entry.value;
  clearEntry(); // Now, since the next label may be typed before this one is saved.
  const view = await act({ action: "answer", row: state.item.row, label });
  if (!view) {
    entry.value = typed;
    showChoices();
    return;
  }
  const { label: saved, step } = view.saved;
  const name = userText("strong", saved === "?" ? "cannot tell" : saved);
  if (step === null) {
    say(["Another tab had already given that item ", name, ", which was kept."], { isProblem: true });
  } else {
    remember([...state.steps, step]);
    say(["Saved ", name, "."]);
  }
}

async function undo() {
  if (state.isBusy || !state.steps.length) return;
  clearEntry();
  const step = state.steps.at(-1);
  const view = await act({ action: "undo", step });
  remember(state.steps.slice(0, -1));
  if (view) say(["Undone."]);
}

function remember(steps) {
  state.steps = steps;
  sessionStorage.setItem(token, JSON.stringify(steps));
  byId("undo").disabled = !steps.length;
}

function pick(choice) {
  if (!choice.kind) answer(choice.label);
  else if (!state.isBusy) act({ action: "choose", kind: choice.kind });
}

function switchTo(mode) {
  if (state.isBusy) return;
  Object.assign(state, { mode, item: null });
  clearEntry();
  say([]);
  act();
}

function clearEntry() {
  entry.value = "";
  Object.assign(state, { selected: 0, isTyping: false });
}

// Drawing.

function say(parts, { isProblem = false } = {}) {
  fill(byId("message"), parts).classList.toggle("problem", isProblem);
}

function show(view, { movesOn }) {
  Object.assign(state, { view, mode: view.mode });
  document.title = `${view.data} · dxnv label`;
  fill(byId("data"), view.data, element("span.quiet", counted(view.rows, "row")));
  fill(byId("doubts"), view.doubts > 0 && count(view.doubts));
  fill(byId("purpose"), PURPOSES[view.mode]);
  if (location.hash !== `#${view.mode}`) history.replaceState(null, "", `#${view.mode}`);
  for (const tab of document.querySelectorAll("nav button")) {
    tab.setAttribute("aria-current", tab.dataset.mode === view.mode);
  }
  showProgress(view);
  if (movesOn) showItem(view.items[0] ?? null);
  else refreshGuess(view.items.find((one) => one.row === state.item.row));
  preload([state.item, ...view.items].filter(Boolean));
}

function showItem(item) {
  const { view } = state;
  const card = byId("item");
  const hadItem = Boolean(state.item);
  state.item = item;
  state.keyed = item ? keyedChoices(view, item) : [];
  preload(view.items);
  const ending = view.activity ? `${view.activity}…` : view.problem || ENDINGS[view.mode];
  fill(card, ...(item ? itemParts(item) : [element("p.ending", ending)]));
  card.scrollTop = 0;
  card.dataset.row = item?.row ?? "";
  entry.disabled = byId("cannot-tell").disabled = !item;
  showChoices();
  // On a touch screen, this would cover the choices with a keyboard.
  if ((item || hadItem) && !matchMedia("(pointer: coarse)").matches) entry.focus({ preventScroll: true });
}

/** Show a newer model's probabilities, unless that would change what any key means. */
function refreshGuess(item) {
  if (!item || entry.value || JSON.stringify(item.guess) === JSON.stringify(state.item.guess)) return;
  const keyed = keyedChoices(state.view, item);
  const meanings = (choices) => JSON.stringify(choices.map((one) => [one.key, one.text]));
  if (meanings(keyed) !== meanings(state.keyed)) return;
  Object.assign(state, { item, keyed });
  showChoices();
}

const isSearching = () => Boolean(state.item && entry.value.trim() && state.view.kind === "classes");

const offered = () =>
  isSearching() ? foundChoices(state.view, state.item, entry.value.trim()) : state.keyed;

function showChoices() {
  const { view, item } = state;
  const choices = offered();
  const highest = Math.max(...choices.map((one) => one.probability ?? 0));
  const buttons = choices.map((choice, at) => {
    const button = choiceButton(choice, {
      isSelected: isSearching() && at === state.selected,
      isLikeliest: !isSearching() && choice.probability === highest,
    });
    button.addEventListener("click", () => pick(choice));
    return button;
  });
  fill(byId("choices"), buttons);
  fill(byId("question"), item && question(view, item));
  byId("answer").dataset.size = view.kind === "classes" ? Math.min(Math.ceil(view.classes.length / 3), 3) : 0;
  const search = state.isTyping ? "Type a class" : "Type to find or add a class (or press /)";
  entry.placeholder = { classes: search, numbers: "Type a number" }[view.kind] ?? "Type a label";
  entry.inputMode = view.kind === "numbers" ? "decimal" : "text";
}

// Keys.

function submit({ isNew }) {
  const typed = entry.value.trim();
  if (isSearching() && !isNew) pick(offered()[state.selected]);
  else if (typed) answer(typed);
  else if (state.item?.label != null) answer(state.item.label);
}

/** What a key does, as a function; or nothing, if it is text or the browser's. */
function actionOf(event) {
  const { key } = event;
  const isBlank = !entry.value && !state.isTyping;
  const hasCommand = (event.ctrlKey && !event.altKey) || event.metaKey; // AltGr is Ctrl and Alt.
  if (hasCommand) return isBlank && key.toLowerCase() === "z" && !event.shiftKey && undo;
  if (event.altKey && !event.ctrlKey) return null;
  if (key === "Escape") return clearEntry;
  if (key === "Enter") return () => submit({ isNew: event.shiftKey });
  if (isSearching() && ["ArrowDown", "ArrowUp"].includes(key)) {
    const n = offered().length;
    return () => (state.selected = (state.selected + (key === "ArrowUp" ? n - 1 : 1)) % n);
  }
  if (!isBlank) return null;
  if (key === "ArrowLeft") return undo;
  if (key === "?") return () => answer("?");
  if (key === "/") return () => (state.isTyping = true);
  const choice = state.keyed.find((one) => one.key === key.toLowerCase());
  return choice && (() => pick(choice));
}

document.addEventListener("keydown", (event) => {
  const isPress = ["Enter", " "].includes(event.key) && event.target.matches("button, summary");
  if (event.isComposing || isPress || !state.view) return;
  const action = actionOf(event);
  if (action) {
    event.preventDefault();
    // A key that is held down would label items that nobody has seen.
    if (!event.repeat) action();
    showChoices();
  } else if (event.key.length === 1 && event.key !== " " && !event.ctrlKey && !event.metaKey) {
    entry.focus({ preventScroll: true });
  }
});

entry.addEventListener("input", () => {
  state.selected = 0;
  showChoices();
});
byId("cannot-tell").addEventListener("click", () => answer("?"));
byId("undo").addEventListener("click", undo);
for (const tab of document.querySelectorAll("nav button")) {
  tab.addEventListener("click", () => switchTo(tab.dataset.mode));
}
// Another tab may have labelled the item meanwhile.
document.addEventListener("visibilitychange", () => document.hidden || state.isBusy || act());

remember(state.steps);
poll();
