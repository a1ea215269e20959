// A worker that sends the game its ticks.
self.onmessage = ({ data: milliseconds }) => setInterval(() => postMessage("tick"), milliseconds);
