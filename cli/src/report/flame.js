// A click widens a flame graph's box to the whole graph. A click on the top box goes back.
addEventListener("click", ({ target }) => {
  const chosen = target.closest(".flame g");
  if (!chosen) return;
  const extent = (box) => ["fg:x", "fg:w"].map((name) => +box.children[1].getAttribute(name));
  const [start, span] = extent(chosen);
  const graph = chosen.parentNode;
  for (const box of graph.children) {
    const [title, rectangle, text] = box.children;
    const [x, width] = extent(box);
    const left = Math.max(0, (x - start) / span);
    const share = Math.min(1, (x + width - start) / span) - left;
    box.style.display = share > 0 ? "" : "none";
    if (share <= 0) continue;
    rectangle.setAttribute("x", `${100 * left}%`);
    rectangle.setAttribute("width", `${100 * share}%`);
    text.setAttribute("x", `${100 * left + 0.25}%`);
    const label = title.textContent.replace(/ \([^(]*\)$/, "");
    const letters = Math.floor((share * graph.viewBox.baseVal.width) / 7.44);
    const cut = letters < 3 ? "" : `${label.slice(0, letters - 2)}..`;
    text.textContent = label.length < letters ? label : cut;
  }
});
