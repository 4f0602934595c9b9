// Form submission that retains input on errors, live page updates, and drag-and-drop uploads.

const POLL_INTERVAL_SECONDS = 2;

function showError(form, text) {
  form.querySelector("[role=alert]")?.remove();
  if (!text) return;
  const notice = Object.assign(document.createElement("p"), {
    className: "notice bad message", role: "alert", textContent: text,
  });
  form.append(notice);
  notice.scrollIntoView({ block: "nearest" });
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  const fields = new FormData(form);
  const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  showError(form, "");
  form.ariaBusy = "true";
  try {
    const response = await fetch(form.action, { method: "POST", body });
    if (response.redirected) return location.assign(response.url);
    const unexpected = { error: "Something unexpected failed. The console's terminal says what." };
    showError(form, (await response.json().catch(() => unexpected)).error);
  } catch {
    showError(form, "The console is not responding. Is `glioflow ui` still running?");
  } finally {
    form.ariaBusy = null;
  }
});

// A part marked data-live is replaced whenever the server renders it differently.
let renderedHtml = document.querySelector("[data-live]")?.outerHTML;

function replaceSection(current, updated) {
  const inUse = current.querySelector("[aria-busy], [role=alert]") || !getSelection().isCollapsed;
  if (!updated || updated.outerHTML === renderedHtml || inUse) return;
  renderedHtml = updated.outerHTML;
  const listFocusable = (section) => [...section.querySelectorAll("a, button, summary, [tabindex]")];
  const focused = document.activeElement, focusIndex = listFocusable(current).indexOf(focused);
  const log = current.querySelector("#log"), scrolled = log?.querySelector("pre").scrollTop;
  current.replaceWith(updated);
  if (log?.open) {
    updated.querySelector("#log").open = true;
    updated.querySelector("#log pre").scrollTop = scrolled;
  }
  if (focusIndex < 0) return;
  const counterpart = focused.id ? document.getElementById(focused.id) : listFocusable(updated)[focusIndex];
  // Focus must not land on another button than the one that the user was about to press.
  if (focused.id || counterpart?.textContent === focused.textContent) counterpart?.focus({ preventScroll: true });
}

async function pollLiveSection() {
  for (let section; (section = document.querySelector("[data-live]")); ) {
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_SECONDS * 1000));
    if (document.hidden) continue;
    const text = await fetch(location.pathname + location.search).then((a) => a.text(), () => null);
    document.getElementById("offline").hidden = text !== null;
    replaceSection(section, new DOMParser().parseFromString(text, "text/html").getElementById(section.id));
  }
}
pollLiveSection();

const scans = document.getElementById("scans");
if (scans) {
  const markChosen = () => {
    for (const input of scans.querySelectorAll("[type=file]")) input.classList.toggle("chosen", input.files.length > 0);
  };
  scans.addEventListener("change", markChosen);
  window.addEventListener("pageshow", markChosen);
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", async (event) => {
    const files = [...event.dataTransfer.files];
    if (files.length === 1 && event.target.type === "file") return;
    event.preventDefault();
    const body = new URLSearchParams(files.map((file) => ["name", file.name]));
    const roles = await (await fetch("/segment/roles", { method: "POST", body })).json();
    const unmatched = [];
    files.forEach((file, index) => {
      const role = roles[index], transfer = new DataTransfer();
      if (!role || roles.filter((other) => other === role).length > 1) return unmatched.push(file.name);
      transfer.items.add(file);
      if (scans.elements[role]) scans.elements[role].files = transfer.files; // A mask has no input field.
    });
    markChosen();
    const advice = "Drop one case at a time, or choose each scan in its own field.";
    showError(scans, unmatched.length && `No modality was recognised for ${unmatched.join(", ")}. ${advice}`);
  });
}
