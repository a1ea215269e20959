// Wraps the game that an adapter returns, and validates its members and their results.
(() => {
  const ATTACH_TIMEOUT_FRAMES = 300;

  class Game {
    hasNavigated = false;

    /** `members` is the result of the adapter's `attach` or `spawn` for the window `page`. */
    constructor(page, members) {
      this.page = page;
      this.members = members;
      this.element = members.element ?? members.canvas ?? page.document.documentElement;
      this.canvas = this.element.getContext ? this.element : null;
      this.restartsByReload = (members.restart ?? dinoherd.adapter.restart) === "reload";
      this.validateMembers();
    }

    /** Calls the adapter's `attach` once per frame until it returns a game, because the page may still be loading. */
    static async attach(page, waitForFrame) {
      for (let attempt = 0; attempt < ATTACH_TIMEOUT_FRAMES; attempt++) {
        const members = await dinoherd.adapter.attach(page, dinoherd.options);
        if (members) {
          const game = new Game(page, members);
          page.navigation.addEventListener("navigate", (event) => game.cancelNavigation(event));
          return game;
        }
        await waitForFrame(attempt);
      }
      throw new Error(`attach() returned no game within ${ATTACH_TIMEOUT_FRAMES} frames`);
    }

    validateMembers() {
      const { members } = this;
      const source = members.element ?? members.canvas;
      if (source ? !(source.getBoundingClientRect || source.getContext) : dinoherd.observesImages) {
        throw new Error("the adapter's game has no canvas or element: check its selector");
      }
      const requiredMethods = ["score", "over"];
      if (!this.restartsByReload) requiredMethods.push("restart");
      if (!dinoherd.observesImages) requiredMethods.push("statistics");
      for (const name of requiredMethods) {
        if (typeof members[name] !== "function") throw new Error(`the adapter's game has no ${name}() function`);
      }
    }

    /** A new document would disconnect the adapter. Games reload their page to start again, so this ends an episode. */
    cancelNavigation(event) {
      if (event.destination.sameDocument) return;
      event.preventDefault();
      this.hasNavigated = true;
    }

    isOver() {
      if (this.hasNavigated && !this.restartsByReload) {
        throw new Error('the page was reloaded or left during the game: set restart: "reload" in place of restart()');
      }
      return this.hasNavigated || Boolean(this.members.over());
    }

    getScore() {
      const score = this.members.score();
      if (!Number.isFinite(score)) throw new Error(`score() returned ${formatValue(score)}, not a finite number`);
      return score;
    }

    getStatistics(lastAction) {
      const statistics = this.members.statistics(lastAction);
      const features = ArrayBuffer.isView(statistics) ? Array.from(statistics) : statistics;
      if (!Array.isArray(features) || features.length === 0 || features.some((value) => !Number.isFinite(+value))) {
        throw new Error(`statistics() returned ${formatValue(statistics)}, not a flat array of finite numbers`);
      }
      return features;
    }

    getActionMask() {
      const mask = this.members.actionMask();
      if (mask?.length !== dinoherd.actions.length) {
        throw new Error(`actionMask() returned ${formatValue(mask)}, not ${dinoherd.actions.length} booleans`);
      }
      return Array.from(mask, Boolean);
    }

    /** Returns the observed [x, y, width, height], in pixels of the canvas or of the element. */
    getCrop() {
      const { observe, region } = dinoherd.options;
      if (observe === "screenshots") return region;
      if (this.members.crop) return this.members.crop();
      const { width, height } = this.canvas ?? this.element.getBoundingClientRect();
      return [0, 0, width, height];
    }

    /** Returns the observed [x, y, width, height] of an `element` game, in pixels of its window. */
    getScreenBox() {
      const { left, top } = this.element.getBoundingClientRect();
      const [x, y, width, height] = this.getCrop();
      if (width <= 0 || height <= 0)
        throw new Error("the game's element has no area: use the element that contains it");
      const right = Math.floor(left + x + width);
      const bottom = Math.floor(top + y + height);
      if (right > this.page.innerWidth || bottom > this.page.innerHeight) {
        throw new Error(
          `the game's element extends to [${right}, ${bottom}], outside the window of [${dinoherd.viewport.join(", ")}]:` +
            " set a larger viewport in the adapter, or a crop()",
        );
      }
      return [left + x, top + y, width, height];
    }

    /** Maps fractions of the element to pixels of its window. */
    getClickPoint([x, y]) {
      const { left, top, width, height } = this.element.getBoundingClientRect();
      return [left + Math.min(x * width, width - 1), top + Math.min(y * height, height - 1)];
    }
  }

  function formatValue(value) {
    if (Array.isArray(value)) return `[${value.map(formatValue).join(", ")}]`;
    return typeof value === "string" ? JSON.stringify(value) : String(value);
  }

  dinoherd.Game = Game;
})();
