// Steps many envs in one page as fast as possible. Python calls these functions.
(() => {
  const { RESET_ACTION } = dinoherd;
  const pageClock = dinoherdTime.clock; // never advanced, so the page's own game stays paused
  let envs = [];
  let renderCanvas;

  function createEnv(seed) {
    if (dinoherd.adapter.spawn) return new dinoherd.SpawnedEnv(seed);
    return new dinoherd.IframeEnv(seed, dinoherd.createTile());
  }

  /** Returns a canvas as a PNG data URL, on its background and inverted if the page inverts it. */
  function renderDataUrl({ canvas, members }) {
    renderCanvas ??= Object.assign(document.createElement("canvas"), { width: canvas.width, height: canvas.height });
    const context = renderCanvas.getContext("2d", { willReadFrequently: true, alpha: false });
    const fill = (color, compositeOperation) => {
      context.globalCompositeOperation = compositeOperation;
      context.fillStyle = color;
      context.fillRect(0, 0, canvas.width, canvas.height);
    };
    fill(dinoherd.findBackgroundColor(canvas), "source-over");
    context.drawImage(canvas, 0, 0);
    if (members.inverted?.()) fill("#fff", "difference");
    return renderCanvas.toDataURL();
  }

  /** Runs before the page's own scripts. If the envs are iframes, this window's copy of the game must stay inert. */
  dinoherd.prepareWindow = () => {
    if (!dinoherd.adapter.spawn) {
      dinoherd.replaceWorkers(window, new dinoherd.LoadTracker(window));
      dinoherd.silenceAudio(window);
      window.navigation.addEventListener(
        "navigate",
        (event) => event.destination.sameDocument || event.preventDefault(),
      );
    }
    dinoherd.setUpPage(window);
  };

  dinoherd.lockstep = {
    async addEnvs(seeds) {
      const newEnvs = seeds.map(createEnv);
      envs.push(...newEnvs);
      await Promise.all(newEnvs.map((env) => env.open()));
      dinoherdTime.clock = pageClock;
    },

    async step(actions) {
      const reloads = []; // they overlap, because each mostly waits for the browser's other processes
      for (const [index, env] of envs.entries()) {
        if (actions[index] !== RESET_ACTION) await env.step(actions[index]);
        else if (env.game.restartsByReload) reloads.push(env);
        else await env.reset();
      }
      await Promise.all(reloads.map((env) => env.reset()));
      dinoherdTime.clock = pageClock;
      const games = envs.map((env) => env.game);
      return dinoherd.observe(games, actions);
    },

    async stepFrame(action) {
      await envs[0].stepFrame(action);
      dinoherdTime.clock = pageClock;
    },

    /** Prepares a screenshot of every env's observed box. */
    async arrangeTiles(tileWidth, tileHeight, columnCount) {
      await Promise.all(envs.map((env) => env.loadTracker.waitForImages()));
      const boxes = envs.map((env) => env.game.getScreenBox());
      dinoherd.arrangeTiles(envs, boxes, tileWidth, tileHeight, columnCount);
    },

    /** Returns the first env's canvas as a data URL. Without one, it prepares a screenshot and returns null. */
    render() {
      const [env] = envs;
      if (env.game.canvas) return renderDataUrl(env.game);
      if (!env.iframe) throw new Error("a game from spawn() needs a canvas to be shown: add it, or remove spawn");
      dinoherd.arrangeTiles([env], [[0, 0, ...dinoherd.viewport]], ...dinoherd.viewport, 1);
      return null;
    },

    getEpisodeMetrics: (envIndex) => envs[envIndex].game.members.getEpisodeMetrics?.() ?? {},

    muteActions(actions) {
      for (const [index, env] of envs.entries()) env.mutedAction = actions[index];
    },

    selectEnvs(keepMask) {
      for (const env of envs.filter((_, index) => !keepMask[index])) env.tile?.remove();
      envs = envs.filter((_, index) => keepMask[index]);
    },
  };
})();
