// Lanes: a game of DOM elements, played with the mouse. Its rules depend on CSS animations, and on `crypto`.
const LANE_WIDTH = 80;
const board = document.querySelector("#board");
const player = document.querySelector("#player");
const state = { lane: 1, score: 0, isOver: false, transitionCount: 0 };

function moveTo(lane) {
  state.lane = lane;
  player.style.left = `${lane * LANE_WIDTH}px`;
}

function dropRock() {
  const lane = crypto.getRandomValues(new Uint32Array(1))[0] % 3;
  const rock = Object.assign(document.createElement("div"), { className: "rock" });
  rock.style.left = `${lane * LANE_WIDTH}px`;
  rock.addEventListener("animationend", () => {
    rock.remove();
    state.isOver = lane === state.lane;
    if (state.isOver) return;
    state.score += 1;
    dropRock();
  });
  board.append(rock);
}

function newGame() {
  board.querySelector(".rock")?.remove();
  Object.assign(state, { score: 0, isOver: false });
  localStorage.gameCount = Number(localStorage.getItem("gameCount")) + 1;
  dropRock();
}

board.addEventListener("click", ({ clientX }) => {
  moveTo(Math.floor((clientX - board.getBoundingClientRect().left) / LANE_WIDTH));
});
player.addEventListener("transitionend", () => {
  state.transitionCount += 1;
});
moveTo(1);
newGame();
