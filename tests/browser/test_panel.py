import nbformat
from playwright.sync_api import expect

LINE = "%%npu_profile --skip-first 5 --active 12"


def notebook(page, code="npuprof_nb.panel()"):
    return page.locator(".jp-NotebookPanel:not(.lm-mod-hidden)", has_text=code)


def expect_the_last_settings(opened):
    expect(opened.locator(".npuprof-still").get_by_text(LINE)).to_be_visible()
    expect(opened.get_by_text("model not found").filter(visible=True)).to_have_count(0)


def test_the_panel_keeps_what_is_typed_and_outlives_its_kernel(lab, page):
    name = lab.run(page, "import npuprof_nb\nnpuprof_nb.panel()")
    panel, still = notebook(page).locator(".npuprof-panel"), notebook(page).locator(".npuprof-still")
    field = panel.locator(".npuprof-field", has=page.get_by_label("active"))
    box = field.get_by_role("textbox")
    box.clear()
    box.press_sequentially("2.7")
    expect(field).to_contain_text("must be a whole number of at least 1, not '2.7'")
    box.blur()
    expect(box).to_have_value("2.7")
    box.fill("\uff11\uff12")  # Full-width digits
    expect(still).to_contain_text(LINE)
    expect(still).to_be_hidden()
    expect(box).to_have_value("\uff11\uff12")

    page.set_viewport_size({"width": 390, "height": 1500})
    page.wait_for_function("panel => panel.scrollWidth <= panel.clientWidth", arg=panel.element_handle())
    page.set_viewport_size({"width": 1280, "height": 1500})

    lab.command(page, "docmanager:save")
    page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect_the_last_settings(notebook(page))

    # JupyterLab logs an error for the lost widget, and only the first page's console is checked.
    reopened = page.context.new_page()
    page.close()
    lab.open(reopened, name)
    expect(notebook(reopened).get_by_text("model not found")).to_be_attached()
    expect_the_last_settings(notebook(reopened))

    sent = nbformat.read(lab.folder / name, 4)
    sent.cells[0].source += "  # Changed, so that it is not trusted"
    nbformat.write(sent, lab.folder / "sent-panel.ipynb")
    lab.command(reopened, "docmanager:open", path="sent-panel.ipynb")
    untrusted = notebook(reopened, "not trusted")
    expect(untrusted).to_contain_text("Panel of capture settings")
    expect_the_last_settings(untrusted)
