// Stops sound, which is slow and follows the real clock. An <audio> element ends as soon as it plays.
dinoherd.silenceAudio = (page) => {
  const endTimerIds = new WeakMap(); // by element
  const { prototype } = page.HTMLAudioElement;

  prototype.play = function () {
    this.pause();
    if (!this.loop) endTimerIds.set(this, page.setTimeout(dispatchEnded, 0, this));
    return page.Promise.resolve();
  };
  prototype.pause = function () {
    page.clearTimeout(endTimerIds.get(this));
  };
  Object.defineProperty(prototype, "currentTime", { get: () => 0, set() {} });
  page.AudioContext.prototype.resume = () => page.Promise.resolve();

  function dispatchEnded(audio) {
    audio.dispatchEvent(new page.Event("ended"));
  }
};
