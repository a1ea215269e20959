// Replaces `Worker` with one that runs on the page's thread, so that its timers and messages follow the virtual clock.
// Its global scope is the window of an empty iframe.
dinoherd.replaceWorkers = (page, loadTracker) => {
  // Captured now, because a page may install timers that its worker drives.
  const { setTimeout: setVirtualTimeout, dinoherdTime: pageTime } = page;

  function readScript(url) {
    const request = new XMLHttpRequest();
    request.open("GET", url, false);
    request.overrideMimeType("text/javascript; charset=utf-8");
    request.send();
    return `${request.responseText}\n//# sourceURL=${url}`;
  }

  page.Worker = class Worker extends page.EventTarget {
    onmessage = null;
    #iframe = page.document.createElement("iframe");
    #isTerminated = false;
    #scope;

    constructor(scriptUrl, { type } = {}) {
      super();
      const url = new URL(scriptUrl, page.document.baseURI).href;
      this.addEventListener("message", (event) => this.onmessage?.(event));
      this.#createScope(url);
      if (type === "module") {
        loadTracker.trackPromise(this.#scope.eval(`import(${JSON.stringify(url)})`));
      } else {
        const code = readScript(url); // the page may revoke a blob's URL at once
        this.#schedule(() => this.#scope.eval(code));
      }
    }

    postMessage(message, options) {
      this.#deliver(this.#scope, this.#scope, message, options);
    }

    terminate() {
      this.#isTerminated = true;
      this.#iframe.remove();
    }

    #createScope(url) {
      this.#iframe.style.display = "none";
      page.document.documentElement.append(this.#iframe);
      const scope = this.#iframe.contentWindow;
      scope.dinoherdTime.clock = pageTime.clock;
      scope.document.head.append(Object.assign(scope.document.createElement("base"), { href: url }));
      for (const name of ["setTimeout", "setInterval"]) {
        const setTimer = scope[name];
        scope[name] = (callback, ...args) => setTimer(this.#unlessTerminated(callback), ...args);
      }
      scope.postMessage = (message, options) => this.#deliver(this, page, message, options);
      scope.close = () => this.terminate();
      scope.importScripts = (...urls) => {
        for (const importedUrl of urls) scope.eval(readScript(new URL(importedUrl, scope.document.baseURI)));
      };
      this.#scope = scope;
    }

    /** `realm` is the window in which `target` receives its copy of `message`. */
    #deliver(target, realm, message, options) {
      if (this.#isTerminated) return;
      const transfer = Array.isArray(options) ? options : (options?.transfer ?? []);
      const data = realm.structuredClone(message, { transfer });
      this.#schedule(() => target.dispatchEvent(new realm.MessageEvent("message", { data })));
    }

    #schedule(callback) {
      setVirtualTimeout(this.#unlessTerminated(callback));
    }

    #unlessTerminated(callback) {
      return (...args) => this.#isTerminated || callback(...args);
    }
  };
};
