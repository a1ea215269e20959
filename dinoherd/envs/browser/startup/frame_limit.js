// Limits `requestAnimationFrame` to lockstep's 60 frames per second. Many games, Dino included, advance per frame, and
// so would differ on a faster screen. It runs in every document of a visible page, before the page's own scripts.
(() => {
  const FRAME_MILLISECONDS = 1000 / 60;
  // Keeps the due times away from the frames of 60, 120 and 240 Hz screens, whose timestamps have jitter.
  const TOLERANCE_MILLISECONDS = 0.35 * FRAME_MILLISECONDS;
  const requestScreenFrame = requestAnimationFrame.bind(window);
  const cancelScreenFrame = cancelAnimationFrame.bind(window);
  const screenRequestIds = new Map(); // by the id that the page received
  let lastId = 0;
  let dueTime = -Infinity;
  let acceptedTime;

  /** Returns whether the page receives the screen's frame at `time`. All callbacks of a frame get the same result. */
  function acceptFrame(time) {
    if (time >= dueTime && time !== acceptedTime) {
      acceptedTime = time;
      dueTime += FRAME_MILLISECONDS;
      // Frames that were lost in a stall are not made up.
      if (dueTime <= time) dueTime = time + FRAME_MILLISECONDS - TOLERANCE_MILLISECONDS;
    }
    return time === acceptedTime;
  }

  window.requestAnimationFrame = (callback) => {
    lastId += 1;
    const id = lastId;
    function handleScreenFrame(time) {
      if (acceptFrame(time)) {
        screenRequestIds.delete(id);
        callback(time);
      } else {
        screenRequestIds.set(id, requestScreenFrame(handleScreenFrame));
      }
    }
    screenRequestIds.set(id, requestScreenFrame(handleScreenFrame));
    return id;
  };

  window.cancelAnimationFrame = (id) => {
    cancelScreenFrame(screenRequestIds.get(id));
    screenRequestIds.delete(id);
  };
})();
