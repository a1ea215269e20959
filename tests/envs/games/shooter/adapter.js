// The adapter for Shooter.
dinoherd.adapt({
  actions: { wait: null, left: "ArrowLeft", fire: "Space", leftFire: ["ArrowLeft", "Space"] },
  setup(page) {
    page.onGameCreated = (state) => {
      page.state = state;
    };
  },
  attach(page) {
    const { state } = page;
    if (!state?.tickCount) return;
    return {
      canvas: page.document.querySelector("canvas"),
      score: () => state.shotCount,
      over: () => false,
      restart: "reload",
      statistics: () => [state.x, state.targetX, state.tickCount],
    };
  },
});
