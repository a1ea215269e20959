// Shooter: an ES module without a restart function. A worker drives it, and it reloads its page when time is up.
const context = document.querySelector("canvas").getContext("2d");
const pressedKeys = new Set();
const state = { x: 44, targetX: Math.floor(Math.random() * 88), shotCount: 0, tickCount: 0 };
let rules;

function update() {
  if (state.tickCount === rules.tickLimit) return;
  state.tickCount += 1;
  state.x += Number(pressedKeys.has("ArrowRight")) - Number(pressedKeys.has("ArrowLeft"));
  state.shotCount += Number(pressedKeys.has("Space"));
  context.clearRect(0, 0, 96, 96);
  context.fillStyle = "#fff";
  context.fillRect(state.x, 88, 8, 8);
  context.fillRect(state.targetX, 0, 8, 8);
  if (state.tickCount === rules.tickLimit) location.reload();
}

addEventListener("keydown", ({ code }) => pressedKeys.add(code));
addEventListener("keyup", ({ code }) => pressedKeys.delete(code));
window.onGameCreated?.(state);

const response = await fetch("rules.json");
rules = await response.json();
const ticker = new Worker("ticker.js");
ticker.onmessage = update;
ticker.postMessage(rules.tickMilliseconds);
