import re

import pytest
from playwright.sync_api import expect

import npuprof_nb
from tests.builders import kernel_file, kineto_file, launched, span
from tests.samples import shared_cluster

MARKUP = "<img src=http://example.invalid/x onerror=console.error(1)>$a$"
OPEN = "import npuprof_nb\np = npuprof_nb.{}"


@pytest.fixture
def trace(tmp_path):
    """100 us, in which an operator at 10 us launches a kernel that runs from 50 to 80 us."""
    events = [
        span("user_annotation", "ProfilerStep#4", 0, 100),
        span("python_function", f"nn.Module: {MARKUP}_0", 5, 30),
        span("cpu_op", "aten::mm", 10, 20),
        *launched(MARKUP, 12, 50, 30, 1),
    ]
    return kineto_file(tmp_path / "t.json", events)


def test_the_panel_follows_clicks_and_typing(lab, page):
    lab.run(page, "%load_ext npuprof_nb", "%npu_panel -o plan")
    output = page.locator(".npuprof-live")
    output.get_by_label("purpose").select_option("memory")
    expect(output).to_contain_text("%%npu_profile --level L2 --skip-first 5 --active 2")
    output.get_by_label("active").fill("4")
    output.get_by_label("active").press("Enter")
    expect(output).to_contain_text("--active 4")
    assert lab.printed(page, "print(plan.schedule.steps_needed)") == str(5 + 1 + 4)
    output.get_by_role("tab", name="Framework").click()
    output.get_by_role("combobox", name="framework").select_option("mindspeed-llm")
    expect(output.get_by_text("--profile-step-end 11")).to_be_visible()


def test_the_explorer_filters_sorts_and_opens_a_hotspot(lab, page):
    lab.run(page, OPEN.format("sample()") + "\ne = p.explore()\ne")
    box = page.locator(".npuprof-live")
    expect(box).to_contain_text("Computing bounds the step")
    expect(page.locator(".npuprof-still")).to_be_hidden()
    box.get_by_role("tab", name="Hotspots").click()
    tab = box.locator(".lm-Panel.widget-tab-contents > :not(.lm-mod-hidden)")
    box.get_by_label("step").select_option("7")
    tab.get_by_label("name").fill("flash")
    tab.get_by_label("name").press("Enter")
    expect(tab.locator("tbody td:first-child")).to_have_text(["FlashAttentionScoreGrad", "FlashAttentionScore"])
    tab.get_by_label("sort").select_option("type")
    expect(tab.locator("tbody td:first-child")).to_have_text(["FlashAttentionScore", "FlashAttentionScoreGrad"])
    expect(tab.locator("code")).to_contain_text(
        "p.select(steps=7).hotspots(by='type', name='flash').sort_values('type'"
    )
    assert lab.printed(page, "print(e.table['count'].tolist())") == "[2, 2]"
    tab.get_by_label("inspect").select_option("FlashAttentionScore")
    expect(tab).to_contain_text("Transformer/Block/Attention")
    box.get_by_role("tab", name="What if").click()
    tab.locator(".npuprof-slider", has_text="matmul").get_by_role("slider").press("ArrowRight")
    expect(tab.locator("code")).to_have_text("p.select(steps=7).what_if({'matmul': 1.25})")


class Canvas:
    """Points by the share of the view's length and by lane, as timeline.js lays them out."""

    def __init__(self, page):
        self.root = page.locator(".npuprof-timeline")
        self.element, self.status = self.root.locator("canvas"), self.root.locator(".status")
        expect(self.root).to_have_attribute("aria-busy", "false")

    def at(self, share, lane, section):
        return {"x": 136 + share * (self.element.bounding_box()["width"] - 136), "y": 22 + 19 * section + 16 * lane + 8}

    def colour(self, point):
        script = "(canvas, {x, y}) => [...canvas.getContext('2d').getImageData(x, y - 7, 1, 1).data]"
        return self.element.evaluate(script, point)


