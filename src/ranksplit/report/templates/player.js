const getElement = (id) => document.getElementById(id);
const [scrubber, play, timeline, cursor] = ["scrubber", "play", "timeline", "cursor"].map(getElement);
const slides = JSON.parse(getElement("slides").textContent);
const panels = document.querySelectorAll("[data-panel]");
const [xMin, xMax] = [Number(scrubber.min), Number(scrubber.max)];
let slideIndex = Number(getElement("slides").dataset.index);
let timer = null;
slides[slideIndex].images = Array.from(panels, (panel) => panel.src);

function showSlide(index) {
  slideIndex = Math.min(Math.max(index, 0), slides.length - 1);
  const { images, label, position } = slides[slideIndex];
  panels.forEach((panel, i) => (panel.src = images[i]));
  getElement("label").textContent = label;
  scrubber.value = position;
  scrubber.setAttribute("aria-valuetext", label);
  if (cursor) cursor.style.left = `${(100 * (position - xMin)) / (xMax - xMin)}%`;
  for (const element of document.querySelectorAll("[data-start]")) {
    element.classList.toggle("active", element.dataset.start <= position && position <= element.dataset.end);
  }
}

function setPlaying(playing) {
  clearInterval(timer);
  const showNextSlide = () => showSlide((slideIndex + 1) % slides.length);
  timer = playing ? setInterval(showNextSlide, 1000 * getElement("slides").dataset.seconds) : null;
  play.setAttribute("aria-pressed", playing);
}

function seekToSlide(index) {
  setPlaying(false);
  showSlide(index);
}

function seekToPosition(position) {
  const distances = slides.map((slide) => Math.abs(slide.position - position));
  seekToSlide(distances.indexOf(Math.min(...distances)));
}

function handlePointer(event) {
  if (event.buttons !== 1 || event.target === scrubber) return;
  event.preventDefault(); // otherwise dragging selects text
  const box = timeline.getBoundingClientRect();
  seekToPosition(xMin + ((xMax - xMin) * (event.clientX - box.left)) / box.width);
}

play.addEventListener("click", () => setPlaying(!timer));
scrubber.addEventListener("input", () => seekToPosition(scrubber.valueAsNumber));
timeline.addEventListener("pointerdown", handlePointer);
timeline.addEventListener("pointermove", handlePointer);

for (const link of document.querySelectorAll("[data-position]")) {
  link.addEventListener("click", () => {
    seekToPosition(Number(link.dataset.position));
    panels[0].closest("section").scrollIntoView({ block: "nearest" });
  });
}

// The divider, buttons and scrollable tables handle their own keys.
document.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || slides.length === 1) return;
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step && !event.target.matches("#divider, .scroll")) seekToSlide(slideIndex + step);
  else if (event.key === " " && !event.target.matches("button")) setPlaying(!timer);
  else return;
  event.preventDefault();
});

showSlide(slideIndex);
