// The adapter for Hextris/hextris, a canvas game in which colours must match.
dinoherd.adapt({
  actions: { wait: null, left: "ArrowLeft", right: "ArrowRight" },
  viewport: [240, 240], // the game fills its window, and a small canvas is drawn faster
  redraws: true,
  ignoresLayout: true,
  attach: (page) => ({
    canvas: page.canvas,
    crop: () => [30, 30, 180, 180],
    score: () => page.score,
    over: () => page.gameState === 2,
    restart() {
      page.init(1);
      page.MainHex.playThrough = 1; // hides the instructions
      page.$("#gameoverscreen").stop(true).hide();
    },
  }),
});
