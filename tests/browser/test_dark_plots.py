"""Plots in JupyterLab's dark theme."""

import nbformat
from playwright.sync_api import expect

INVERTED = "invert(0.93) hue-rotate(180deg)"
PLOTS = """import matplotlib.pyplot as plt, npuprof_nb
p = npuprof_nb.sample("transformer-l0")
p.plot.breakdown()
p.plot.breakdown(ax=plt.subplots(figsize=(8, 2))[1])
with plt.style.context("dark_background"):
    p.plot.breakdown()
plt.show()"""


def test_only_the_kits_own_light_figures_follow_the_theme(lab, page):
    name = lab.run(page, PLOTS)
    pictures = page.locator(".jp-RenderedImage img")
    expect(pictures).to_have_count(3)
    own, on_users_axes, dark_already = pictures.all()
    expect(page.locator(".jp-OutputArea-child").first).to_be_hidden()
    try:
        lab.command(page, "apputils:change-theme", theme="JupyterLab Dark")
        expect(own).to_have_css("filter", INVERTED)
        expect(on_users_axes).to_have_css("filter", "none")
        expect(dark_already).to_have_css("filter", "none")
    finally:
        lab.command(page, "apputils:change-theme", theme="JupyterLab Light")  # Other tests share this server.
    expect(own).to_have_css("filter", "none")

    lab.command(page, "docmanager:save")
    style, *figures = (output.data for output in nbformat.read(lab.folder / name, 4).cells[0].outputs)
    assert len(style["text/html"]) < 400
    assert [sorted(figure) for figure in figures] == 3 * [["image/png", "text/plain"]]
