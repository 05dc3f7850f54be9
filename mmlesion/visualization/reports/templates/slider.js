for (const run of document.querySelectorAll(".explorer")) {
  const stops = JSON.parse(run.dataset.stops);
  const lesionCount = Number(run.dataset.lesions), imageCount = Number(run.dataset.images);
  const slider = run.querySelector("input"), tiles = run.querySelectorAll("figure.lesion");
  const getElement = (name) => run.querySelector(`[data-part="${name}"]`);

  function updateExplorer() {
    const [threshold, truePositives, falsePositives, text] = stops[slider.value];
    const isAboveThreshold = (element) => "score" in element.dataset && Number(element.dataset.score) >= threshold;
    const texts = {
      threshold: text,
      tp: truePositives.toLocaleString("en"),
      fn: (lesionCount - truePositives).toLocaleString("en"),
      fp: falsePositives.toLocaleString("en"),
      sensitivity: lesionCount ? (truePositives / lesionCount).toFixed(3) : "-",
      rate: (falsePositives / imageCount).toFixed(2),
    };
    for (const [name, text] of Object.entries(texts)) getElement(name).textContent = text;
    for (const mark of run.querySelectorAll("[data-score]:not(.lesion)")) {
      mark.classList.toggle("off", !isAboveThreshold(mark));
    }
    for (const tile of tiles) {
      if (isAboveThreshold(tile)) getElement("hits").append(tile);
      else getElement("misses").prepend(tile);
    }
    for (const group of run.querySelectorAll(".group")) {
      group.querySelector("output").textContent = group.querySelectorAll("figure:not(.off)").length;
    }
  }
  slider.addEventListener("input", updateExplorer);
  updateExplorer();
}

// Browsers do not print the content of closed sections.
let closedSections = [];
addEventListener("beforeprint", () => {
  closedSections = [...document.querySelectorAll("details:not([open])")];
  for (const section of closedSections) section.open = true;
});
addEventListener("afterprint", () => {
  for (const section of closedSections) section.open = false;
});
