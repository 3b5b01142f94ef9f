// Uses the report as a reader would, and replaces the page with what it saw, as JSON.
const errors = [];
addEventListener("error", (event) => errors.push(event.message));
addEventListener("securitypolicyviolation", (event) => errors.push(`blocked ${event.blockedURI}`));

addEventListener("load", async () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const view = async () => {
    await new Promise((resolve) => setTimeout(resolve, 100));
    return document.getElementById("resolution").textContent;
  };
  // Axes and grids are grey, so a pixel with colour belongs to a line.
  const hasLine = (figure) => {
    const canvas = figure.querySelector("canvas");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.some((red, at) => at % 4 === 0 && data[at + 3] > 200 && Math.abs(red - data[at + 2]) > 45);
  };
  const picture = (figure) => figure.querySelector("canvas").toDataURL();
  const plot = document.querySelector("#power .u-over");
  const mouse = (type, share) => {
    const box = plot.getBoundingClientRect();
    const place = { clientX: box.left + share * box.width, clientY: box.top + 20, movementX: 1 };
    plot.dispatchEvent(new MouseEvent(type, { ...place, bubbles: true, button: 0 }));
  };

  const views = { first: await view() };
  const drawn = all("figure").filter(hasLine);
  const before = drawn.map(picture);
  mouse("mousemove", 0.2);
  mouse("mousedown", 0.2);
  mouse("mousemove", 0.3);
  mouse("mouseup", 0.3);
  views.dragged = await view();
  const redrawn = drawn.filter((figure, index) => picture(figure) !== before[index]);
  mouse("dblclick", 0.5);
  views.reset = await view();
  document.querySelector("[data-days='7']").click();
  views.week = await view();
  document.querySelector("[data-move='1']").click();
  views.later = await view();

  const press = (key) => plot.closest("figure").dispatchEvent(new KeyboardEvent("keydown", { key }));
  press("d");
  views.day = await view();
  press("ArrowRight");
  views.nextHalf = await view();
  press("0");
  views.whole = await view();
  for (const type of ["pointerdown", "pointerup"]) {
    plot.dispatchEvent(new PointerEvent(type, { pointerType: "touch", clientX: plot.getBoundingClientRect().left + 100 }));
  }
  views.tapped = await view();

  const heading = all("#waits th button").find((button) => button.textContent === "Mean");
  heading?.click();
  const rows = [...(heading?.closest("table").querySelectorAll("tbody tr:not(.rest)") ?? [])];
  const addedWaits = rows.map((row) => Number(row.cells[heading.parentElement.cellIndex].dataset.value));

  dispatchEvent(new Event("beforeprint"));
  await view();
  const printedWidth = plot.closest("figure").querySelector("canvas").clientWidth;
  dispatchEvent(new Event("afterprint"));
  await view();

  const ids = (elements) => elements.map((element) => element.id);
  document.body.textContent = JSON.stringify({
    errors,
    views,
    addedWaits,
    printedWidth,
    drawn: ids(drawn),
    redrawn: ids(redrawn),
    sections: ids(all("section")),
    requests: performance.getEntriesByType("resource").length + all("[src], [href]").length,
    overflows: document.documentElement.scrollWidth > innerWidth,
  });
});
