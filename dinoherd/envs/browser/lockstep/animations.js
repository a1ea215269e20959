// Moves a page's CSS animations, CSS transitions and Web Animations from the real clock to the virtual one.
// Each gets a playback rate of 0, which unlike `pause()` leaves `animation-play-state` in the page's control.
(() => {
  const START_EVENTS = ["animationstart", "transitionrun", "transitionstart"];
  const LATER_EVENTS = ["animationiteration", "animationend", "transitionend"];
  const TOLERANCE_MILLISECONDS = 0.01; // above the browser's own, within which it would end an animation unnoticed
  const PAINT_PROPERTY = /^(background|color$|.*Color$|.*Shadow$|filter$)/;

  /** Returns whether an animation is endless and changes no geometry, like a scrolling background. */
  function isDecoration(effect, timing) {
    if (timing.endTime !== Infinity) return false;
    return effect.getKeyframes().every(({ offset, computedOffset, easing, composite, ...properties }) => {
      return Object.keys(properties).every((name) => PAINT_PROPERTY.test(name));
    });
  }

  function isUnfinished({ playState, effect }) {
    return (playState === "running" || playState === "paused") && effect?.target?.isConnected;
  }

  /** The browser would send an animation's events at its next real frame, so `VirtualAnimation` sends them instead. */
  function suppressRealEvent(event) {
    if (event.isTrusted) event.stopImmediatePropagation();
  }

  class VirtualAnimation {
    iteration = -1; // until its delay has elapsed
    deferredMilliseconds = 0; // a decoration is updated only for observed frames, since that recalculates its style

    constructor(page, animation) {
      this.page = page;
      this.animation = animation;
      this.timing = animation.effect.getComputedTiming();
      this.isDecoration = isDecoration(animation.effect, this.timing);
      if (!animation.pending) animation.currentTime = 0; // it has run on the real clock while the page was loading
      animation.addEventListener("finish", suppressRealEvent, { capture: true });
      if (animation.transitionProperty) this.dispatchCssEvent("run");
    }

    /** Keeps the rate that the page has set. */
    freeze() {
      if (this.animation.playbackRate === 0) return;
      this.playbackRate = this.animation.playbackRate;
      this.animation.playbackRate = 0;
    }

    advance(milliseconds, isObserved) {
      const { animation, timing, playbackRate = 0 } = this;
      const previousTime = animation.currentTime;
      if (previousTime === null) return; // the page has cancelled it
      const time = previousTime + this.deferredMilliseconds + milliseconds * playbackRate;
      const isFinished =
        playbackRate < 0 ? time <= TOLERANCE_MILLISECONDS : time >= timing.endTime - TOLERANCE_MILLISECONDS;
      if (isFinished) {
        animation.playbackRate = playbackRate;
        animation.finish();
      } else if (this.isDecoration && !isObserved) {
        this.deferredMilliseconds = time - previousTime;
      } else {
        animation.currentTime = time;
        this.deferredMilliseconds = 0;
      }

      const previousIteration = this.iteration;
      if (time >= timing.delay) this.iteration = Math.floor((time - timing.delay) / Math.max(timing.duration, 1));
      if (this.iteration > previousIteration) {
        if (previousIteration < 0) this.dispatchCssEvent("start");
        else if (!isFinished) this.dispatchCssEvent("iteration");
      }
      if (isFinished) {
        this.dispatchCssEvent("end");
        animation.dispatchEvent(new this.page.AnimationPlaybackEvent("finish", { currentTime: animation.currentTime }));
      }
    }

    dispatchCssEvent(phase) {
      const { animationName, transitionProperty: propertyName, effect, currentTime } = this.animation;
      const elapsedTime = Math.max(0, currentTime - this.timing.delay) / 1000;
      const fields = {
        animationName,
        propertyName,
        elapsedTime,
        pseudoElement: effect.pseudoElement ?? "",
        bubbles: true,
      };
      if (animationName) effect.target.dispatchEvent(new this.page.AnimationEvent(`animation${phase}`, fields));
      if (propertyName) effect.target.dispatchEvent(new this.page.TransitionEvent(`transition${phase}`, fields));
    }
  }

  class VirtualTimeline {
    virtualAnimations = new WeakMap(); // by `Animation`
    unfinished = [];
    running = [];
    isLoading = true;

    /** Create it before the scripts of `page` run, so that its event listeners come first. */
    constructor(page) {
      this.page = page;
      // An animation that starts while the page is loading must not finish on the real clock.
      for (const type of START_EVENTS) page.addEventListener(type, (event) => this.handleStart(event), true);
      for (const type of [...START_EVENTS, ...LATER_EVENTS]) page.addEventListener(type, suppressRealEvent, true);
      Object.defineProperty(page.document.timeline, "currentTime", { get: () => page.performance.now() });
    }

    handleStart(event) {
      if (event.isTrusted && this.isLoading) this.collect();
    }

    /** Freezes the running animations. Call it after the page's code has run, and before real time passes. */
    collect() {
      // `getAnimations` omits a frozen animation during its delay. All states are read before any change, after which
      // each read would recalculate the styles.
      const candidates = new Set([...this.unfinished, ...this.page.document.getAnimations()]);
      this.unfinished = [...candidates].filter(isUnfinished);
      const running = this.unfinished.filter(({ playState }) => playState === "running");
      this.running = running.map((animation) => this.getVirtualAnimation(animation));
      for (const animation of this.running) animation.freeze();
    }

    getVirtualAnimation(animation) {
      if (!this.virtualAnimations.has(animation)) {
        this.virtualAnimations.set(animation, new VirtualAnimation(this.page, animation));
      }
      return this.virtualAnimations.get(animation);
    }

    advance(milliseconds, isObserved) {
      this.isLoading = false;
      for (const animation of this.running) animation.advance(milliseconds, isObserved);
    }
  }

  Object.assign(dinoherd, { VirtualTimeline, suppressRealEvent });
})();
