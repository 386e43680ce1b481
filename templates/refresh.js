// Fetches the page every two seconds, also in a hidden tab and while paused, because the tab title shows the regime.
const REFRESH_INTERVAL_MS = 2000;
const FETCH_TIMEOUT_MS = 5000;
const errorBanner = document.getElementById("lost");
const pauseButton = document.getElementById("pause");
const pauseNotice = document.getElementById("pause-notice");
let refreshTimer = setTimeout(refreshPage, REFRESH_INTERVAL_MS);
// The sentence that explains why the page is paused, or null while the page updates.
let pauseReason = null;
let previousSampleMs = defaultId;

const getVerdictHeading = (page) => page.querySelector("main > #verdict > h2")?.textContent;
const getCause = (page) => page.querySelector("#verdict .cause")?.textContent;

async function fetchPage() {
  // Not location.href: fetch refuses a URL that contains a user name and a password.
  const url = location.origin + location.pathname + location.search;
  const response = await fetch(url, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // A proxy's login page, or another program on the port, can respond with 200 too.
  if (!response.ok || !getVerdictHeading(page)) throw new Error(`response ${response.status} has an error status or no #verdict heading`);
  return page;
}

function isSelected(section) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(section, true);
}

// A section with selected text is kept and marked as paused, so that the text can be copied. A new verdict updates
// every section.
function updateSections(page) {
  const isSameVerdict = getVerdictHeading(page) === getVerdictHeading(document) && getCause(page) === getCause(document);
  const pausedSections = isSameVerdict ? [...main.children].filter(isSelected) : [];
  const focusedSection = document.activeElement.closest("main > section");
  patchChildren(main, page.querySelector("main"), pausedSections);
  for (const section of pausedSections) section.classList.add("paused");
  // If the focused row has expired, the focus moves to its section instead of the start of the document.
  if (focusedSection?.isConnected && document.activeElement === document.body) {
    focusedSection.tabIndex = -1;
    focusedSection.focus({ preventScroll: true });
  }
  loadTimeline();
  main.dataset.refreshed = Date.now();
}

function setPauseReason(reason) {
  pauseReason = reason;
  pauseButton.textContent = reason ? "Resume" : "Pause";
  pauseNotice.hidden = !reason;
  pauseNotice.firstElementChild.textContent = reason;
}

function applyPage(page) {
  // `replay --serve` clears its history when it restarts, which would erase the run that the user is reading.
  const sampleMs = Number(page.getElementById("points").dataset.defaultId);
  if (main.hasAttribute("data-replay") && sampleMs < previousSampleMs && !pauseReason) {
    setPauseReason("The replay has restarted. This page keeps the previous run.");
  }
  previousSampleMs = sampleMs;
  if (!pauseReason) return updateSections(page);
  const text = `${pauseReason} Current verdict: ${getVerdictHeading(page)}.`;
  if (pauseNotice.firstElementChild.textContent !== text) pauseNotice.firstElementChild.textContent = text;
}

async function refreshPage() {
  refreshTimer = null;
  try {
    const page = await fetchPage();
    applyPage(page);
    document.title = page.title;
    errorBanner.hidden = true;
  } catch {
    document.title = document.title.replace(/^[^·]*/, "no response ");
    errorBanner.hidden = false;
  }
  refreshTimer = setTimeout(refreshPage, REFRESH_INTERVAL_MS);
}

function refreshImmediately() {
  // Without a timer, a request is already in progress.
  if (refreshTimer === null) return;
  clearTimeout(refreshTimer);
  refreshPage();
}

function togglePause() {
  setPauseReason(pauseReason ? null : "This page is paused.");
  pauseButton.focus({ preventScroll: true });
  refreshImmediately();
}

pauseButton.hidden = false;
pauseButton.addEventListener("click", togglePause);
pauseNotice.querySelector("button").addEventListener("click", togglePause);

// Browsers delay the timers of a hidden tab by up to a minute.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) refreshImmediately();
});
