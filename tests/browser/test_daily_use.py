"""The views in a narrow window and a dark theme, and through a notebook's life."""

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

import npuprof_nb
from tests.browser.test_dark_plots import INVERTED
from tests.samples import shared_cluster, shared_sample

# What reaches past the window, or has to be scrolled sideways
CLIPPED = """root => [root, ...root.querySelectorAll("table, td, img, canvas, .npuprof-table, .widget-html-content")]
    .filter(each => each.getBoundingClientRect().right > innerWidth + 1 || each.scrollWidth > each.clientWidth + 1)
    .filter(each => each.clientWidth)
    .map(each => each.outerHTML.slice(0, 300))"""


def open_tab(explorer, title):
    explorer.get_by_role("tab", name=title, exact=True).click()
    tab = explorer.locator(".lm-Panel.widget-tab-contents > :not(.lm-mod-hidden)")
    expect(tab.locator("code").last).to_contain_text("p.")
    return tab


def test_a_real_profile_fits_and_its_views_lead_to_each_other(lab, page, real):
    page.set_viewport_size({"width": 800, "height": 2000})
    path = str(real / "ascend/alexnet-text-level1")
    lab.run(page, f"import npuprof_nb\np = npuprof_nb.load({path!r}, 0)\ne = p.explore()\ne", "p")
    explorer = page.locator(".npuprof-explorer")
    for title in ("Overview", "Modules", "Memory", "Communication", "Critical path", "Gaps"):
        open_tab(explorer, title)
        assert explorer.evaluate(CLIPPED) == [], title
    assert page.locator(".npuprof-summary").last.evaluate(CLIPPED) == []

    open_tab(explorer, "Findings").get_by_label("show on the timeline").select_option("1. exposed_communication")
    timeline = explorer.locator(".npuprof-timeline")
    expect(timeline.locator(".details")).to_contain_text("hcom_")
    canvas = timeline.locator("canvas").bounding_box()
    page.keyboard.down("Shift")
    page.mouse.move(canvas["x"] + 200, canvas["y"] + 10)
    page.mouse.down()
    page.mouse.move(canvas["x"] + 500, canvas["y"] + 10)
    page.mouse.up()
    page.keyboard.up("Shift")
    expect(explorer.get_by_role("button", name="Only ")).to_be_visible()
    expect(open_tab(explorer, "Hotspots")).to_contain_text("p.select(start_us=")
    assert lab.printed(page, "print(0 < e.table['count'].sum() < p.hotspots()['count'].sum())") == "True"
    assert explorer.evaluate(CLIPPED) == []


def expect_the_last_views(root):
    explorer, timeline = root.locator(".npuprof-still").all()
    expect(explorer.get_by_text("tab: Hotspots")).to_be_visible()
    expect(explorer.get_by_role("cell", name="MatMulV3")).to_be_visible()
    expect(timeline.get_by_alt_text("Timeline")).to_be_visible()
    expect(timeline.get_by_text('Search for "hcom": 9 found.')).to_be_visible()
    expect(root.get_by_text("model not found").first).to_be_hidden()


def test_the_last_views_outlive_the_kernel(lab, page):
    name = lab.run(page, "import npuprof_nb, time\np = npuprof_nb.sample()\np.explore()", "p.timeline()")
    open_tab(page.locator(".npuprof-explorer"), "Hotspots")
    timeline = page.locator(".npuprof-timeline")
    timeline.locator("input").fill("hcom")
    timeline.locator("input").press("Shift+Enter")
    expect(timeline.locator(".details")).to_contain_text("step8")
    expect(page.locator(".npuprof-still").last).to_contain_text("hcom_allReduce")
    lab.command(page, "docmanager:save")
    saved = nbformat.read(lab.folder / name, 4)

    kernel = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
    page.evaluate(f"() => {{ {kernel}.requestExecute({{code: 'time.sleep(80)'}}) }}")
    timeline.get_by_text("Zoom out").click()
    expect(timeline.get_by_role("status")).to_contain_text("busy")
    page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(timeline.get_by_role("status")).to_contain_text("The kernel is gone")
    expect(page.locator(".npuprof-explorer")).to_be_hidden()
    expect(page.get_by_text("tab: Hotspots")).to_be_visible()

    # JupyterLab logs an error for each lost widget, and only the first page's console is checked.
    reopened = page.context.new_page()
    page.close()
    lab.open(reopened, name)
    notebook = reopened.locator(".jp-NotebookPanel:not(.lm-mod-hidden)")
    expect(notebook.get_by_text("model not found")).to_have_count(2)
    expect_the_last_views(notebook)
    reopened.evaluate("document.body.dataset.jpThemeLight = 'false'")
    expect(notebook.get_by_alt_text("Timeline")).to_have_css("filter", INVERTED)

    saved.cells[0].source += "  # Changed, so that it is not trusted"
    nbformat.write(saved, lab.folder / "sent.ipynb")
    lab.command(reopened, "application:close-all")  # Or its styles would reach the untrusted notebook.
    lab.command(reopened, "docmanager:open", path="sent.ipynb")
    expect(notebook.get_by_text("Explorer of")).to_be_visible()
    expect_the_last_views(notebook)

    exported = reopened.context.browser.new_page(java_script_enabled=False)
    exported.set_content(HTMLExporter(template_name="basic").from_notebook_node(saved)[0])
    expect_the_last_views(exported)
    exported.close()


@pytest.mark.parametrize("language", ["en", "zh"])
def test_reports_fit_a_phone_and_follow_its_dark_theme(page, real_profile, tmp_path, monkeypatch, language):
    monkeypatch.setenv("NPUPROF_LANG", language)
    subjects = [real_profile("kineto/bert-h100.json.gz")]
    if language == "zh":
        subjects = [shared_cluster(), npuprof_nb.diff(shared_sample(), shared_sample("transformer-gpu"))]
    page.emulate_media(color_scheme="dark")
    for subject in subjects:
        page.goto(subject.report(tmp_path / "report.html").as_uri())
        assert page.locator("html").get_attribute("lang") == language
        expect(page.locator("img").first).to_have_css("filter", INVERTED)
        for width in (390, 600, 800):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.locator("body").evaluate(CLIPPED) == [], width


def test_widgets_say_when_the_page_was_reloaded_and_when_the_kernel_is_shut_down(lab, page):
    lab.run(page, "import npuprof_nb\nnpuprof_nb.panel()", "npuprof_nb.sample('transformer-l0').timeline()")
    timeline, warning = page.locator(".npuprof-timeline"), page.get_by_text("The page was reloaded")
    expect(timeline).to_have_attribute("aria-busy", "false")
    expect(warning).to_have_count(0)
    lab.command(page, "docmanager:save")
    page.reload()
    expect(warning).to_have_count(2)
    expect(timeline).to_have_attribute("aria-busy", "false")
    page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    expect(timeline.get_by_role("status")).to_contain_text("The kernel is gone")
    expect(page.locator(".npuprof-panel")).to_be_hidden()
    expect(page.locator(".npuprof-still").first).to_be_visible()
