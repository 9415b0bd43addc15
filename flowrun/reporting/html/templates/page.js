const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;

// Sort the table by the column of `header`. A second call reverses the order.
function sortTable(header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const cell of header.parentNode.cells) cell.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

  function compareRows(firstRow, secondRow) {
    const firstCell = firstRow.cells[header.cellIndex];
    const secondCell = secondRow.cells[header.cellIndex];
    if (header.cellIndex === 0) return sign * compareNames(firstCell.textContent, secondCell.textContent);
    const firstValue = firstCell.dataset.value;
    const secondValue = secondCell.dataset.value;
    if (firstValue && secondValue) return sign * (firstValue - secondValue);
    return !firstValue - !secondValue; // missing values go last in both orders
  }

  const body = header.closest("table").tBodies[0];
  body.append(...[...body.rows].sort(compareRows));
}

// Dim all curves of the chart except those of entry `index` in `legend`, or none if `index` is null.
function highlightCurves(legend, index) {
  for (const curve of legend.closest("figure").querySelectorAll("[id^=curve-]"))
    curve.classList.toggle("dimmed", index !== null && !curve.id.startsWith(`curve-${index}-`));
}

for (const header of document.querySelectorAll(".sortable thead th")) header.onclick = () => sortTable(header);
for (const legend of document.querySelectorAll(".legend"))
  [...legend.children].forEach((entry, index) => {
    for (const type of ["mouseenter", "focus"]) entry.addEventListener(type, () => highlightCurves(legend, index));
    for (const type of ["mouseleave", "blur"]) entry.addEventListener(type, () => highlightCurves(legend, null));
  });
for (const image of document.images) image.onclick = () => image.parentNode.classList.toggle("enlarged");
