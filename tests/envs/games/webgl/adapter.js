// The adapter for Bar.
dinoherd.adapt({
  actions: { wait: null, press: "Space" },
  redraws: true,
  attach(page) {
    const state = page.eval("state");
    return {
      canvas: page.document.querySelector("canvas"),
      score: () => state.pressCount,
      over: () => state.pressCount === 8,
      restart() {
        state.pressCount = 0;
      },
    };
  },
});
