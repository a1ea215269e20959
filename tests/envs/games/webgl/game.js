// Bar: a WebGL game in which each press of a key fills another eighth of the canvas.
const drawBar = window.createBarRenderer(document.querySelector("canvas"));
const state = { pressCount: 0 };

addEventListener("keydown", () => {
  state.pressCount += 1;
});
requestAnimationFrame(function animate() {
  drawBar(state.pressCount / 8);
  requestAnimationFrame(animate);
});
