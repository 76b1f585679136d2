"use strict";
const dialog = document.querySelector("dialog");

// A copy with its legend, which a subject's panel may keep out of view.
function whole(svg) {
  const copy = svg.cloneNode(true);
  copy.setAttribute("viewBox", `0 0 ${svg.viewBox.baseVal.width} ${svg.dataset.height}`);
  return copy;
}

function save(svg) {
  const copy = whole(svg);
  copy.setAttribute("width", svg.viewBox.baseVal.width);
  copy.setAttribute("height", svg.dataset.height);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([new XMLSerializer().serializeToString(copy)], { type: "image/svg+xml" }));
  link.download = svg.getAttribute("aria-label").replace(/[^\p{L}\p{N}-]+/gu, "_") + ".svg";
  link.click();
}

function enlarge(svg) {
  const heading = document.createElement("h3");
  heading.textContent = svg.getAttribute("aria-label");
  dialog.replaceChildren(heading, whole(svg));
  dialog.showModal();
}

document.addEventListener("click", ({ target }) => {
  const svg = target.closest("figure")?.querySelector(":scope > svg");
  if (dialog.open) dialog.close();
  else if (target.matches(".save")) save(svg);
  else if (svg?.contains(target)) enlarge(svg);
});
