// Keeps pages fresh and adds a few comforts. Every page works without it.

const REFRESH_MS = 2000;
const DEADLINE_MS = 10_000;

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? `${node.tagName} ${node.getAttribute("data-key")}` : node.nodeName;
}

/**
 * Changes only what differs, so that focus, a selection and typed text stay. An element never takes the
 * place of one with another `data-key`: the button under a finger must not become another event's.
 * @param {Node} shown
 * @param {Node} fresh
 */
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  // Moving a node would take its focus, so those that stay are left where they are.
  const old = [...shown.childNodes];
  for (const child of [...fresh.childNodes]) {
    const reach = child instanceof Element ? old : old.slice(0, 1);
    const at = reach.findIndex((node) => keyOf(node) === keyOf(child));
    const passed = old.splice(0, at + 1);
    const same = passed.pop();
    for (const node of passed) node.remove();
    if (same) patch(same, child);
    else shown.insertBefore(child, old[0] ?? null);
  }
  for (const node of old) node.remove();
}

/** @returns {Promise<string>} why the page could not be refreshed, or nothing */
async function refresh() {
  let response, fresh;
  try {
    const headers = { "counterfoil-refresh": "1" };
    response = await fetch(location.href, { headers, signal: AbortSignal.timeout(DEADLINE_MS) });
    fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return "Counterfoil does not answer.";
  }
  if (response.status === 401) return "Your login has ended. Reload the page to log in again.";
  if (document.getElementById("failure")) {
    if (response.ok) location.reload();
    return "";
  }
  if (!response.ok) {
    return `${fresh.querySelector("#failure")?.textContent ?? `The server answered ${response.status}`}.`;
  }
  for (const part of document.querySelectorAll("[data-live]")) {
    const replacement = fresh.getElementById(part.id);
    if (replacement) patch(part, replacement);
  }
  document.title = fresh.title;
  return "";
}

/** @param {HTMLElement} lost where to say that the page is out of date */
async function keepFresh(lost) {
  let [freshAt, took] = [new Date(), 0];
  for (;;) {
    // A page that is slow to make is asked for less often.
    await new Promise((wake) => setTimeout(wake, Math.min(Math.max(REFRESH_MS, 5 * took), DEADLINE_MS)));
    if (document.hidden) continue;
    const started = performance.now();
    const trouble = await refresh();
    took = performance.now() - started;
    if (!trouble) freshAt = new Date();
    const words = trouble && `${trouble} This page is as it was at ${freshAt.toISOString().slice(11, 19)} UTC.`;
    if (lost.textContent !== words) lost.textContent = words;
    document.body.classList.toggle("stale", Boolean(trouble));
  }
}

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("find");
  const isTyping = event.target instanceof Element && event.target.matches("input, select, textarea");
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search?.focus();
  } else if (event.key === "Escape" && event.target === search) {
    search?.blur();
  }
});

// Times are shown in UTC. Pointing at one tells the local time.
document.addEventListener("pointerover", ({ target }) => {
  if (target instanceof HTMLTimeElement) {
    target.title = new Date(target.dateTime).toLocaleString(undefined, { dateStyle: "full", timeStyle: "long" });
  }
});

// Empty filters stay out of the address, which people pass on.
document.addEventListener("formdata", ({ target, formData }) => {
  if (!(target instanceof HTMLFormElement) || target.method !== "get") return;
  for (const [name, value] of [...formData]) {
    if (value === "") formData.delete(name);
  }
});

const lost = document.getElementById("lost");
if (lost && document.querySelector("[data-live]")) {
  document.body.classList.add("live");
  void keepFresh(lost);
}
