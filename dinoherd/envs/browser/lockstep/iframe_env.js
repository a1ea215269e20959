// An env that has a whole copy of the page, in an iframe.
(() => {
  const { FRAME_MILLISECONDS } = dinoherd;
  const MICROTASK_ROUNDS = 8; // the longest chain of promises that a frame completes
  // Most games are ready within these frames. Later ones take real time, for loads that are not tracked.
  const FAST_ATTACH_FRAMES = 30;

  class IframeEnv extends dinoherd.Env {
    isFresh = true; // no episode has started since the page loaded

    /** `tile` is the element that holds the iframe. */
    constructor(seed, tile) {
      super(seed);
      this.tile = tile;
    }

    open() {
      return this.loadPage(this.seed);
    }

    async restart() {
      if (!this.game.restartsByReload) {
        this.game.members.restart();
        await this.settle();
      } else if (!this.isFresh) {
        await this.loadPage(Math.floor(this.rng() * 2 ** 31));
      }
      this.isFresh = false;
    }

    async loadPage(seed) {
      const page = await this.loadIframe(seed);
      const { clock } = page.dinoherdTime;
      this.loadTracker.preloadStyleResources();
      await this.settle();
      const game = await dinoherd.Game.attach(page, async (attempt) => {
        this.timeline.advance(FRAME_MILLISECONDS, true);
        clock.advance(FRAME_MILLISECONDS);
        await this.settle();
        if (attempt >= FAST_ATTACH_FRAMES) await scheduler.postTask(() => {}, { delay: FRAME_MILLISECONDS });
      });
      await this.settle();
      this.setGame(game, clock);
      if (canSkipLayout(game)) {
        page.document.documentElement.style.display = "none";
        this.timeline = null;
      }
    }

    /** Returns the iframe's window after its load event. clock.js reads the seed from the window's name. */
    async loadIframe(seed) {
      const [width, height] = dinoherd.viewport;
      const iframe = Object.assign(document.createElement("iframe"), { name: seed, src: location.href });
      iframe.style.cssText = `all: initial; display: block; visibility: inherit; width: ${width}px; height: ${height}px`;
      this.iframe = iframe;
      await new Promise((resolve, reject) => {
        iframe.preparePage = (page) => Promise.try(() => this.preparePage(page)).catch(reject);
        iframe.onload = resolve;
        this.tile.replaceChildren(iframe);
      });
      if (!iframe.contentDocument) throw new Error("env.page cannot be loaded in an iframe: use a saved copy of it");
      return iframe.contentWindow;
    }

    /** iframe_hook.js calls this before the page's own scripts. */
    preparePage(page) {
      this.loadTracker = new dinoherd.LoadTracker(page);
      this.timeline = new dinoherd.VirtualTimeline(page);
      dinoherd.replaceWorkers(page, this.loadTracker);
      dinoherd.silenceAudio(page);
      dinoherd.configureWebGl(page);
      keepFocus(page);
      // Each message would be sent to Python.
      for (const name of ["debug", "info", "log"]) page.console[name] = () => {};
      dinoherd.setUpPage(page);
    }

    advanceClock(milliseconds) {
      this.timeline?.advance(milliseconds, !this.skipDrawing);
      this.clock.advance(milliseconds);
      this.input.releaseButton();
      return this.settle();
    }

    /** Completes the asynchronous work that the page has started, while its virtual time stands still. */
    async settle() {
      for (let round = 0; round < MICROTASK_ROUNDS; round++) await null;
      this.timeline?.collect();
      if (this.loadTracker.isIdle) return;
      await this.loadTracker.waitUntilIdle();
      this.timeline?.collect();
    }
  }

  /** Games pause when they lose the focus, which another env can take. */
  function keepFocus(page) {
    page.focus = () => {};
    page.document.hasFocus = () => true;
    for (const type of ["blur", "focusout"]) page.addEventListener(type, dinoherd.suppressRealEvent, true);
  }

  /** A screenshot, a click and a person who watches all need the page's layout, even if the game does not. */
  function canSkipLayout(game) {
    const needsScreenshots = !game.canvas && (dinoherd.observesImages || dinoherd.options.draw_every_frame);
    return dinoherd.adapter.ignoresLayout && !needsScreenshots && !dinoherd.actions.some(({ click }) => click);
  }

  dinoherd.IframeEnv = IframeEnv;
})();
