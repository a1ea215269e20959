// Observes a batch of games: their statistics, or downsampled frames of their canvases.
(() => {
  const CONTRAST_THRESHOLD = 64; // out of 255; `_CONTRAST_THRESHOLD` in frames.py
  const WHITE = 0xffffffff;

  /** Returns whether two packed RGBA pixels differ by more than the threshold in some channel. */
  function isForeground(pixel, background) {
    for (let shift = 0; shift < 24; shift += 8) {
      if (Math.abs(((pixel >> shift) & 255) - ((background >> shift) & 255)) > CONTRAST_THRESHOLD) return true;
    }
    return false;
  }

  function createContext(width, height) {
    return new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  }

  /** An episode may terminate on a frame that was not drawn, so every terminal frame is blank. */
  function drawGame(context, game, y, width, height) {
    if (!game.isOver()) context.drawImage(game.canvas, ...game.getCrop(), 0, y, width, height);
  }

  /** One bit per pixel, which is set if any of the pixel's 2x2 samples is foreground. */
  class BinaryObserver {
    constructor(envCount, { height, width }) {
      this.height = height;
      this.width = width;
      // The games are stacked vertically, so that one call reads them all.
      this.context = createContext(2 * width, 2 * height * envCount);
      this.context.imageSmoothingEnabled = false;
    }

    observe(games) {
      const { context, height, width } = this;
      const { whiteBackground } = dinoherd.adapter;
      const tileWidth = 2 * width;
      const tileHeight = 2 * height;
      const rowCount = tileHeight * games.length;
      context.fillStyle = "#fff";
      context.fillRect(0, 0, tileWidth, rowCount);
      for (const [index, game] of games.entries()) drawGame(context, game, index * tileHeight, tileWidth, tileHeight);

      const samples = new Uint32Array(context.getImageData(0, 0, tileWidth, rowCount).data.buffer);
      const packedBits = new Uint8Array(Math.ceil((games.length * height * width) / 8));
      for (let row = 0; row < rowCount; row++) {
        const tileTopRow = row - (row % tileHeight);
        const background = whiteBackground ? WHITE : samples[tileTopRow * tileWidth];
        for (let column = 0; column < tileWidth; column++) {
          const sample = samples[row * tileWidth + column];
          if (sample !== background && isForeground(sample, background)) {
            const bitIndex = (row >> 1) * width + (column >> 1);
            packedBits[bitIndex >> 3] |= 128 >> (bitIndex & 7);
          }
        }
      }
      return packedBits;
    }
  }

  /** Returns the opaque colour that a person sees through the transparent pixels of `element`. */
  function findBackgroundColor(element) {
    if (!element?.isConnected || dinoherd.adapter.whiteBackground) return "#fff";
    const color = getComputedStyle(element).backgroundColor;
    return color.startsWith("rgb(") ? color : findBackgroundColor(element.parentElement);
  }

  /** One byte of luma per pixel, or three of RGB. A pixel averages its area, so that small objects stay visible. */
  class ColorObserver {
    backgroundColors = new WeakMap(); // by game

    constructor({ height, width, observe }) {
      this.isRgb = observe === "rgb";
      this.context = createContext(width, height);
      this.context.imageSmoothingQuality = observe === "screenshots" ? "high" : "medium";
    }

    getBackground(game) {
      if (!this.backgroundColors.has(game)) this.backgroundColors.set(game, findBackgroundColor(game.canvas));
      return this.backgroundColors.get(game);
    }

    /** Every game is drawn at the same position, because the filter's rounding depends on it. */
    observe(games) {
      const { context } = this;
      const { width, height } = context.canvas;
      const rgba = new Uint8Array(4 * width * height * games.length);
      for (const [index, game] of games.entries()) {
        context.fillStyle = this.getBackground(game);
        context.fillRect(0, 0, width, height);
        drawGame(context, game, 0, width, height);
        rgba.set(context.getImageData(0, 0, width, height).data, 4 * width * height * index);
      }
      return this.isRgb ? dropAlpha(rgba) : computeLuma(rgba);
    }
  }

  function dropAlpha(rgba) {
    const rgb = new Uint8Array((rgba.length / 4) * 3);
    for (let source = 0, target = 0; source < rgba.length; source += 4, target += 3) {
      rgb[target] = rgba[source];
      rgb[target + 1] = rgba[source + 1];
      rgb[target + 2] = rgba[source + 2];
    }
    return rgb;
  }

  /** The weights are `_LUMA_WEIGHTS` in frames.py. */
  function computeLuma(rgba) {
    const luma = new Uint8Array(rgba.length / 4);
    for (let offset = 0; offset < rgba.length; offset += 4) {
      luma[offset / 4] = (77 * rgba[offset] + 150 * rgba[offset + 1] + 29 * rgba[offset + 2]) >> 8;
    }
    return luma;
  }

  class StatisticsObserver {
    observe(games, lastActions) {
      const rows = games.map((game, index) => game.getStatistics(lastActions[index]));
      this.featureCount ??= rows[0].length;
      const features = new Float32Array(rows.length * this.featureCount);
      for (const [index, row] of rows.entries()) {
        if (row.length !== this.featureCount) {
          throw new Error(
            `statistics() returned ${this.featureCount} and then ${row.length} values: pad it to one length`,
          );
        }
        features.set(row, index * this.featureCount);
      }
      return new Uint8Array(features.buffer);
    }
  }

  /** Returns null for frames of an `element`, which only a screenshot can provide. */
  function createFrameObserver(games) {
    const { options } = dinoherd;
    if (options.observe === "statistics") return new StatisticsObserver();
    if (!games[0].canvas) return null;
    if (options.observe === "pixels") return new BinaryObserver(games.length, options);
    return new ColorObserver(options);
  }

  let frameObserver;

  dinoherd.findBackgroundColor = findBackgroundColor;

  /** Returns `PageState` of adapter_info.py. The first call must have the most games. */
  dinoherd.observe = (games, lastActions) => {
    frameObserver ??= createFrameObserver(games);
    return {
      frames: frameObserver?.observe(games, lastActions).toBase64() ?? null,
      scores: games.map((game) => game.getScore()),
      terminated: games.map((game) => game.isOver()),
      actionMasks: games[0].members.actionMask ? games.map((game) => game.getActionMask()) : null,
    };
  };
})();