def test_the_timeline_shows_links_zooms_and_searches(lab, page, trace):
    lab.run(page, OPEN.format(f"load({str(trace)!r})") + "\np.timeline()", "p.explore()", "p")
    canvas = Canvas(page)
    kernel = canvas.at(0.65, lane=4, section=2)
    assert canvas.colour(kernel) == [0x2F, 0x7E, 0xD8, 255]
    assert canvas.colour(canvas.at(0.45, lane=4, section=2))[3] == 0
    canvas.root.get_by_role("button", name="Critical path").click()
    expect(canvas.root.locator(".path")).to_contain_text("underlined in red")
    # The host's 100 us bound the step, so the kernel fades and the thread's last lane is underlined.
    assert canvas.colour(kernel)[3] == pytest.approx(255 / 4, abs=1)
    runtime = canvas.at(0.65, lane=3, section=1)
    assert canvas.colour(runtime | {"y": runtime["y"] + 13}) == [0xE0, 0x20, 0x1B, 255]
    canvas.root.get_by_role("button", name="Critical path").click()
    assert canvas.colour(kernel)[3] == 255
    canvas.element.hover(position=kernel)
    expect(canvas.root.locator(".tip")).to_have_text(f"{MARKUP}\n30.000 us, from 50.000 us")
    canvas.element.click(position=kernel)
    expect(canvas.root.locator(".details")).to_contain_text(f"launched byaten::mmmodule{MARKUP}")
    canvas.root.get_by_text("Show launch and kernel together").click()
    expect(canvas.status).to_have_text("81.600 us in view")  # From 12 to 80 us, and a tenth more on each side
    canvas.root.get_by_text("All", exact=True).click()
    canvas.root.get_by_text("Zoom in").click()
    expect(canvas.status).to_have_text("50.000 us in view")
    canvas.element.click(position=canvas.at(0.5, lane=0, section=1))
    page.mouse.wheel(0, -200)
    expect(canvas.status).to_have_text("25.671 us in view")  # By e to the -2/3
    canvas.root.locator("input").press_sequentially("ATEN::")
    expect(canvas.status).to_contain_text("1 found")
    canvas.root.locator("input").press("Enter")
    expect(canvas.root.locator(".details")).to_contain_text("operatoraten::mm")
    page.get_by_role("tab", name="Modules").click()
    expect(page.locator(".widget-tab-contents")).to_contain_text("onerror=console.error(1)>$a$")
    assert page.locator("img[src*='example']").count() == 0


def test_a_crowded_timeline_resolves_into_events_and_pans(lab, page, tmp_path):
    file = kernel_file(tmp_path / "k.csv", [(1, f"Add_{number}", 10 * number, 9) for number in range(5000)])
    lab.run(page, OPEN.format(f"load({str(file)!r})") + "\np.timeline()")
    canvas = Canvas(page)
    point = canvas.at(0.5, lane=0, section=1)
    canvas.element.hover(position=point)
    expect(canvas.root.locator(".tip")).to_contain_text("5,000 events in view")
    canvas.root.locator("input").fill("Add_4321")
    canvas.root.locator("input").press("Enter")
    expect(canvas.status).to_have_text("45.000 us in view, 1 found")
    canvas.element.drag_to(canvas.element, source_position=point, target_position=canvas.at(0.5 - 20 / 45, 0, 1))
    expect(canvas.root).to_have_attribute("aria-busy", "false")
    canvas.element.hover(position=point)
    expect(canvas.root.locator(".tip")).to_contain_text("Add_4323")


def test_reports_read_without_scripts_or_requests_and_keep_names_as_text(page, browser, trace, tmp_path):
    subjects = [npuprof_nb.load(trace), npuprof_nb.diff(trace, trace), shared_cluster()]
    plain = browser.new_page(java_script_enabled=False)
    requests = []
    plain.on("request", lambda request: requests.append(request.url))
    for number, subject in enumerate(subjects):
        address = subject.report(tmp_path / f"{number}.html").as_uri()
        for each in (page, plain):
            each.goto(address)
            expect(each.locator("h1")).to_have_text(subject.to_dict()["verdict"])
        assert (
            page.evaluate("[...document.images].map(i => i.src.startsWith('data:') && i.naturalWidth > 0)").count(True)
            == page.locator("img").count()
            > 0
        )
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert ("console.error(1)>$a$" in page.inner_text("body")) == (number < 2)
        assert len(re.findall(rb"/Type /Page\b", plain.pdf())) in range(1, 6)
    assert [url for url in requests if not url.startswith("data:")] == [
        (tmp_path / f"{n}.html").as_uri() for n in range(3)
    ]
