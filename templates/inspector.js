// Shows the values, the resource and the evidence of one point of the timeline. The pointer previews a point; a click
// or a key pins one. With neither, the inspector shows the point of the verdict.
const main = document.querySelector("main");
const slider = document.getElementById("time-slider");
const inspector = document.getElementById("inspector");
let timeline;
let defaultId;
let pinnedId = null;
// The position of the pointer as a percentage of the time axis, or null if the pointer is outside the plots.
let pointerPosition = null;
let renderedState;

function createElement(tagName, className, ...children) {
  const element = Object.assign(document.createElement(tagName), { className });
  element.append(...children);
  return element;
}

// Returns the index of the last point whose `field` is at most `value`, or 0 if there is none.
const findPointIndex = (field, value) => Math.max(0, timeline.points.findLastIndex((point) => point[field] <= value));

function getShownIndex() {
  return pointerPosition === null ? findPointIndex("id", pinnedId ?? defaultId) : findPointIndex("x", pointerPosition);
}

// Only a degraded regime has both a cause and a limiting resource.
const hasLimitingResource = (point) => point.resource && point.cause && point.regime !== "unknown";

function describeVerdict(point) {
  const headline = hasLimitingResource(point) ? `${point.regime} on ${point.resource.name}` : point.regime;
  return [headline, point.cause, point.condition && `condition ${point.condition}`].filter(Boolean).join(", ");
}

function createValueList(titles, values, ...leadingItems) {
  const createItem = (title, index) => createElement("span", "", createElement("span", "muted", title), ` ${values[index]} `);
  const knownItems = titles.map(createItem).filter((_, index) => values[index] !== "-");
  return createElement("span", "values", ...leadingItems, ...knownItems);
}

function renderPoint(point, isPinned) {
  const { resource } = point;
  const rows = createElement("dl", "");
  const addRow = (label, content) => rows.append(createElement("dt", "", label), createElement("dd", "", content));
  addRow("Node", createValueList(timeline.nodeTitles, point.node));
  if (resource) {
    const name = createElement("span", "", `${resource.kind} ${resource.name} `);
    addRow(hasLimitingResource(point) ? "Limiting" : "Busiest", createValueList(timeline.resourceTitles, resource.values, name));
  }
  addRow("Evidence", point.evidence);
  if (point.consumers) addRow("Consumers", point.consumers);
  const verdict = createElement("span", "regime", describeVerdict(point));
  const heading = createElement("p", "values", createElement("strong", "", `${point.time} `), verdict);
  if (isPinned) heading.append(createElement("span", "muted", " pinned"));
  inspector.className = point.regime;
  inspector.replaceChildren(heading, rows);
}

function updateInspector() {
  const index = getShownIndex();
  const point = timeline.points[index];
  slider.hidden = inspector.hidden = !point;
  if (!point) return;
  main.style.setProperty("--cursor-position", `${point.x}%`);
  main.style.setProperty("--cursor-width", `${timeline.pointWidth}%`);
  slider.ariaValueMax = timeline.points.length - 1;
  slider.ariaValueNow = index;
  // Rendering the same point again would clear a text selection, and make a screen reader repeat the text.
  const isPinned = pinnedId !== null && index === findPointIndex("id", pinnedId);
  const state = `${point.id} ${isPinned}`;
  if (state === renderedState) return;
  renderedState = state;
  slider.ariaValueText = `${point.time}: ${describeVerdict(point)}. ${point.evidence}`;
  renderPoint(point, isPinned);
}

function loadTimeline() {
  const element = document.getElementById("points");
  timeline = JSON.parse(element.textContent);
  defaultId = Number(element.dataset.defaultId);
  if (pinnedId < timeline.points[0]?.id || pinnedId > timeline.points.at(-1)?.id) pinnedId = null;
  updateInspector();
}

function pinPoint(index) {
  pinnedId = timeline.points[Math.min(Math.max(index, 0), timeline.points.length - 1)].id;
  pointerPosition = null;
  updateInspector();
}

// Returns the index of the nearest point in `direction` (1 or -1) at which the verdict changes, or else of the last
// point in that direction.
function findChangeIndex(startIndex, direction) {
  const { points } = timeline;
  let index = startIndex + direction;
  while (points[index] && points[index - 1] && describeVerdict(points[index]) === describeVerdict(points[index - 1])) {
    index += direction;
  }
  return index;
}

function getPointerPosition(event) {
  const bounds = event.target.closest("#time-slider, .time-series .area")?.getBoundingClientRect();
  return bounds ? (100 * (event.clientX - bounds.left)) / bounds.width : null;
}

slider.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const index = getShownIndex();
  const step = event.shiftKey ? 10 : 1;
  switch (event.key) {
    case "ArrowLeft":
    case "ArrowDown": pinPoint(index - step); break;
    case "ArrowRight":
    case "ArrowUp": pinPoint(index + step); break;
    case "PageUp": pinPoint(findChangeIndex(index, -1)); break;
    case "PageDown": pinPoint(findChangeIndex(index, 1)); break;
    case "Home": pinPoint(0); break;
    case "End": pinPoint(Infinity); break;
    case "Escape": pinnedId = pointerPosition = null; updateInspector(); break;
    default: return;
  }
  event.preventDefault();
});

main.addEventListener("pointermove", (event) => {
  pointerPosition = getPointerPosition(event);
  updateInspector();
});

main.addEventListener("pointerleave", () => {
  pointerPosition = null;
  updateInspector();
});

main.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-point-id]");
  const position = getPointerPosition(event);
  if (link) {
    event.preventDefault();
    pinPoint(findPointIndex("id", Number(link.dataset.pointId)));
    document.getElementById("history").scrollIntoView();
    slider.focus({ preventScroll: true });
  } else if (position !== null) {
    const index = findPointIndex("x", position);
    // A second click unpins the point, because a touch screen has no Escape key.
    pinnedId = timeline.points[index].id === pinnedId ? null : timeline.points[index].id;
    updateInspector();
    slider.focus({ preventScroll: true });
  }
});

slider.ariaValueMin = 0;
loadTimeline();
