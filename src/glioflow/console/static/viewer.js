// The server renders each slice. This script keeps at most one request in flight per plane.

const form = document.getElementById("viewer");
const status = form.querySelector("[role=status]");
const planes = [...form.querySelectorAll("[data-plane]")].map((figure) => ({
  name: figure.dataset.plane,
  axis: Number(figure.dataset.axis),
  frame: figure.dataset.frame.split(" ").map(Number),
  picture: figure.querySelector(".picture"),
  image: figure.querySelector("img"),
  slider: figure.querySelector("input"),
  label: figure.querySelector("output"),
}));
const countSlices = (plane) => Number(plane.slider.max) + 1;
// The planes that cut a picture across and down. The head's top is up, so its slices count upwards.
const getCrossingPlanes = (plane) => planes.filter((item) => item !== plane).sort((a, b) => a.axis - b.axis);
const toDisplayPosition = (other, position) => (other.axis === 2 ? countSlices(other) - position : position);

function getSliceUrl(plane) {
  const query = new URLSearchParams(new FormData(form));
  query.delete("crosshair");
  return `${form.dataset.source}&${query}&plane=${plane.name}&index=${plane.slider.value}`;
}

async function drawPlane(plane) {
  if (plane.picture.ariaBusy || plane.shown === getSliceUrl(plane)) return;
  const url = (plane.shown = getSliceUrl(plane));
  const statusTimer = setTimeout(() => {
    status.textContent = url.includes("overlay=gradcam") ? "Computing Grad-CAM…" : "Loading…";
  }, 400);
  plane.picture.ariaBusy = "true";
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error((await response.json()).error);
    const old = plane.image.src;
    plane.image.src = URL.createObjectURL(await response.blob());
    await plane.image.decode();
    URL.revokeObjectURL(old);
    status.textContent = "";
    plane.picture.classList.remove("stale");
  } catch (error) {
    // The last picture must not pass for the one that the controls describe.
    plane.picture.classList.add("stale");
    status.textContent = error.message;
  }
  clearTimeout(statusTimer);
  plane.picture.ariaBusy = null;
  drawPlane(plane);
}

function updatePlanes() {
  for (const plane of planes) {
    plane.label.value = `${plane.slider.value} / ${plane.slider.max}`;
    getCrossingPlanes(plane).forEach((other, i) => {
      const position = toDisplayPosition(other, other.slider.valueAsNumber + 0.5);
      const fraction = (position - plane.frame[i]) / (plane.frame[i + 2] - plane.frame[i]);
      plane.picture.style.setProperty(["--x", "--y"][i], `${100 * fraction}%`);
    });
    drawPlane(plane);
  }
}

let active = planes[0];
for (const plane of planes) {
  plane.picture.addEventListener("pointerenter", () => (active = plane));
  plane.picture.addEventListener("wheel", (event) => {
    event.preventDefault();
    plane.slider.valueAsNumber -= Math.sign(event.deltaY);
    updatePlanes();
  }, { passive: false });
  plane.picture.addEventListener("click", (event) => {
    const box = plane.picture.getBoundingClientRect();
    const fractions = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    getCrossingPlanes(plane).forEach((other, i) => {
      const position = plane.frame[i] + fractions[i] * (plane.frame[i + 2] - plane.frame[i]);
      other.slider.value = Math.floor(toDisplayPosition(other, position));
    });
    plane.slider.focus({ preventScroll: true });
    updatePlanes();
  });
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  const { overlay, outline, crosshair } = form.elements;
  const modalities = form.querySelectorAll("[name=modality]");
  const key = event.key.toLowerCase(), step = { arrowup: 1, arrowdown: -1 }[key];
  if (step && !event.target.matches("input")) active.slider.valueAsNumber += step;
  else if (/^[1-4]$/.test(key)) (modalities[key - 1] ?? {}).checked = true;
  else if (key === "o") {
    // Grad-CAM takes seconds the first time, so the key goes round the masks alone.
    const masks = [...overlay].filter((item) => item.value !== "gradcam");
    masks[(masks.findIndex((item) => item.checked) + 1) % masks.length].checked = true;
  } else if (key === "t") outline?.click();
  else if (key === "c") crosshair.click();
  else return;
  event.preventDefault();
  updatePlanes();
});
form.addEventListener("input", updatePlanes);
form.addEventListener("submit", (event) => event.preventDefault());
updatePlanes();
