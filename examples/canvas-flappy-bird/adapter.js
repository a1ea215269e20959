// The adapter for CodeExplainedRepo/Original-Flappy-bird-JavaScript, a canvas game that is played with the mouse.
dinoherd.adapt({
  actions: { fall: null, flap: { click: [0.5, 0.5] } },
  redraws: true,
  attach(page) {
    // Variables that a script declares with `const` are not properties of the window.
    const { cvs, state, bird, pipes, score } = page.eval("({ cvs, state, bird, pipes, score })");
    return {
      canvas: cvs,
      crop: () => [30, 0, 240, 370],
      score: () => score.value,
      over: () => state.current === state.over,
      restart() {
        pipes.reset();
        score.reset();
        Object.assign(bird, { y: 150, speed: 0 });
        state.current = state.game;
      },
      statistics() {
        const pipe = pipes.position.find(({ x }) => x > -15) ?? { x: 320, y: -225 };
        return [bird.y, bird.speed, pipe.x, pipe.y + pipes.h - bird.y];
      },
    };
  },
});
