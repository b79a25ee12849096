// Filters and paginates the row lists. Without this script, the page shows every row.
"use strict";
const PAGE_SIZE = 50;
document.documentElement.classList.add("scripted");

function initializeList(list) {
  const rows = [...list.querySelectorAll(".row")];
  const statusButtons = list.querySelectorAll("button[data-status]");
  const [search, output, tagButton, moreButton] = ["input", "output", ".tag", ".more"].map((selector) =>
    list.querySelector(selector),
  );
  const filter = { status: "", tag: "" };
  let searchTexts;
  let matchingRows = [];
  let shownCount = 0;

  function showNextPage() {
    const page = matchingRows.slice(shownCount, shownCount + Math.max(PAGE_SIZE, shownCount));
    for (const row of page) row.classList.add("shown");
    shownCount += page.length;
    moreButton.hidden = shownCount === matchingRows.length;
    output.value = matchingRows.length
      ? `Showing ${shownCount.toLocaleString("en")} of ${matchingRows.length.toLocaleString("en")}`
      : "No row matches";
    return page;
  }

  function applyFilter(changes) {
    Object.assign(filter, changes);
    const query = search.value.trim().toLowerCase();
    if (query) searchTexts ??= rows.map((row) => row.firstElementChild.textContent.toLowerCase());
    for (const row of matchingRows.slice(0, shownCount)) row.classList.remove("shown");
    matchingRows = rows.filter(
      ({ dataset }, index) =>
        (!filter.status || dataset.status === filter.status) &&
        (!filter.tag || dataset.tags.split(" ").includes(filter.tag)) &&
        (!query || searchTexts[index].includes(query)),
    );
    for (const button of statusButtons) button.ariaPressed = button.dataset.status === filter.status;
    tagButton.hidden = !filter.tag;
    shownCount = 0;
    showNextPage();
    if (changes && list.getBoundingClientRect().top < 0) list.scrollIntoView();
  }

  for (const button of statusButtons) {
    button.addEventListener("click", () => applyFilter({ status: button.dataset.status }));
  }
  for (const button of list.closest("section").querySelectorAll("button[data-tag]")) {
    button.addEventListener("click", () => {
      search.value = "";
      tagButton.textContent = `${button.value} ✕`;
      tagButton.ariaLabel = `Remove the filter ${button.value}`;
      applyFilter({ status: "", tag: button.dataset.tag });
      list.scrollIntoView();
      tagButton.focus();
    });
  }
  tagButton.addEventListener("click", () => {
    applyFilter({ tag: "" });
    statusButtons[0].focus();
  });
  search.addEventListener("input", () => applyFilter({}));
  moreButton.addEventListener("click", () => showNextPage()[0].firstElementChild.focus());
  applyFilter();
  list.classList.add("ready");
}

document.addEventListener("DOMContentLoaded", () => document.querySelectorAll(".list").forEach(initializeList));
