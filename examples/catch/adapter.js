// The dinoherd adapter for Catch.
dinoherd.adapt({
  actions: { stay: null, left: "ArrowLeft", right: "ArrowRight" },
  redraws: true,
  attach: (page) => ({
    canvas: page.document.querySelector("canvas"),
    score: () => page.catchGame.state.caught,
    over: () => page.catchGame.state.missed,
    restart: () => page.catchGame.newGame(),
  }),
});
