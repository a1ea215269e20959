// A WebGL library, which the tests serve from another host. It draws white from the left edge of a canvas.
window.createBarRenderer = (canvas) => {
  const gl = canvas.getContext("webgl2");
  const vertexSource = `#version 300 es
    uniform float fraction;
    void main() {
      gl_Position = vec4(float(gl_VertexID % 2) * 2.0 * fraction - 1.0, float(gl_VertexID / 2) * 2.0 - 1.0, 0, 1);
    }`;
  const fragmentSource = `#version 300 es
    out lowp vec4 color;
    void main() { color = vec4(1); }`;
  const program = gl.createProgram();
  for (const [type, source] of [
    [gl.VERTEX_SHADER, vertexSource],
    [gl.FRAGMENT_SHADER, fragmentSource],
  ]) {
    const shader = gl.createShader(type);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.clearColor(0, 0, 0, 1);
  const fractionLocation = gl.getUniformLocation(program, "fraction");

  return (fraction) => {
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.uniform1f(fractionLocation, fraction);
    gl.drawArrays(gl.TRIANGLE_STRIP, 0, 4);
  };
};
