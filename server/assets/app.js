// What the pages do beyond their HTML: local times, live updates and live output.
// Every page and form works without it.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const showsUtc = () => localStorage.getItem("hostq-utc") === "yes";

function showTimes(root) {
  // Swedish dates are written 2026-12-25 16:10:00.
  const timeZone = showsUtc() ? "UTC" : undefined;
  const format = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium", timeZone });
  const today = format.format(new Date()).slice(0, 10);
  for (const time of all("time", root)) {
    time.textContent = format.format(new Date(time.dateTime)).replace(today, "today") + (timeZone ? " UTC" : "");
  }
  for (const button of all("#zone", root)) button.textContent = showsUtc() ? "Times: UTC" : "Times: local";
}

/** Makes `old` like `fresh` with the fewest changes, so that focus, scrolling and unfolded parts stay. */
function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const keyOf = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? node.dataset?.key ?? ""}`;
  const unused = new Map();
  for (const node of [...old.childNodes].reverse()) {
    const key = keyOf(node);
    (unused.get(key) ?? unused.set(key, []).get(key)).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [unused.get(keyOf(node))?.pop(), node]);
  for (const node of [...unused.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) update(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

function sayOfConnection(text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad", textContent: text });
  document.getElementById("connection").replaceChildren(...(text ? [notice] : []));
}

let refreshed = new Date();
let isRefreshing = false;
let isStale = false;

async function refresh() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  try {
    // Rows must not move while someone is selecting them.
    while (isStale && !document.querySelector("input[name=id]:checked")) {
      isStale = false;
      const response = await fetch(location.href, { headers: { Accept: "text/html", "Hostq-Refresh": "yes" } });
      if (response.status === 401) return location.reload();
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const [main, old] = [page.getElementById("main"), document.getElementById("main")];
      if (!main) throw new Error("a proxy has answered in the server's place");
      if (!response.ok && old.querySelector("#facts, table, .tiles")) {
        throw Object.assign(new Error(), { cause: main.querySelector(":scope > .notice").textContent });
      }
      showTimes(main);
      update(old, main);
      document.title = page.title;
      refreshed = new Date();
      sayOfConnection("");
      followOutputs();
    }
  } catch (error) {
    const why = error.cause ?? "the server cannot be reached";
    sayOfConnection(`This is the page as of ${refreshed.toLocaleTimeString()}, since ${why}. It is being tried again.`);
  } finally {
    isRefreshing = false;
  }
}

/** Holds a stream open only while the tab is visible, since a browser has six connections for a server. */
function listen(address, { onopen, onmessage, onerror }) {
  let source, isOver;
  const connect = () => {
    source?.close();
    if (document.hidden || isOver) return;
    source = Object.assign(new EventSource(address), { onopen, onmessage });
    source.onerror = () => {
      onerror();
      // The browser gives up after any answer but 200.
      if (source.readyState === EventSource.CLOSED) setTimeout(connect, 2000);
    };
  };
  document.addEventListener("visibilitychange", connect);
  addEventListener("pagehide", () => source?.close());
  addEventListener("pageshow", (event) => event.persisted && connect());
  connect();
  return () => {
    isOver = true;
    source.close();
  };
}

const followed = new WeakSet();

function followOutputs() {
  for (const box of all("[data-follow]").filter((box) => !followed.has(box))) {
    followed.add(box);
    const [output, note] = [box.querySelector("pre"), box.querySelector(".hint")];
    let startsAnew;
    const stop = listen(box.dataset.follow, {
      onopen: () => ([startsAnew, note.textContent] = [true, ""]),
      onerror: () => (note.textContent = "The live output is not connected. It is being tried again."),
      onmessage: ({ data }) => {
        const { pieces, end } = JSON.parse(data);
        if (!pieces) {
          note.textContent = end;
          return stop();
        }
        const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 40;
        if (startsAnew) output.replaceChildren();
        startsAnew = false;
        for (const [className, textContent] of pieces) {
          output.append(Object.assign(document.createElement("span"), { className, textContent }));
        }
        if (isAtEnd) output.scrollTop = output.scrollHeight;
      },
    });
  }
}

function showMatchingHosts(target, line) {
  let timer;
  const ask = async () => {
    const asked = target.value;
    const answer = await fetch(`run/hosts?${new URLSearchParams({ target: asked })}`);
    const shown = new DOMParser().parseFromString(answer.ok ? await answer.text() : "", "text/html");
    if (asked === target.value) line.replaceChildren(...shown.body.childNodes);
  };
  target.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(ask, 200);
  });
  if (target.value && !document.querySelector("#preview .notice")) ask();
}

document.addEventListener("click", ({ target }) => {
  if (target.id === "zone") {
    localStorage.setItem("hostq-utc", showsUtc() ? "no" : "yes");
    showTimes(document);
  } else if (target.id === "all") {
    for (const box of all("input[name=id]")) box.checked = target.checked;
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[name=q]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

// Keeps the address short, and has a typed time mean the same to everyone who gets the link.
document.querySelector("#filters")?.addEventListener("formdata", ({ formData }) => {
  const filled = [...formData].filter(([, value]) => value.trim());
  for (const name of new Set(formData.keys())) formData.delete(name);
  for (const [name, value] of filled) {
    const [, day, clock] = value.trim().match(/^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:[\d:]+))?$/) ?? [];
    const time = new Date(`${day}T${clock ?? "00:00"}${showsUtc() ? "Z" : ""}`);
    const isTime = ["since", "until"].includes(name) && day && !Number.isNaN(time.getTime());
    formData.append(name, isTime ? time.toISOString().replace(".000", "") : value);
  }
});

showTimes(document);
followOutputs();
if ("live" in document.body.dataset) listen("events", { onmessage: refresh, onerror: refresh });
if (document.getElementById("matching")) {
  showMatchingHosts(document.querySelector("input[name=target]"), document.getElementById("matching"));
}
