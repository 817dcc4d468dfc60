// What a widget can tell of its ties to the kernel and to its still copy.

const LIFELINE_MS = 1000;

// Call a function once the kernel is restarted, has died or is shut down, and return what ends the watch.
function whenKernelIsGone(model, call) {
  // JupyterLab announces the first two. After a shutdown, its manager of widgets merely has no kernel.
  const timer = setInterval(() => model.widget_manager?.kernel === null && call(), LIFELINE_MS);
  model.on("comm_live_update", call);
  return () => {
    clearInterval(timer);
    model.off("comm_live_update", call);
  };
}

// Only the page on which a cell ran can redraw its outputs. `page` is null without a still copy, and empty until then.
function hasLostItsStill(model) {
  window.npuprofPage ??= String(Math.random());
  if (model.get("page") === "") {
    model.set("page", window.npuprofPage);
    model.save_changes();
  }
  return model.get("page") !== null && model.get("page") !== window.npuprofPage;
}
