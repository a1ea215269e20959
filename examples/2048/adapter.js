// The adapter for gabrielecirulli/2048, a board of DOM elements.
dinoherd.adapt({
  actions: { up: "ArrowUp", right: "ArrowRight", down: "ArrowDown", left: "ArrowLeft" },
  viewport: [560, 800],
  ignoresLayout: true,
  attach(page) {
    const { setup } = page.GameManager.prototype;
    page.GameManager.prototype.setup = function () {
      page.game = this; // no variable of the page holds it
      setup.call(this);
    };
    page.document.querySelector(".restart-button").click();
    if (!page.game) return;
    const vectors = [0, 1, 2, 3].map(page.game.getVector); // in the order of the actions
    const getValue = (x, y) => (page.game.grid.cells[x]?.[y] === null ? 0 : page.game.grid.cells[x]?.[y]?.value);
    const canMove = (tile, { x, y }) => tile && [0, tile.value].includes(getValue(tile.x + x, tile.y + y));
    return {
      element: page.document.querySelector(".game-container"),
      score: () => page.game.score,
      over: () => page.game.isGameTerminated(),
      restart: () => page.game.restart(),
      actionMask: () => vectors.map((vector) => page.game.grid.cells.flat().some((tile) => canMove(tile, vector))),
      // For each cell: its logarithm, whether it is empty, and which of the earlier cells it equals.
      statistics() {
        const logs = page.game.grid.cells.flat().map((tile) => Math.log2(tile?.value ?? 1) / 8);
        return logs.flatMap((log, i) => [log, log === 0, ...logs.slice(0, i).map((other) => log > 0 && log === other)]);
      },
    };
  },
});
