// Does for a widget of the library's what the timeline does for itself. It follows lifeline.js in one module.

function render({ model, el }) {
  if (hasLostItsStill(model)) {
    el.textContent = model.get("warning");
    el.style.cssText = "border-left: 3px solid #f08c1a; padding-left: 8px; font-size: 13px";
  }
  return whenKernelIsGone(model, () => el.closest(".npuprof-live")?.classList.add("jupyter-widgets-disconnected"));
}

export default { render };
