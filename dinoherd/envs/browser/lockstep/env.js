// One env: a game on its own virtual clock, and the frames of its steps.
(() => {
  const { FRAME_MILLISECONDS, RESET_ACTION } = dinoherd;

  /** A subclass implements `open`, `restart` and `advanceClock`. */
  class Env {
    heldAction = RESET_ACTION;
    mutedAction = null; // an action that sends no input, or a reset that does not restart; diagnosis.py sets it
    skipDrawing = false;
    framesAdvanced = 0; // the frames of the current step that `stepFrame` has advanced

    constructor(seed) {
      this.seed = seed;
      // Separate from the game's generator, so that jitter and delay do not change the sequence of obstacles.
      this.rng = dinoherdTime.createRng(~seed);
    }

    setGame(game, clock) {
      this.game = game;
      this.clock = clock;
      this.input = new dinoherd.SyntheticInput(game);
      if (game.canvas && dinoherd.adapter.redraws && !dinoherd.options.draw_every_frame) {
        dinoherd.patchDrawMethods(game.canvas, () => this.skipDrawing);
      }
    }

    /** Makes the page's timers use this env's clock. Envs may share a window. */
    activateClock() {
      this.game.page.dinoherdTime.clock = this.clock;
    }

    async reset() {
      this.activateClock();
      this.skipDrawing = true;
      this.holdAction(RESET_ACTION);
      if (this.mutedAction === RESET_ACTION) return this.advanceFrame(true);
      const finalScore = this.initialScore === undefined ? undefined : this.game.getScore();
      await this.restart();
      await this.advanceFrame(true);
      this.verifyRestart(finalScore);
    }

    verifyRestart(finalScore) {
      const score = this.game.getScore();
      this.initialScore ??= score;
      const hint = 'make it start a new episode at once, or set restart: "reload"';
      if (this.game.isOver()) throw new Error(`over() is true right after the restart: ${hint}`);
      if (score === finalScore && score !== this.initialScore) {
        throw new Error(`score() is still ${score} after the restart: ${hint}`);
      }
    }

    async step(action) {
      this.activateClock();
      this.skipDrawing = true;
      const { frame_skip: frameCount, delay: maxDelayFrames } = dinoherd.options;
      const delayFrames = Math.floor(this.rng() * Math.min(maxDelayFrames + 1, frameCount));
      for (let index = this.framesAdvanced; index < frameCount && !this.game.isOver(); index++) {
        if (index === delayFrames || (index > delayFrames && action !== this.heldAction)) this.holdAction(action);
        const pendingFrame = this.advanceFrame(index === frameCount - 1);
        if (pendingFrame) await pendingFrame;
      }
      this.framesAdvanced = 0;
    }

    /** Advances one frame of the current step, for a human player, whose keys can change within a step. */
    async stepFrame(action) {
      this.activateClock();
      if (this.game.isOver()) return;
      if (this.framesAdvanced === 0 || action !== this.heldAction) this.holdAction(action);
      this.framesAdvanced += 1;
      await this.advanceFrame(true);
    }

    /** Returns a promise if the frame has asynchronous work. */
    advanceFrame(isObserved) {
      const { jitter: maxJitter, draw_every_frame: drawEveryFrame } = dinoherd.options;
      this.skipDrawing = !(drawEveryFrame || (isObserved && dinoherd.observesImages));
      const jitter = maxJitter * (2 * this.rng() - 1);
      return this.advanceClock(FRAME_MILLISECONDS * (1 + jitter));
    }

    holdAction(action) {
      const sendsInput = action !== RESET_ACTION && action !== this.mutedAction;
      this.input.apply(sendsInput ? dinoherd.actions[action] : undefined);
      this.heldAction = action;
    }
  }

  /** An env that the adapter's `spawn` creates in this window. */
  class SpawnedEnv extends Env {
    open() {
      const clock = new dinoherdTime.VirtualClock(this.seed);
      dinoherdTime.clock = clock;
      const game = new dinoherd.Game(window, dinoherd.adapter.spawn(window, dinoherd.options));
      if (game.restartsByReload || (dinoherd.observesImages && !game.canvas)) {
        throw new Error("a game from spawn() needs a restart() function and a canvas: add them, or remove spawn");
      }
      this.setGame(game, clock);
    }

    restart() {
      this.game.members.restart();
    }

    advanceClock(milliseconds) {
      this.clock.advance(milliseconds);
      this.input.releaseButton();
    }
  }

  Object.assign(dinoherd, { Env, SpawnedEnv });
})();
