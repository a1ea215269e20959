// Makes drawing cheap: skips it in the frames that the agent does not see, and configures WebGL for readback.
(() => {
  const CANVAS_METHODS = [
    "drawImage",
    "clearRect",
    "fillRect",
    "strokeRect",
    "fill",
    "stroke",
    "fillText",
    "strokeText",
  ];
  const WEBGL_METHODS = ["clear", "drawArrays", "drawElements", "drawArraysInstanced", "drawElementsInstanced"];

  function patchMethods(context, names, shouldSkip) {
    for (const name of names.filter((name) => name in context)) {
      const method = context[name];
      context[name] = (...args) => shouldSkip() || method.apply(context, args);
    }
  }

  /** Makes the draw methods of `canvas` no-ops while `shouldSkip` returns true. */
  dinoherd.patchDrawMethods = (canvas, shouldSkip) => {
    const context = canvas.getContext("2d");
    if (context) {
      patchMethods(context, [...CANVAS_METHODS, ...(dinoherd.adapter.alsoSkip ?? [])], shouldSkip);
      return;
    }
    // Drawing to a texture is never skipped, because a later frame may show it.
    const gl = canvas.getContext("webgl2") ?? canvas.getContext("webgl");
    patchMethods(gl, WEBGL_METHODS, () => shouldSkip() && !gl.getParameter(gl.FRAMEBUFFER_BINDING));
  };

  /** WebGL is rendered in software, where antialiasing is slow. Its canvas must keep a frame until that is observed. */
  dinoherd.configureWebGl = (page) => {
    const { prototype } = page.HTMLCanvasElement;
    const { getContext } = prototype;
    prototype.getContext = function (type, attributes) {
      const overrides = type.includes("webgl") ? { antialias: false, preserveDrawingBuffer: true } : {};
      return getContext.call(this, type, { ...attributes, ...overrides });
    };
  };
})();
