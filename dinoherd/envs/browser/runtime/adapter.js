// Defines `dinoherd`, through which an adapter registers and Python calls the other scripts, and validates the adapter.
(() => {
  const KEY_CODES = { Enter: 13, Escape: 27, Space: 32, ArrowLeft: 37, ArrowUp: 38, ArrowRight: 39, ArrowDown: 40 };
  const DEFAULT_VIEWPORT = [1000, 640]; // a canvas may scale with the window; Dino's is narrower in a short one
  const MAX_VIEWPORT_PIXELS = 4096;

  /** Returns the `KeyboardEvent` fields of the key with this `code`. */
  function parseKey(code) {
    if (Object.hasOwn(KEY_CODES, code)) return { code, key: code === "Space" ? " " : code, keyCode: KEY_CODES[code] };
    const character = /^(?:Key([A-Z])|Digit(\d))$/.exec(code)?.slice(1).join("");
    if (!character) throw new Error(`unknown key ${code}: use KeyA, Digit1 or one of ${Object.keys(KEY_CODES)}`);
    return { code, key: character.toLowerCase(), keyCode: character.charCodeAt(0) };
  }

  function isPair(value, isValid) {
    return Array.isArray(value) && value.length === 2 && value.every(isValid);
  }

  /** Returns `Action` of adapter_info.py. */
  function parseAction([name, value]) {
    if (value === null) return { name, keys: [], click: null };
    if (typeof value === "string") return { name, keys: [parseKey(value)], click: null };
    if (Array.isArray(value)) return { name, keys: [...new Set(value)].map(parseKey), click: null };
    if (isPair(value?.click, (fraction) => Number.isFinite(fraction) && fraction >= 0 && fraction <= 1)) {
      return { name, keys: [], click: value.click };
    }
    throw new Error(
      `action ${name} is ${JSON.stringify(value)}: use null, a key, a list of keys, or { click: [x, y] } with` +
        " fractions from 0 to 1",
    );
  }

  function parseViewport(viewport) {
    if (isPair(viewport, (size) => Number.isInteger(size) && size >= 1 && size <= MAX_VIEWPORT_PIXELS)) return viewport;
    throw new Error(
      `viewport is ${JSON.stringify(viewport)}: use [width, height], up to ${MAX_VIEWPORT_PIXELS} pixels`,
    );
  }

  window.dinoherd = {
    FRAME_MILLISECONDS: 1000 / 60,
    RESET_ACTION: -1, // `RESET_ACTION` in backend.py

    /** Registers the adapter. An adapter's file calls this. */
    adapt(adapter) {
      this.adapter = adapter;
    },

    /** Validates the adapter, and returns `AdapterInfo` of adapter_info.py. */
    configure(options) {
      const { adapter } = this;
      if (typeof adapter?.attach !== "function") {
        throw new Error("the adapter must call dinoherd.adapt({ actions, attach })");
      }
      const actions = typeof adapter.actions === "function" ? adapter.actions(options) : adapter.actions;
      this.actions = Object.entries(actions ?? {}).map(parseAction);
      if (this.actions.length === 0) throw new Error("the adapter defines no actions");
      this.options = options;
      this.observesImages = options.observe !== "statistics";
      this.viewport = parseViewport(adapter.viewport ?? DEFAULT_VIEWPORT);
      return {
        actions: this.actions,
        startKey: adapter.startKey ? parseKey(adapter.startKey) : null,
        statisticsBounds: adapter.statisticsBounds ?? null,
        viewport: this.viewport,
      };
    },

    /** Call it before the scripts of `page` run. */
    setUpPage(page) {
      this.adapter.setup?.(page, this.options);
    },
  };
})();
