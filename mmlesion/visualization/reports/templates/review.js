// Review of scan findings: slice navigation, accept/reject decisions (verdicts), and CSV export.
(() => {
  const toolbar = document.querySelector(".review");
  if (!toolbar) return;
  const findings = [...document.querySelectorAll(".finding")];
  const findingsByKey = Map.groupBy(findings, (finding) => finding.dataset.key); // duplicate scans have equal keys
  const VERDICT_PREFIX = "mmlesion-";
  const HISTORY_KEY = "mmlesion-history";
  const MIN_VISIBLE_PX = 80;
  const history = readHistory(); // [key, previous verdict] for each change in this tab
  let hasStorage = true;
  let current = null;

  function readHistory() {
    try {
      return (JSON.parse(sessionStorage.getItem(HISTORY_KEY)) ?? []).filter(([key]) => findingsByKey.has(key));
    } catch {
      return [];
    }
  }

  function setVerdict(key, verdict) {
    showVerdict(key, verdict);
    try {
      if (verdict) localStorage.setItem(VERDICT_PREFIX + key, verdict);
      else localStorage.removeItem(VERDICT_PREFIX + key);
      sessionStorage.setItem(HISTORY_KEY, JSON.stringify(history));
    } catch {
      hasStorage = false;
      toolbar.querySelector(".unsaved").hidden = false;
    }
    updateToolbar();
  }

  // All tabs share the storage, so it is read again whenever another may have changed it.
  function loadVerdicts() {
    try {
      for (const key of hasStorage ? findingsByKey.keys() : []) {
        const verdict = localStorage.getItem(VERDICT_PREFIX + key);
        showVerdict(key, ["accepted", "rejected"].includes(verdict) ? verdict : "");
      }
    } catch {
      hasStorage = false;
    }
    updateToolbar();
  }

  const getMarker = (finding) =>
    finding?.closest(".scan").querySelector(`.coronal [data-number="${finding.dataset.number}"]`);

  function showVerdict(key, verdict) {
    for (const finding of findingsByKey.get(key)) {
      if (finding.dataset.verdict === verdict) continue;
      finding.dataset.verdict = verdict;
      finding.querySelector(".verdict").textContent = verdict;
      finding.querySelector('[data-do="undo"]').disabled = !verdict;
      getMarker(finding)?.setAttribute("data-verdict", verdict);
    }
  }

  function updateToolbar() {
    const reviewedCount = findings.filter((finding) => finding.dataset.verdict).length;
    toolbar.querySelector("output").textContent = `${reviewedCount} of ${findings.length} findings judged`;
    toolbar.querySelector('[data-do="s"]').disabled = !reviewedCount;
    toolbar.querySelector('[data-do="u"]').disabled = !history.length;
  }

  function isOnScreen(finding) {
    if (!finding?.closest("details").open) return false;
    if (finding.classList.contains("enlarged")) return true;
    const { top, bottom } = finding.querySelector(".slices svg").getBoundingClientRect();
    const visibleTop = Math.max(top, toolbar.getBoundingClientRect().bottom, 0);
    return Math.min(bottom, innerHeight) - visibleTop >= MIN_VISIBLE_PX;
  }

  function selectFinding(finding) {
    if (current === finding) return;
    const wasEnlarged = current?.classList.contains("enlarged");
    for (const element of [current, getMarker(current)]) element?.classList.remove("current", "enlarged");
    current = finding;
    for (const element of [current, getMarker(current)]) element?.classList.add("current");
    current?.classList.toggle("enlarged", Boolean(wasEnlarged));
  }

  // The selection follows the viewport, so that a key press never changes a finding that is off screen.
  function selectOnScreen() {
    if (!isOnScreen(current)) selectFinding(findings.find(isOnScreen) ?? null);
  }

  function goToFinding(finding) {
    if (!finding) return;
    finding.closest("details").open = true;
    selectFinding(finding);
    finding.focus({ preventScroll: true });
    finding.scrollIntoView({ block: "nearest" });
  }

  function moveSelection(step) {
    const isBelowToolbar = (finding) => finding.closest("details").getBoundingClientRect().bottom > 0;
    goToFinding(current ? findings[findings.indexOf(current) + step] : findings.find(isBelowToolbar));
  }

  function toggleEnlarged(isEnlarged) {
    if (!current.classList.toggle("enlarged", isEnlarged)) goToFinding(current);
  }

  function setCurrentVerdict(verdict, shouldAdvance) {
    const { key, verdict: previous = "" } = current.dataset;
    history.push([key, previous]);
    setVerdict(key, verdict);
    if (shouldAdvance) moveSelection(1);
  }

  function undoLastVerdict() {
    if (!history.length) return;
    const [key, verdict] = history.pop();
    setVerdict(key, verdict);
    goToFinding(findingsByKey.get(key)[0]);
  }

  function scrollSlices(finding, step) {
    const figure = finding.querySelector(".slices");
    const slider = figure.querySelector("input");
    slider.value = Number(slider.value) + step;
    const view = figure.querySelector("svg").viewBox.baseVal;
    view.y = slider.value * view.height;
    figure.querySelector("output").textContent = figure.dataset.images.split(",")[slider.value];
  }

  function formatTable() {
    const rows = findings.flatMap((finding) =>
      JSON.parse(finding.dataset.rows).map(([image, lesion, center]) => ({
        image: `${finding.closest(".scan").dataset.patient},${image}`,
        verdict: finding.dataset.verdict,
        accepted: `${lesion},0,,`,
        rejected: `,,,,,,,0,${center}`,
        open: `${lesion},1,,`,
      })),
    );
    // A finding without a verdict is neither lesion nor background on the slices that are saved.
    const reviewedImages = new Set(rows.filter((row) => row.verdict).map((row) => row.image));
    const lines = rows.filter((row) => reviewedImages.has(row.image)).map((row) => `${row.image},${row[row.verdict || "open"]}`);
    return [toolbar.dataset.header, ...lines, ""].join("\n");
  }

  function saveVerdicts() {
    loadVerdicts();
    if (!findings.some((finding) => finding.dataset.verdict)) return;
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([formatTable()], { type: "text/csv" }));
    link.download = "verdicts.csv";
    link.click();
  }

  const findingActions = {
    a: (isKeyPress) => setCurrentVerdict("accepted", isKeyPress),
    r: (isKeyPress) => setCurrentVerdict("rejected", isKeyPress),
    undo: () => setCurrentVerdict("", false), // the button on a finding; U is for the last verdict
    e: () => toggleEnlarged(),
    enter: () => toggleEnlarged(),
    escape: () => toggleEnlarged(false),
    arrowleft: () => scrollSlices(current, -1),
    arrowright: () => scrollSlices(current, 1),
  };
  const pageActions = {
    arrowdown: () => moveSelection(1),
    arrowup: () => moveSelection(-1),
    j: () => moveSelection(1),
    k: () => moveSelection(-1),
    o: () => document.body.classList.toggle("no-outlines"),
    s: saveVerdicts,
    u: undoLastVerdict,
  };

  document.addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    const action = pageActions[key] ?? (key === "undo" ? undefined : findingActions[key]);
    const isForControl = key === "enter" && event.target.matches("button, summary");
    if (!action || isForControl || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    if (event.repeat && "aru".includes(key)) return;
    if (key in findingActions && !isOnScreen(current)) selectOnScreen();
    else action(true);
  });

  for (const finding of findings) {
    finding.addEventListener("focusin", () => selectFinding(finding));
    finding.addEventListener("input", () => scrollSlices(finding, 0));
    getMarker(finding)?.addEventListener("click", () => goToFinding(finding));
    for (const button of finding.querySelectorAll("button")) {
      button.addEventListener("click", () => {
        goToFinding(finding);
        findingActions[button.dataset.do](false);
      });
    }
    // Only a focused finding handles wheel events, so that the page still scrolls past the others.
    finding.querySelector(".slices svg").addEventListener("wheel", (event) => {
      if (finding !== current || !finding.matches(":focus-within, .enlarged")) return;
      event.preventDefault();
      scrollSlices(finding, Math.sign(event.deltaY));
    });
  }
  for (const button of toolbar.querySelectorAll("button")) {
    button.addEventListener("click", () => pageActions[button.dataset.do]());
  }
  for (const name of ["scroll", "resize", "toggle"]) addEventListener(name, selectOnScreen, true);
  for (const name of ["storage", "focus"]) addEventListener(name, loadVerdicts);
  loadVerdicts();
  selectOnScreen();
})();
