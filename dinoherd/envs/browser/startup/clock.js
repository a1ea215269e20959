// Replaces the page's timers, clocks and random numbers with deterministic ones.
// It runs in every document of a lockstep page, before the page's own scripts.
(() => {
  /** Returns a seeded generator of floats in [0, 1): a Weyl sequence hashed by MurmurHash3's finalizer. */
  function createRng(seed) {
    const hash = (x) => {
      x = Math.imul(x ^ (x >>> 16), 0x85ebca6b);
      x = Math.imul(x ^ (x >>> 13), 0xc2b2ae35);
      return (x ^ (x >>> 16)) >>> 0;
    };
    let state = hash(seed);
    return () => {
      state = (state + 0x9e3779b9) | 0;
      return hash(state) / 2 ** 32;
    };
  }

  class VirtualClock {
    now = 1000; // milliseconds; not 0, which games interpret as "no previous frame"
    animationCallbacks = new Map();
    timers = new Map();
    lastId = 0;

    constructor(seed) {
      this.rng = createRng(seed);
    }

    addAnimationCallback(callback) {
      this.lastId += 1;
      this.animationCallbacks.set(this.lastId, callback);
      return this.lastId;
    }

    addTimer(callback, requestedDelay, repeats) {
      const delay = Math.max(1, Math.trunc(requestedDelay) || 0); // browsers truncate it to whole milliseconds
      this.lastId += 1;
      this.timers.set(this.lastId, { dueTime: this.now + delay, delay, repeats, callback });
      return this.lastId;
    }

    /** Advances one frame: runs the timers that expire in it, in order, and then the animation callbacks. */
    advance(milliseconds) {
      const endTime = this.now + milliseconds;
      while (this.timers.size > 0) {
        const [id, timer] = this.timers.entries().reduce((a, b) => (b[1].dueTime < a[1].dueTime ? b : a));
        if (timer.dueTime > endTime) break;
        this.now = timer.dueTime;
        if (timer.repeats) timer.dueTime += timer.delay;
        else this.timers.delete(id);
        timer.callback();
      }
      this.now = endTime;
      const maxId = this.lastId;
      for (const [id, callback] of this.animationCallbacks) {
        if (id > maxId) break; // requested during this frame, so it runs in the next one
        this.animationCallbacks.delete(id);
        callback(endTime);
      }
    }
  }

  // The name of an env's iframe is its seed. Envs that share a window each set `clock` before they step.
  const time = {
    VirtualClock,
    createRng,
    clock: new VirtualClock(Number(window.name)),
    setRealTimeout: setTimeout.bind(window),
  };
  window.dinoherdTime = time;

  /** A timer's handler may also be a string of code. */
  function bindHandler(handler, args) {
    return typeof handler === "function" ? () => handler(...args) : new Function(handler);
  }

  window.setTimeout = (handler, delay, ...args) => time.clock.addTimer(bindHandler(handler, args), delay, false);
  window.setInterval = (handler, delay, ...args) => time.clock.addTimer(bindHandler(handler, args), delay, true);
  window.clearTimeout = (id) => time.clock.timers.delete(id);
  window.clearInterval = window.clearTimeout;
  window.requestIdleCallback = (callback) => setTimeout(callback, 0, { didTimeout: true, timeRemaining: () => 0 });
  window.cancelIdleCallback = window.clearTimeout;
  window.requestAnimationFrame = (callback) => time.clock.addAnimationCallback(callback);
  window.cancelAnimationFrame = (id) => time.clock.animationCallbacks.delete(id);
  window.webkitRequestAnimationFrame = window.requestAnimationFrame;
  window.webkitCancelAnimationFrame = window.cancelAnimationFrame;

  performance.now = () => time.clock.now;
  Object.defineProperty(Event.prototype, "timeStamp", { get: () => time.clock.now });
  Date.now = () => Date.UTC(2020, 0, 1) + Math.floor(time.clock.now);
  window.Date = new Proxy(Date, {
    construct: (target, args, newTarget) => Reflect.construct(target, args.length ? args : [target.now()], newTarget),
  });

  const drawInteger = (limit) => Math.floor(time.clock.rng() * limit);
  Math.random = () => time.clock.rng();
  crypto.getRandomValues = (array) => {
    const bytes = new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
    bytes.set(bytes.map(() => drawInteger(256)));
    return array;
  };
  crypto.randomUUID = () => "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replaceAll("x", () => drawInteger(16).toString(16));
})();
