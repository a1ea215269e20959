// Draws the match that the server runs, and sends it the keyboard state.
const REPLACED_CLOSE_CODE = 4001; // a newer tab has connected; also defined in server.py
const KEY_SYMBOLS = { ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→" };
const WINNER_HEADLINES = { human: "You win!", agent: "The agent wins", draw: "A draw" };
const ATARI_ASPECT_RATIO = 1.1; // Atari pixels are not square
const MAX_DISPLAYED_LIVES = 10;

const socket = new WebSocket(new URL("socket", location.href));
socket.binaryType = "arraybuffer";
const heldKeys = new Set();
let state; // the latest result of Match.get_state
let pendingUpdate = null;
let isDrawing = false;

const getElement = (id) => document.getElementById(id);
const isConnected = () => socket.readyState === WebSocket.OPEN;
const formatScore = (player) => Math.round(player.score).toLocaleString("en");

function sendCommand(command) {
  if (isConnected()) socket.send(JSON.stringify(command));
}

function createElement(tag, textContent, properties) {
  return Object.assign(document.createElement(tag), { textContent }, properties);
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Yields the fields of an update. Each is prefixed with its length, as a little-endian uint32. */
function* splitFields(buffer) {
  const view = new DataView(buffer);
  let offset = 0;
  while (offset < buffer.byteLength) {
    const length = view.getUint32(offset, true);
    offset += 4;
    yield new Uint8Array(buffer, offset, length);
    offset += length;
  }
}

function initializeUi() {
  const gameName = state.game.replace(/^ALE\/|-v\d+$/g, "");
  document.title = `${gameName} · dinoherd`;
  setText(getElement("game"), gameName);

  const keyCodes = new Set([...state.keys.flat(), ...Object.keys(state.keyAliases)]);
  for (const code of [...keyCodes].sort()) {
    const label = KEY_SYMBOLS[code] ?? code.replace(/^Key|^Digit/, "");
    getElement("keys").append(createElement("kbd", label, { id: `key-${code}` }));
  }
  for (const action of state.actions) {
    getElement("action-values").append(createElement("div", action, { title: action }));
  }
  for (const [level, milliseconds] of Object.entries(state.reactionMilliseconds)) {
    const button = createElement("button", `${level}\n${milliseconds} ms`, { type: "button", value: level });
    button.addEventListener("click", () => sendCommand({ level }));
    getElement("levels").append(button);
  }
  if (!state.human) sendCommand({ request: "start" });
}

function drawPlayer(role, image) {
  const player = state[role];
  const section = getElement(role);
  const canvas = section.querySelector("canvas");
  if (section.hidden) {
    canvas.width = image.width;
    canvas.height = image.height;
    const isAtari = /^ALE\/|NoFrameskip-v\d$/.test(state.game);
    const aspectRatio = isAtari ? ATARI_ASPECT_RATIO : image.width / image.height;
    section.style.setProperty("--aspect-ratio", aspectRatio);
    section.hidden = false;
  }
  canvas.getContext("2d").drawImage(image, 0, 0);
  image.close();
  section.classList.toggle("done", player.done);
  setText(section.querySelector(".score"), formatScore(player));
  setText(section.querySelector(".lives"), "♥".repeat(Math.min(player.lives, MAX_DISPLAYED_LIVES)));
}

/** The value of a masked action is null, and its bar is empty. */
function drawActionValues({ actionValues, selectedAction }) {
  const allowedValues = actionValues.filter((value) => value !== null);
  const minValue = Math.min(...allowedValues);
  const valueRange = Math.max(...allowedValues) - minValue || 1;
  for (const [action, bar] of [...getElement("action-values").children].entries()) {
    const fraction = (actionValues[action] - minValue) / valueRange;
    const percent = actionValues[action] === null ? 0 : Math.round(15 + 85 * fraction);
    bar.style.setProperty("--fill", `${percent}%`);
    bar.classList.toggle("active", action === selectedAction);
  }
}

/** An empty headline hides the overlay, and an empty startLabel hides its start button. */
function setOverlay({ headline = "", detail = "", startLabel = "" }) {
  getElement("overlay").hidden = !headline;
  setText(getElement("headline"), headline);
  setText(getElement("detail"), detail);
  setText(getElement("start"), startLabel);
  getElement("start").hidden = !startLabel;
  const isHumanConnected = isConnected() && state.human;
  getElement("rematch").hidden = !(isHumanConnected && state.phase === "paused");
  getElement("levels").hidden = !(isHumanConnected && state.agent && ["ready", "finished"].includes(state.phase));
}

function getOverlayContent({ phase, countdown, human, agent, winner }) {
  if (phase === "ready" && human) {
    const detail = agent ? "You and the agent get the same game." : "Your play is recorded.";
    return { headline: "Ready?", detail, startLabel: "Start" };
  }
  if (phase === "countdown" && human) return { headline: String(countdown) };
  if (phase === "paused") return { headline: "Paused", startLabel: "Resume" };
  if (phase === "finished") {
    const headline = WINNER_HEADLINES[winner] ?? "Game over";
    const detail = [human, agent].filter(Boolean).map(formatScore).join(" to ");
    if (!human) return { headline, detail };
    return { headline, detail, startLabel: agent ? "Rematch" : "Again" };
  }
  return {};
}

function drawMatchStatus() {
  setOverlay(getOverlayContent(state));
  Object.assign(document.body.dataset, { phase: state.phase, winner: state.winner ?? "", frame: state.frame });
  for (const button of getElement("levels").elements) {
    button.classList.toggle("active", button.value === state.level);
  }
  if (state.human && state.agent) setText(getElement("wins"), `you ${state.wins.human} : ${state.wins.agent} agent`);
}

/** Draws only the latest update, so that a slow machine drops frames and never lags. */
async function drawPendingUpdates() {
  isDrawing = true;
  while (pendingUpdate) {
    const [json, ...pngFiles] = splitFields(pendingUpdate);
    pendingUpdate = null;
    const images = await Promise.all(pngFiles.map((png) => createImageBitmap(new Blob([png]))));
    const isFirstUpdate = !state;
    state = JSON.parse(new TextDecoder().decode(json));
    if (isFirstUpdate) initializeUi();
    for (const role of ["human", "agent"]) {
      if (state[role]) drawPlayer(role, images.shift());
    }
    if (state.agent) drawActionValues(state.agent);
    if (isConnected()) drawMatchStatus();
  }
  isDrawing = false;
}

function handleMessage({ data }) {
  pendingUpdate = data;
  if (!isDrawing) drawPendingUpdates();
}

function handleClose({ code }) {
  document.body.dataset.phase = "closed";
  if (code === REPLACED_CLOSE_CODE) {
    setOverlay({ headline: "In another tab", detail: "The game continues there.", startLabel: "Play here" });
  } else {
    setOverlay({ headline: state?.phase === "finished" ? "Game over" : "Ended", detail: "You can close this tab." });
  }
}

function startOrReconnect() {
  if (isConnected()) sendCommand({ request: "start" });
  else location.reload();
}

function handleKeyEvent(event) {
  if (!state || event.ctrlKey || event.metaKey || event.altKey) return;
  const isDown = event.type === "keydown";
  const keyIndicator = getElement(`key-${event.code}`); // null unless the game uses this key
  if (keyIndicator) {
    event.preventDefault();
    if (isDown) heldKeys.add(event.code);
    else heldKeys.delete(event.code);
    keyIndicator.classList.toggle("active", isDown);
    sendCommand({ keys: [...heldKeys] });
  }
  if (!isDown || event.repeat) return;
  if (event.code === "Enter" && !["countdown", "playing"].includes(state.phase)) {
    event.preventDefault();
    startOrReconnect();
  } else if (event.code === "Escape") {
    if (state.phase === "paused") startOrReconnect();
    else sendCommand({ request: "pause" });
  }
}

function handleBlur() {
  heldKeys.clear();
  for (const keyIndicator of getElement("keys").children) keyIndicator.classList.remove("active");
  if (state?.human) sendCommand({ request: "pause" });
}

socket.addEventListener("message", handleMessage);
socket.addEventListener("close", handleClose);
getElement("start").addEventListener("click", startOrReconnect);
getElement("rematch").addEventListener("click", () => sendCommand({ request: "rematch" }));
addEventListener("keydown", handleKeyEvent);
addEventListener("keyup", handleKeyEvent);
addEventListener("blur", handleBlur);
