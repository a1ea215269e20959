// Holds the envs' iframes. They are hidden, unless they are arranged in a grid so that one screenshot shows them all.
(() => {
  let container;

  /** Also hides this window's own copy of the game, whose animations would be painted in real time. */
  function createContainer() {
    const root = document.documentElement;
    for (const child of root.children) child.style.setProperty("display", "none", "important");
    root.style.cssText = "all: initial; overflow: hidden";
    const element = document.createElement("div");
    element.style.cssText = "all: initial; position: fixed; inset: 0; visibility: hidden";
    return root.appendChild(element);
  }

  dinoherd.createTile = () => {
    container ??= createContainer();
    const tile = document.createElement("div");
    tile.style.cssText = "all: initial; position: absolute; overflow: clip; visibility: inherit; background: #fff";
    return container.appendChild(tile);
  };

  /** Scales each env's `box`, an [x, y, width, height] of its window, to fill its cell of a row-major grid. */
  dinoherd.arrangeTiles = (envs, boxes, tileWidth, tileHeight, columnCount) => {
    container.style.visibility = "visible";
    for (const [index, { tile, iframe }] of envs.entries()) {
      const [x, y, width, height] = boxes[index];
      Object.assign(tile.style, {
        left: `${(index % columnCount) * tileWidth}px`,
        top: `${Math.floor(index / columnCount) * tileHeight}px`,
        width: `${tileWidth}px`,
        height: `${tileHeight}px`,
        // A filter makes the browser compose the tile separately, so that rounding depends less on its position.
        filter: "brightness(1)",
      });
      // With `will-change`, the page is painted at its own size. Painted smaller, it would lose thin repeated images.
      Object.assign(iframe.style, { transformOrigin: "0 0", willChange: "transform" });
      iframe.style.transform = `scale(${tileWidth / width}, ${tileHeight / height}) translate(${-x}px, ${-y}px)`;
    }
  };
})();
