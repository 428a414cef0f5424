// Forms become calls to the API, and parts of other pages are loaded in place. All HTML comes from the server.

const { api, pages } = document.body.dataset;
const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];

async function sendRequest(method, url, body, headers = { "Content-Type": "application/json" }) {
  const response = await fetch(url, { method, body, headers: { "X-Rematch-Page": "1", ...headers } });
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

async function fetchMain(url) {
  const response = await fetch(url);
  const main = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  if (!response.ok) throw new Error(main.querySelector("p").textContent);
  prepareContent(main);
  return main;
}

// Formats times in the browser's time zone, and labels cells with their column name for the stacked narrow layout.
function prepareContent(root) {
  const style = { dateStyle: "medium", timeStyle: "short" };
  for (const time of queryAll("time", root)) time.textContent = new Date(time.dateTime).toLocaleString([], style);
  for (const cell of queryAll(".scroller > table:not(.results) td", root)) {
    cell.dataset.column = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
  }
}

// Forms. Their fields hide properties of the same name, such as `dataset`, so attributes are read by name.

function parseFieldValue(field) {
  if (field.value === "") return null;
  if (field.dataset.as === "list") return field.value.split(",").map((part) => part.trim()).filter(Boolean);
  if (field.dataset.as !== "json") return field.value;
  try {
    return JSON.parse(field.value);
  } catch (error) {
    throw new Error(`${field.closest("label").firstChild.textContent.trim()}: ${error.message}`);
  }
}

// A field's name is its path in the body, or a {placeholder} in the route. Of `changes`, only what was edited is sent.
function buildFormRequest(form) {
  let [method, route] = form.getAttribute("data-route").split(" ");
  const body = {};
  for (const field of queryAll("[name]:not([type=file])", form)) {
    const isChange = field.name.startsWith("changes.");
    if (field.name.startsWith("{")) route = route.replace(field.name, encodeURIComponent(field.value));
    else if (isChange ? field.value !== field.defaultValue : field.value && (field.type !== "checkbox" || field.checked)) {
      const path = field.name.split(".");
      const key = path.pop();
      const parent = path.reduce((object, step) => (object[step] ??= {}), body);
      parent[key] = Array.isArray(parent[key]) ? [...parent[key], parseFieldValue(field)] : parseFieldValue(field);
    }
  }
  return { method, url: `${api}/${route}`, body };
}

async function sendForm(form, preview) {
  const { method, url, body } = buildFormRequest(form);
  const file = form.elements.file?.files[0];
  if (file) {
    const query = new URLSearchParams({ ...body, name: file.name, dry_run: preview });
    return { ...body, upload: await (await sendRequest(method, `${url}?${query}`, file, {})).json() };
  }
  const response = await sendRequest(method, url, JSON.stringify(preview ? { ...body, preview } : body));
  return response.status === 204 ? {} : (await response.json()).result;
}

async function updatePreview(form) {
  const previewOutput = form.querySelector(".account");
  const errorOutput = form.querySelector(".refusal");
  const button = form.querySelector(".buttons button");
  const previewToken = Symbol();
  form.previewToken = previewToken;
  let previewHtml = "";
  let errorMessage = "";
  button.disabled = true;
  try {
    if (form.checkValidity()) {
      const { upload, ...commandResult } = await sendForm(form, true);
      const url = `${pages}/account${upload ? "/upload" : ""}`;
      const response = await sendRequest("POST", url, JSON.stringify(upload ?? commandResult));
      previewHtml = await response.text();
    }
  } catch (error) {
    errorMessage = error.message;
  }
  if (form.previewToken !== previewToken) return;
  previewOutput.innerHTML = previewHtml;
  errorOutput.textContent = errorMessage;
  button.disabled = !previewHtml;
}

async function submitForm(form) {
  if (form.hasAttribute("data-sign-in")) {
    await sendRequest("POST", "/sign-in", null, { Authorization: `Bearer ${form.elements.key.value.trim()}` });
    return location.reload();
  }
  if (form.getAttribute("data-route")) {
    const result = await sendForm(form, false);
    const next = form.getAttribute("data-then").replace(/{(\w+)}/, (_, name) => encodeURIComponent(result[name]));
    return next ? location.assign(pages + next) : location.reload();
  }
  const url = `${form.action}?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`;
  const frame = form.closest("[data-frame]");
  return frame ? loadFrame(frame, url) : location.assign(url);
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (event.target.isSubmitting) return;
  event.target.isSubmitting = true;
  try {
    await submitForm(event.target);
  } catch (error) {
    event.target.querySelector(".refusal").textContent = error.message;
  }
  event.target.isSubmitting = false;
});

