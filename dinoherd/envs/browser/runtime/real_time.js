// Observes the page's own game on the browser's clock. Python sends the keys and clicks, as real input events.
(() => {
  const { FRAME_MILLISECONDS, RESET_ACTION } = dinoherd;
  const waitForFrame = () => new Promise(requestAnimationFrame);
  let game;
  let observationTime;

  /** Observes the first frame at or after `dueTime`. */
  async function observeAt(dueTime, action) {
    do observationTime = await waitForFrame();
    while (observationTime < dueTime);
    return dinoherd.observe([game], [action]);
  }

  dinoherd.prepareWindow = () => dinoherd.setUpPage(window);

  dinoherd.realTime = {
    waitForFrame,

    /** Returns whether the game restarts by reload. */
    async attach() {
      game = await dinoherd.Game.attach(window, waitForFrame);
      return game.restartsByReload;
    },

    restart() {
      game.members.restart();
      return this.observeFirstFrame();
    },

    observeFirstFrame: () => observeAt(0, RESET_ACTION),

    /** The time is measured from the previous observation, so that the step includes the policy's inference. */
    step: (action) => observeAt(observationTime + (dinoherd.options.frame_skip - 0.5) * FRAME_MILLISECONDS, action),

    getClickPoint: (fractions) => game.getClickPoint(fractions),

    getScreenBox: () => game.getScreenBox(),
  };
})();
