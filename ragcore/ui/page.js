// What Streamlit cannot do from Python: copy code, tidy the history, keep a turn in view, and save the slide as a picture.
// It is delivered inside HTML, so no "less than" sign may be followed by a letter.
if (!window.ragcore) {
  window.ragcore = true;

  document.addEventListener("click", async ({ target }) => {
    if (!target.matches(".rc-copy")) return;
    await navigator.clipboard.writeText(target.nextElementSibling.textContent);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  });

  // Streamlit adds a step to the history at every change of the address, and empties the address to change the page.
  // Back should undo one move by the user, so only a new page, user, collection or conversation is a step.
  const push = history.pushState.bind(history);
  const place = (url) => ["user", "collection", "conversation"].map((name) => url.searchParams.get(name)).join("/");
  history.pushState = (state, unused, address) => {
    const [from, to] = [new URL(location), new URL(address, location)];
    const isNewPage = to.pathname !== from.pathname;
    if (isNewPage) to.search = from.search;
    if (isNewPage || place(to) !== place(from)) push(state, unused, to);
    else history.replaceState(state, unused, to);
  };

  // The transcript follows the newest question, or else the inspected turn, until the reader scrolls or clicks in it.
  let followed, released;
  for (const kind of ["wheel", "touchmove", "pointerdown", "keydown"]) {
    const release = ({ target }) => (released ||= Boolean(target.closest?.(".st-key-transcript")));
    document.addEventListener(kind, release, { capture: true, passive: true });
  }

  function follow() {
    const box = document.querySelector(".st-key-transcript");
    const mark = box?.querySelector(".rc-pending") ?? box?.querySelector(".rc-inspected");
    if (mark?.id !== followed) [followed, released] = [mark?.id, false];
    if (!mark || released) return;
    const turn = mark.closest("[class*=st-key-turn_]").getBoundingClientRect();
    const frame = box.getBoundingClientRect();
    const above = turn.top - frame.top - 12;
    const below = turn.bottom - frame.bottom + 12;
    // An answer that is being written shows its end; any other turn shows its start, and as much more as fits.
    box.scrollTop += mark.matches(".rc-pending") ? box.scrollHeight : Math.min(above, Math.max(below, 0));
  }

  async function saveSlide(slide) {
    slide.classList.add("rc-saved");
    for (const part of slide.querySelectorAll(".rc-fit")) {
      for (let size = 100; size > 60 && part.scrollHeight > part.clientHeight; size -= 4) part.style.fontSize = `${size}%`;
      part.classList.toggle("rc-faded", part.scrollHeight > part.clientHeight + 2);
    }
    const make = (name) => document.createElementNS("http://www.w3.org/2000/svg", name);
    const [svg, frame, style] = ["svg", "foreignObject", "style"].map(make);
    for (const element of [svg, frame]) {
      element.setAttribute("width", slide.offsetWidth);
      element.setAttribute("height", slide.offsetHeight);
    }
    style.textContent = [...document.querySelectorAll("style")].find((s) => s.textContent.includes(".rc-slide")).textContent;
    frame.append(slide.cloneNode(true));
    svg.append(style, frame);

    const image = new Image();
    // XML cannot hold control characters, and users' text may.
    const xml = new XMLSerializer().serializeToString(svg).replace(/[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]/g, " ");
    image.src = `data:image/svg+xml,${encodeURIComponent(xml)}`;
    await image.decode();
    const canvas = Object.assign(document.createElement("canvas"), { width: 1920, height: 1080 });
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    Object.assign(document.createElement("a"), { href: canvas.toDataURL(), download: slide.title }).click();
  }

  // Polled, since a chart or a font that arrives late moves the page without any event.
  setInterval(() => {
    follow();
    document.querySelectorAll(".rc-slide:not(.rc-saved)").forEach(saveSlide);
  }, 100);
}
