// Catch: an ordinary canvas game, with no dependency on dinoherd.
const CANVAS_SIZE = 240;
const BASKET = { width: 60, height: 12, speed: 0.36 }; // speeds are in pixels per millisecond
const STAR_SIZE = 14;
const context = document.querySelector("canvas").getContext("2d");
const pressedKeys = new Set();
const state = {};
let previousTime = performance.now();

function spawnStar() {
  const speed = Math.min(0.3, 0.2 + 0.002 * state.caught);
  state.star = { x: Math.random() * (CANVAS_SIZE - STAR_SIZE), y: STAR_SIZE, speed };
}

function newGame() {
  Object.assign(state, { basket: (CANVAS_SIZE - BASKET.width) / 2, caught: 0, missed: false });
  spawnStar();
}

function update(elapsedMilliseconds) {
  const { star } = state;
  const direction = Number(pressedKeys.has("ArrowRight")) - Number(pressedKeys.has("ArrowLeft"));
  const basket = state.basket + direction * BASKET.speed * elapsedMilliseconds;
  state.basket = Math.max(0, Math.min(CANVAS_SIZE - BASKET.width, basket));
  star.y += star.speed * elapsedMilliseconds;
  if (star.y + STAR_SIZE < CANVAS_SIZE - BASKET.height) return;
  state.missed = star.x + STAR_SIZE < state.basket || star.x > state.basket + BASKET.width;
  if (state.missed) return;
  state.caught += 1;
  spawnStar();
}

function draw() {
  context.fillStyle = "#14213d";
  context.fillRect(0, 0, CANVAS_SIZE, CANVAS_SIZE);
  context.fillStyle = state.missed ? "#e63946" : "#fca311";
  context.fillRect(state.star.x, state.star.y, STAR_SIZE, STAR_SIZE);
  context.fillStyle = "#e5e5e5";
  context.fillRect(state.basket, CANVAS_SIZE - BASKET.height, BASKET.width, BASKET.height);
  context.fillStyle = "#46536f";
  context.fillText(state.caught, CANVAS_SIZE - 24, 12);
}

function onAnimationFrame(now) {
  if (!state.missed) update(Math.min(50, now - previousTime));
  previousTime = now;
  draw();
  requestAnimationFrame(onAnimationFrame);
}

addEventListener("keydown", (event) => {
  if (event.code === "Enter") newGame();
  else pressedKeys.add(event.code);
});
addEventListener("keyup", (event) => pressedKeys.delete(event.code));
window.catchGame = { state, newGame };
newGame();
requestAnimationFrame(onAnimationFrame);
