const table = document.getElementById("classes");
const body = table.tBodies[0];
const headings = [...table.tHead.rows[0].cells];
const collator = new Intl.Collator(undefined, { numeric: true });

headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const was = heading.getAttribute("aria-sort");
  const ascending = was ? was === "descending" : column === 0;
  const text = (row) => row.cells[column].textContent;
  const number = (row) => Number(text(row).replaceAll(",", ""));
  const compare = column ? (a, b) => number(a) - number(b) : (a, b) => collator.compare(text(a), text(b));
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  body.replaceChildren(...[...body.rows].sort((a, b) => (ascending ? compare(a, b) : compare(b, a))));
  table.parentElement.scrollTop = 0;
}));

document.getElementById("find").addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const row of body.rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  const none = [...body.rows].every((row) => row.hidden);
  document.getElementById("no-match").textContent = none ? `No class matches "${event.target.value.trim()}".` : "";
  table.parentElement.scrollTop = 0;
});
