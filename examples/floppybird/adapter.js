// The adapter for nebez/floppybird, a game of DOM elements that CSS animations move.
dinoherd.adapt({
  actions: { fall: null, flap: "Space" },
  viewport: [300, 525],
  attach: (page, settings) => ({
    element: page.document.querySelector("#flyarea"),
    crop: () => [40, 0, 240, 420], // the bird and the next pipe
    score: () => page.score,
    over: () => page.currentstate === page.states.ScoreScreen,
    restart() {
      page.$("#splash, #scoreboard").remove(); // they would fade in during the episode
      for (const timerId of [page.loopGameloop, page.loopPipeloop]) page.clearInterval(timerId);
      page.showSplash();
      page.startGame();
      // Training skips the first 5.6 s, in which no pipe is in sight.
      for (const milliseconds of settings.training ? [4200, 2800, 1400, 0] : []) {
        page.updatePipes();
        page.pipes.at(-1)[0].getAnimations()[0].currentTime = milliseconds;
      }
    },
    statistics() {
      const [next, second] = page.pipes.map((pipe) => pipe[0].firstChild);
      const distance = Math.min(next?.getBoundingClientRect().left ?? 250, 250);
      const getGap = (upperPipe) => (upperPipe?.offsetHeight ?? 165) - page.position;
      return [page.position, page.velocity, distance, getGap(next), getGap(second)];
    },
  }),
});
