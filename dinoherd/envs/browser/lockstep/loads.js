// Tracks a page's pending requests and decoding. The virtual clock waits for them, so their speed changes nothing.
(() => {
  const TIMEOUT_MILLISECONDS = 10_000; // a request that takes longer, such as a long poll, is no longer awaited
  const CSS_URL = /url\("(.+?)"\)/g;

  /** Lets the page's pending event handlers and promises run. */
  const yieldToPage = () => scheduler.postTask(() => {});

  class LoadTracker {
    pending = new Set();
    onIdle = () => {};

    /** Create it before the scripts of `page` run. */
    constructor(page) {
      this.page = page;
      this.patchRequests();
      this.patchImages();
      this.patchAsyncMethods(page, ["fetch", "createImageBitmap"]);
      this.patchAsyncMethods(page.Response.prototype, ["arrayBuffer", "blob", "json", "text"]);
      this.patchAsyncMethods(page.HTMLImageElement.prototype, ["decode"]);
      this.patchAsyncMethods(page.BaseAudioContext.prototype, ["decodeAudioData"]);
      this.patchAsyncMethods(page.WebAssembly, ["compile", "compileStreaming", "instantiate", "instantiateStreaming"]);
    }

    get isIdle() {
      return this.pending.size === 0;
    }

    async waitUntilIdle() {
      do {
        if (!this.isIdle) await this.waitForPendingLoads();
        await yieldToPage(); // its handlers may start further loads
      } while (!this.isIdle);
    }

    async waitForPendingLoads() {
      const timeout = AbortSignal.timeout(TIMEOUT_MILLISECONDS);
      await new Promise((resolve) => {
        this.onIdle = resolve;
        timeout.onabort = resolve;
      });
      if (timeout.aborted) this.pending.clear();
    }

    /** Returns a promise with the outcome of `promise`. */
    trackPromise(promise) {
      this.pending.add(promise);
      return promise.finally(() => this.finishLoad(promise));
    }

    trackEvents(target, types) {
      if (this.pending.has(target)) return;
      this.pending.add(target);
      for (const type of types) target.addEventListener(type, () => this.finishLoad(target), { once: true });
    }

    finishLoad(load) {
      this.pending.delete(load);
      if (this.isIdle) this.onIdle();
    }

    /** Waits for the images that the page has added as HTML, whose loads `patchImages` does not see. */
    async waitForImages() {
      for (const image of this.page.document.images) {
        if (!image.complete && image.loading !== "lazy") this.trackEvents(image, ["load", "error"]);
      }
      if (!this.isIdle) await this.waitUntilIdle();
    }

    /** Loads what the browser would load only at its first use, and leave out of the frames until then. */
    preloadStyleResources() {
      const { document, Image } = this.page;
      for (const font of document.fonts) this.trackPromise(font.load().catch(() => {}));
      if (!dinoherd.observesImages) return;
      this.preloadedImages = Array.from(document.styleSheets)
        .flatMap(listBackgroundImages)
        .map((src) => Object.assign(new Image(), { src }));
    }

    patchRequests() {
      const tracker = this;
      const { prototype } = this.page.XMLHttpRequest;
      const { send } = prototype;
      prototype.send = function (body) {
        send.call(this, body);
        if (this.readyState !== this.DONE) tracker.trackEvents(this, ["loadend"]);
      };
    }

    patchImages() {
      const tracker = this;
      const { prototype } = this.page.HTMLImageElement;
      const setSource = Object.getOwnPropertyDescriptor(prototype, "src").set;
      Object.defineProperty(prototype, "src", {
        set(url) {
          setSource.call(this, url);
          if (url && this.loading !== "lazy") tracker.trackEvents(this, ["load", "error"]);
        },
      });
    }

    patchAsyncMethods(owner, names) {
      const tracker = this;
      for (const name of names) {
        const method = owner[name];
        owner[name] = function (...args) {
          return tracker.trackPromise(method.apply(this, args));
        };
      }
    }
  }

  function listBackgroundImages(styleSheet) {
    try {
      const values = Array.from(styleSheet.cssRules, (rule) => rule.style?.backgroundImage);
      return Array.from(values.join().matchAll(CSS_URL), ([, url]) => new URL(url, styleSheet.href ?? location).href);
    } catch {
      return []; // the rules of another origin's style sheet are unreadable
    }
  }

  dinoherd.LoadTracker = LoadTracker;
})();
