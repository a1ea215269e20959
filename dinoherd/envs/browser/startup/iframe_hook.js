// Passes the window of an env's iframe to lockstep/iframe_env.js, before the page's own scripts run in it.
if (location.href !== "about:blank") window.frameElement?.preparePage?.(window);