document.addEventListener("input", ({ target: { form } }) => {
  if (!form?.hasAttribute("data-preview")) return;
  form.previewToken = null;
  form.querySelector(".buttons button").disabled = true;
  clearTimeout(form.timer);
  form.timer = setTimeout(() => updatePreview(form), 250);
});

// Fragments of other pages

async function loadFrame(frame, url) {
  frame.replaceChildren(...(await fetchMain(url)).childNodes);
  frame.loadedUrl = url;
  if (frame.dataset.frame) frame.dataset.frame = url;
}

document.addEventListener("click", async (event) => {
  const control = event.target.closest("[data-opens], [data-close], [data-drawer], [data-into]");
  if (!control || event.metaKey || event.ctrlKey) return;
  const { into } = control.dataset;
  const frame = into ? document.getElementById(into) : into === "" && control.closest("[data-pane]");
  if (into === "" && !frame) return;
  event.preventDefault();
  if ("close" in control.dataset) return control.closest("dialog").close();
  if ("opens" in control.dataset) {
    control.nextElementSibling.showModal();
    return queryAll("form[data-preview]", control.nextElementSibling).forEach(updatePreview);
  }
  const drawer = document.getElementById("drawer");
  await loadFrame(frame || drawer.lastElementChild, control.href).catch(() => location.assign(control.href));
  return frame ? frame.scrollIntoView() : drawer.showModal();
});

function loadRow(row) {
  const pane = row.lastElementChild;
  if (row.open && row.dataset.loads) loadFrame(pane, pane.loadedUrl ?? row.dataset.loads);
}

document.addEventListener("toggle", ({ target }) => loadRow(target), true);

// During a run, only changed elements are replaced, which preserves the scroll position and open rows.

function mergeLiveElements(main) {
  for (const part of queryAll("[data-live]", main)) {
    const element = document.getElementById(part.id);
    if (!element || element.querySelector("dialog[open]") || (element.serverHtml ?? element.innerHTML) === part.innerHTML) continue;
    const focused = queryAll("a, button, [tabindex]", element).indexOf(document.activeElement);
    const open = queryAll("details", element).map((row) => row.open);
    element.serverHtml = part.innerHTML;
    element.replaceChildren(...part.childNodes);
    queryAll("details", element).forEach((row, index) => (row.open = open[index]));
    queryAll("a, button, [tabindex]", element)[focused]?.focus({ preventScroll: true });
    loadRow(element.parentElement);
  }
}

async function pollForUpdates() {
  let running = true;
  try {
    const main = await fetchMain(location.href);
    for (const frame of queryAll("[data-frame]")) mergeLiveElements(await fetchMain(frame.dataset.frame));
    mergeLiveElements(main);
    running = "running" in main.dataset || Boolean(document.querySelector("[data-live] dialog[open]"));
  } finally {
    if (running) setTimeout(pollForUpdates, 1000);
  }
}

prepareContent(document);
queryAll("form[data-preview]").filter((form) => !form.closest("dialog")).forEach(updatePreview);
queryAll("[data-frame]").forEach((frame) => loadFrame(frame, frame.dataset.frame));
if (document.querySelector("main[data-running]")) setTimeout(pollForUpdates, 500);
