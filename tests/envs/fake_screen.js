// Replaces `requestAnimationFrame` with a screen whose frames a test triggers.
(() => {
  let callbacks = new Map();
  let lastId = 0;
  window.requestAnimationFrame = (callback) => {
    lastId += 1;
    callbacks.set(lastId, callback);
    return lastId;
  };
  window.cancelAnimationFrame = (id) => callbacks.delete(id);

  /** Runs the screen for 10 s, and returns the frames received by two animation loops and by a cancelled one. */
  window.countFrames = (refreshRate) => {
    const counts = [0, 0, 0];
    const ids = counts.map((_, index) =>
      requestAnimationFrame(function animate() {
        counts[index] += 1;
        requestAnimationFrame(animate);
      }),
    );
    cancelAnimationFrame(ids[2]);
    for (let frame = 0; frame < 10 * refreshRate; frame += 1) {
      const dueCallbacks = callbacks;
      callbacks = new Map();
      for (const callback of dueCallbacks.values()) callback((1000 * frame) / refreshRate);
    }
    return counts;
  };
})();
