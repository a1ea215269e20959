// The adapter for IgorRozani/flappy-bird, a Phaser game. It loads Phaser from a CDN.
dinoherd.adapt({
  actions: { fall: null, flap: { click: [0.5, 0.5] } },
  redraws: true,
  setup(page) {
    page.WebGLRenderingContext = undefined; // Phaser then draws on a 2D canvas, which is faster without a GPU
  },
  attach(page) {
    // Variables that a script declares with `let` are not properties of the window.
    const read = page.eval("() => ({ game, player, score, gameOver, gapsGroup, pipesGroup, framesMoveUp })");
    if (!read().player) return;
    return {
      canvas: read().game.canvas,
      crop: () => [30, 0, 230, 410],
      score: () => read().score,
      over: () => read().gameOver,
      restart() {
        page.restartGame();
        page.startGame(read().game.scene.scenes[0]);
      },
      statistics() {
        const { player, pipesGroup, framesMoveUp } = read();
        const pipe = pipesGroup.getChildren().find(({ x }) => x > 15) ?? { x: 288, y: 0 };
        return [player.y, framesMoveUp, pipe.x, pipe.y + 210 - player.y];
      },
    };
  },
});
