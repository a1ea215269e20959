// Gives each env its own `localStorage` and `sessionStorage`, which are in memory and empty when the page loads.
// It runs in every document, before the page's own scripts.
(() => {
  /** Like a real `Storage`, it also exposes its items as properties. */
  function createStorage() {
    const items = Object.create(null);
    const members = {
      getItem: (key) => items[key] ?? null,
      key: (index) => Object.keys(items)[index] ?? null,
      setItem(key, value) {
        items[key] = String(value);
      },
      removeItem(key) {
        delete items[key];
      },
      clear() {
        for (const key of Object.keys(items)) delete items[key];
      },
      get length() {
        return Object.keys(items).length;
      },
    };
    return new Proxy(items, {
      get: (_, key) => (key in members ? members[key] : items[key]),
      set: (_, key, value) => Reflect.set(items, key, String(value)),
    });
  }

  for (const name of ["localStorage", "sessionStorage"]) {
    const storages = new WeakMap();
    Object.defineProperty(window, name, {
      configurable: true,
      get() {
        const owner = window.dinoherdTime?.clock ?? window; // envs that share a window differ in their clocks
        if (!storages.has(owner)) storages.set(owner, createStorage());
        return storages.get(owner);
      },
    });
  }
})();
