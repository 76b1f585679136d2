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

function show(title, content) {
  const heading = document.createElement("h3");
  heading.textContent = title;
  dialog.replaceChildren(heading, content);
  dialog.showModal();
}

function trace(link) {
  const lineage = document.querySelector(link.hash).cloneNode(true);
  const data = link.parentElement.querySelector(".data");
  lineage.removeAttribute("id");
  if (data) {
    const path = decodeURIComponent(data.getAttribute("href"));
    lineage.querySelector(".file").textContent = /^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
  }
  show(`Lineage of ${link.closest("article").querySelector("h3").textContent}`, lineage);
}

document.addEventListener("click", (event) => {
  const { target } = event;
  const svg = target.closest("figure")?.querySelector(":scope > svg");
  if (dialog.open) {
    if (target.closest("a") || !target.closest("dialog > div")) dialog.close();
  } else if (target.matches(".trace")) {
    event.preventDefault();
    trace(target);
  } else if (target.matches(".save")) {
    save(svg);
  } else if (svg?.contains(target)) {
    show(svg.getAttribute("aria-label"), whole(svg));
  }
});
