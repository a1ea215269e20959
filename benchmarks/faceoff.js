// Counts the frames drawn on the human's canvas, and measures the latency from a key press to a change in it.
window.drawnFrameCount = 0;
window.latenciesMs = [];

/** `region` is the [x, y, width, height] of the pixels that a key press changes. */
window.instrumentCanvas = (region) => {
  const context = document.querySelector("#human canvas").getContext("2d");
  const originalDrawImage = context.drawImage;
  const readPixels = () => String(context.getImageData(...region).data);
  let pendingPress = null;
  addEventListener("keydown", ({ code, timeStamp }) => {
    if (code.startsWith("Arrow")) pendingPress = { timeStamp, pixels: readPixels() };
  });
  addEventListener("keyup", () => {
    pendingPress = null;
  });
  context.drawImage = (...args) => {
    originalDrawImage.apply(context, args);
    window.drawnFrameCount++;
    if (!pendingPress || readPixels() === pendingPress.pixels) return;
    const { timeStamp } = pendingPress;
    pendingPress = null;
    requestAnimationFrame(() => window.latenciesMs.push(performance.now() - timeStamp));
  };
};
