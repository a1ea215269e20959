// The adapter for chrome://dino. It controls Chromium's Runner objects, and contains none of their code.
(() => {
  const RUNNER_METHODS = ["loadImages", "restart", "gameOver", "handleEvent", "setSpeed", "updateConfigSetting"];
  const RUNNER_FIELDS = ["canvas", "crashed", "activated", "distanceRan", "currentSpeed"];
  const COMPONENT_FIELDS = {
    tRex: ["xPos", "xInitialPos", "yPos", "groundYPos", "jumpVelocity", "jumping", "ducking", "speedDrop"],
    horizon: ["obstacles"],
    distanceMeter: ["getActualDistance"],
    config: ["speed", "maxSpeed", "acceleration"],
  };
  const CANVAS_WIDTH = 600;
  const CANVAS_HEIGHT = 150;
  // The intro animation moves the dinosaur one pixel per frame for 0.4 s, so it moves less if frames are dropped.
  const INTRO_DISTANCE = 24;
  const JUMP_ACTION = 1;
  const NO_OBSTACLE_FEATURES = [1.1, 0, 0];
  let spawnCount = 0;

  function assertCompatible(condition, difference) {
    if (condition) return;
    throw new Error(`this browser's Dino has changed (${difference}): upgrade dinoherd, or change env.browser`);
  }

  /** Returns the page's own Runner, after checking that it has every member that this adapter uses. */
  function getPageRunner() {
    assertCompatible(typeof Runner === "function" && Runner.getInstance, "no Runner.getInstance");
    const runner = Runner.getInstance();
    if (runner.isDisabled) throw new Error("an enterprise policy disables this browser's Dino: change env.browser");
    for (const name of [...RUNNER_METHODS, ...RUNNER_FIELDS]) assertCompatible(name in runner, `no ${name}`);
    for (const [component, names] of Object.entries(COMPONENT_FIELDS)) {
      for (const name of names) assertCompatible(name in (runner[component] ?? {}), `no ${component}.${name}`);
    }
    return runner;
  }

  function createGame(runner, options) {
    const { canvas, tRex, config } = runner;
    assertCompatible(
      canvas.width === CANVAS_WIDTH && canvas.height === CANVAS_HEIGHT,
      `its canvas is ${canvas.width} by ${canvas.height}`,
    );
    if (!options.acceleration) runner.updateConfigSetting("acceleration", 0);
    let fastFallCount = 0;

    function getObstacleFeatures(obstacle) {
      if (!obstacle) return NO_OBSTACLE_FEATURES;
      return [(obstacle.xPos - tRex.xPos) / CANVAS_WIDTH, obstacle.width / 75, obstacle.yPos / 100];
    }

    return {
      canvas,
      // From below the score to the ground, with the dinosaur at a fixed position however far the intro moved it.
      crop: () => [tRex.xPos - INTRO_DISTANCE, 26, CANVAS_WIDTH, 104],
      score: () => runner.distanceMeter.getActualDistance(Math.ceil(runner.distanceRan)),
      over: () => runner.crashed,
      inverted: () => runner.inverted,
      getEpisodeMetrics: () => ({ fast_falls: fastFallCount }),

      // All runners listen on the same document, so each one receives its key events directly.
      receive(event) {
        const wasFastFalling = tRex.speedDrop;
        runner.handleEvent(event);
        if (tRex.speedDrop && !wasFastFalling) fastFallCount += 1;
      },

      restart() {
        if (!runner.crashed) runner.gameOver();
        runner.restart();
        fastFallCount = 0;
        if (options.training && options.acceleration && Math.random() < options.random_speed) {
          runner.setSpeed(config.speed + Math.random() * (config.maxSpeed - config.speed));
        }
      },

      statistics(lastAction) {
        const ahead = runner.horizon.obstacles.filter((obstacle) => obstacle.xPos + obstacle.width > tRex.xPos);
        return [
          runner.currentSpeed / 13,
          (tRex.groundYPos - tRex.yPos) / 100,
          tRex.jumpVelocity / 12,
          tRex.ducking,
          lastAction === JUMP_ACTION,
          ...getObstacleFeatures(ahead[0]),
          ...getObstacleFeatures(ahead[1]),
        ];
      },
    };
  }

  dinoherd.adapt({
    actions: (options) => ({ noop: null, jump: "ArrowUp", ...(options.duck && { duck: "ArrowDown" }) }),
    startKey: "Space",
    statisticsBounds: [-10, 10],
    whiteBackground: true, // night mode and dark themes invert the page, never the canvas
    redraws: true,
    alsoSkip: ["save", "restore", "translate"], // the score's digits spend a third of an unobserved frame in these

    attach: (_page, options) => createGame(getPageRunner(), options),

    spawn(page, options) {
      getPageRunner();
      // Each game's night mode fades the whole page, and painting that transition would occupy a core.
      for (const { style } of [page.document.documentElement, page.document.body]) {
        style.cssText = "transition: none; filter: none; background: none; visibility: hidden";
      }
      const container = page.document.createElement("div");
      container.id = `dinoherd-${spawnCount}`;
      spawnCount += 1;
      container.style.width = `${CANVAS_WIDTH}px`;
      page.document.body.append(container);
      const runner = new Runner(`#${container.id}`);
      runner.loadImages();
      container.style.display = "none"; // skips layout and compositing
      const game = createGame(runner, options);
      // Sets the state that follows the intro, which is a CSS animation and so runs on the real clock.
      runner.activated = true;
      runner.tRex.xInitialPos = INTRO_DISTANCE;
      return game;
    },
  });
})();
