// The adapter for Lanes.
dinoherd.adapt({
  actions: { wait: null, left: { click: [0.1, 0.5] }, middle: { click: [0.5, 0.5] }, right: { click: [1, 0.5] } },
  viewport: [300, 300],
  attach(page) {
    const { state, board, player } = page.eval("({ state, board, player })");
    return {
      element: board,
      score: () => state.score,
      over: () => state.isOver,
      restart: () => page.newGame(),
      actionMask: () => [true, state.lane !== 0, state.lane !== 1, state.lane !== 2],
      statistics: () => [
        board.querySelector(".rock")?.offsetTop ?? 0,
        player.offsetLeft,
        state.transitionCount,
        Number(page.localStorage.gameCount),
      ],
    };
  },
});
