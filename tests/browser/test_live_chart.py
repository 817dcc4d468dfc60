"""The live chart of a watch, in JupyterLab."""

import nbformat
from playwright.sync_api import expect

# PyTorch is kept out, since it is slow to import and the loop needs none of it.
SETUP = "%load_ext npuprof_nb\nimport sys, time\nsys.modules['torch'] = None"
LOOP = "%%npu_watch\nwhile True:\n    time.sleep(0.01)\n    w.step()"


def test_the_chart_changes_while_the_cell_runs_and_an_interrupt_leaves_a_still_picture(lab, page):
    name = lab.run(page, SETUP, LOOP, wait=False)
    output = page.locator(".jp-CodeCell").nth(1).locator(".npuprof-summary")
    chart = output.get_by_alt_text("Step time")
    earlier = chart.get_attribute("src")
    page.wait_for_function("src => document.querySelector('img[alt=\"Step time\"]').src != src", arg=earlier)
    expect(output).to_contain_text("Running")
    lab.command(page, "notebook:interrupt-kernel")
    output.get_by_text("Failed with KeyboardInterrupt").wait_for()
    page.locator("[data-mime-type='application/vnd.jupyter.stderr']").wait_for()  # The traceback
    steps, helper_status = lab.printed(page, "print(len(w.steps), w._chart._helper.returncode)").split()
    assert helper_status != "None"
    verdict = f"Failed with KeyboardInterrupt after {int(steps):,} steps."
    lab.command(page, "docmanager:save")
    outputs = nbformat.read(lab.folder / name, 4).cells[1].outputs
    assert [each.output_type for each in outputs] == ["display_data", "error"]
    assert outputs[0].data["text/plain"].startswith(verdict)
    assert outputs[0].data["text/html"].count('<img src="data:image/png;base64,iVBOR') == 1
