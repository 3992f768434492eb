const body = document.querySelector("#results tbody");
const headings = [...document.querySelectorAll("#results th")];
const collator = new Intl.Collator(undefined, { numeric: true });

function compare(a, b) {
  const difference = a && b ? Number(a) - Number(b) : NaN;
  return Number.isNaN(difference) ? collator.compare(a, b) : difference;
}

headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const text = (row) => row.cells[column].textContent;
  body.append(...[...body.rows].sort((a, b) => sign * compare(text(a), text(b))));
}));

document.querySelector("#filter")?.addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/);
  let shown = 0;
  for (const row of body.rows) {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
    shown += row.hidden ? 0 : 1;
  }
  document.querySelector("#shown").textContent = `${shown} of ${body.rows.length}`;
});
