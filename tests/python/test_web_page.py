"""The web page in headless Chromium, against real servers, and the routes behind it."""

import json
import random
import re
import signal
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import multimodal_cases
import pytest
from browser import open_browser
from commands import succeed
from scripted import scripted_model, scripted_server
from selenium.webdriver import Keys
from serving import TINY_CONFIG, serve, start_server, wait_until
from wire import fetch, health, metrics, post, send

SOURCES = Path(__file__).resolve().parents[2] / "src/server/page"
ENDLESS = "".join(f"Line {number}.\n\n" for number in range(8000))
HTML = """<script>window.ran = 1</script><img src=x onerror="window.ran = 1"><b>b</b> &amp;"""
DRAW = """
    const { drawMarkdown } = await import("./page/markdown.js");
    const draw = (...texts) => {
        const box = document.createElement("div");
        texts.forEach((text) => drawMarkdown(box, text));
        return box.innerHTML.replaceAll(/ (target|rel|tabindex)="[^"]*"/g, "");
    };
"""
TABLE = """
    const done = (request) => new Promise((ok) => (request.onsuccess = () => ok(request.result)));
    const database = await done(indexedDB.open("apus"));
    const table = database.transaction("conversations", "readwrite").objectStore("conversations");
"""

in_browser = pytest.mark.plain_only


@pytest.fixture(scope="module")
def script(build, byte_model):
    with scripted_server(build, byte_model, "xml", "--threads", 1) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with open_browser() as page:
        yield page


@pytest.fixture
def blank(browser):
    """No script may fail in it, and nothing may break the page's policy."""
    browser.emulate(1200, 700)
    yield browser
    origin = browser.run("sessionStorage.clear(); return location.origin")
    browser.driver.get("about:blank")
    everything = {"origin": origin, "storageTypes": "local_storage,indexeddb"}
    browser.driver.execute_cdp_cmd("Storage.clearDataForOrigin", everything)
    assert [line for line in browser.driver.get_log("browser") if line["source"] != "network"] == []


@pytest.fixture
def page(blank, script):
    blank.open(script.url)
    return blank


def stored(page):
    return page.run(TABLE + "return done(table.getAll())")


def test_browsers_get_the_page_and_others_the_health_report(apus, byte_model):
    with serve(apus, byte_model, "--api-key", "k", "--cors", "http://localhost:1") as url:
        assert send(url, "GET", "/", headers={"Accept": "*/*"})[1]["status"] == "ok"
        headers = {"Accept": "text/html,*/*;q=0.8", "Origin": "http://localhost:1"}
        response, body = fetch(url, "GET", "/", headers=headers)
        assert body == (SOURCES / "index.html").read_bytes()
        assert response.headers["Content-Type"] == "text/html; charset=utf-8"
        assert "Accept" in response.headers.get_all("Vary")
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and not re.search(r"unsafe|http|\*", policy)
        for source in SOURCES.iterdir():
            assert fetch(url, "GET", f"/page/{source.name}")[1] == source.read_bytes()
        for name in ("", "absent.js", "../page.c"):
            assert fetch(url, "GET", f"/page/{name}")[0].status == 404


@in_browser
def test_a_reply_streams_as_markdown_with_its_thinking_folded(page, script):
    answer = "# Swifts\n\nThey are **fast** 🐦.\n\n```python\nprint('a < b')  # So.\n```"
    script.say(script.syntax.reply(answer, reasoning="A bird, *not* a language."))
    page.ask("What is a swift?")
    assert not page.find("#attach").is_displayed()
    assert page.texts(".answer :is(h1, strong, pre)") == ["Swifts", "fast", "print('a < b')  # So."]
    assert page.texts(".answer :is(.string, .comment)") == ["'a < b'", "# So."]
    assert "language" not in page.find(".assistant").text
    page.find(".thinking summary").send_keys(Keys.ENTER)
    page.expect(".thinking", "A bird, not a language.")
    page.driver.set_permissions("clipboard-read", "granted")
    page.click("Copy code")
    assert page.run("return navigator.clipboard.readText()") == "print('a < b')  # So."
    loaded = page.run("return performance.getEntriesByType('resource').map(({name}) => name)")
    assert {urlsplit(url).netloc for url in loaded} == {urlsplit(script.url).netloc}


@in_browser
def test_stop_and_reload_keep_what_had_come(page, script):
    script.say(*[script.syntax.reply(ENDLESS)] * 2)
    page.send("Count")
    page.expect('[aria-busy="true"]', "Line 3.")
    page.click("Stop")
    page.expect(".summary", "Stopped")
    wait_until(lambda: health(script.url)["stats"]["requests_active"] == 0)
    [partial] = page.texts(".answer")
    assert ENDLESS.startswith(partial) and "Line 7999." not in partial

    page.send("Again")
    page.wait(lambda: "Line 3." in stored(page)[0]["messages"][-1]["content"])
    page.reload()
    assert page.texts(".bubble") == ["Count", "Again"]
    assert page.texts(".summary") == ["Stopped", "Interrupted"]
    first, second = page.texts(".answer")
    assert first == partial and "Line 3." in second


@in_browser
def test_edit_and_regenerate_by_keyboard_keep_every_version(page, script):
    script.say(*map(script.syntax.reply, ["One.", "Two.", "Three.", ENDLESS]))
    page.press("a", Keys.SHIFT, Keys.ENTER, Keys.NULL, "b", Keys.ENTER)
    page.await_reply()
    page.press(Keys.SHIFT, Keys.TAB)
    page.press(Keys.ENTER)  # Regenerate.
    page.expect(".assistant", "2/2")
    page.press(Keys.UP)
    page.press("c", Keys.ENTER)
    page.expect(".answer", "Three.")
    assert script.prompts[-3] == script.prompts[-2] == script.prompts[-1].replace("a\nbc", "a\nb")
    page.reload()
    page.click("Previous version")
    assert page.texts(".bubble, .answer") == ["a\nb", "Two."]
    page.click("Previous version")
    page.send("More")
    page.expect('[aria-busy="true"]', "Line 1.")
    page.press(Keys.ESCAPE)
    page.expect(".summary", "Stopped")
    assert "One." in script.prompts[-1] and "Two." not in script.prompts[-1]
    page.press(Keys.CONTROL, Keys.SHIFT, "o")
    assert page.texts(".message") == [] and page.texts("#chats .title") == ["a b"]


@in_browser
def test_html_stays_text(page, script):
    links = "[a](javascript:window.ran=1) ![b](http://127.0.0.1/b.png)"
    places = ["{}", "# {}", "- {}", "> {}", "`{}`", "```\n{}\n```", "| {} |\n|-|"]
    answer = "\n\n".join([*(place.format(HTML) for place in places), links])
    script.say(script.syntax.reply(answer, reasoning=HTML))
    page.ask(HTML)
    page.find(".thinking summary").click()
    page.expect(".thinking", HTML)
    assert page.texts(".bubble") == [HTML]
    assert page.texts(".answer")[0].count(HTML) == len(places)
    assert page.all(":is(#messages, #chats) :is(script, img, b)") == []
    assert [link.get_attribute("href") for link in page.all("a")] == ["http://127.0.0.1/b.png"]
    assert page.run("return window.ran") is None


@in_browser
def test_markdown(page):
    cases = {
        "*a **b** c* ~~d~~": "<p><em>a <strong>b</strong> c</em> <del>d</del></p>",
        "***a*** **b:**c": "<p><em><strong>a</strong></em> <strong>b:</strong>c</p>",
        r"a_b_c 2*3*4 x * y \*z\* \(n\) **o": r"<p>a_b_c 2*3*4 x * y *z* \(n\) **o</p>",
        "`*a*` `` ` ``": "<p><code>*a*</code> <code>`</code></p>",
        "[*a*](http://h/(b))": '<p><a href="http://h/(b)"><em>a</em></a></p>',
        "(http://h/a_b_c).": '<p>(<a href="http://h/a_b_c">http://h/a_b_c</a>).</p>',
        "a\n## b\n---\n> c": "<p>a</p><h2>b</h2><hr><blockquote><p>c</p></blockquote>",
        "3. a\n  - b\n\n4. c": (
            '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>'
        ),
        "a | b\n--|-:\n1 | x\\|y": (
            '<div class="table"><table><thead><tr><th class="left">a</th><th class="right">b</th>'
            '</tr></thead><tbody><tr><td class="left">1</td><td class="right">x|y</td></tr></tbody>'
            "</table></div>"
        ),
    }
    drawn = page.run(DRAW + "return arguments[0].map((text) => draw(text))", list(cases))
    assert dict(zip(cases, drawn, strict=True)) == cases

    # However a text arrives it ends the same, and none of its words is lost.
    rng = random.Random(1)
    marks = [*"*_`|>-#\\[]() \n\n\n", "**", "~~", "\n- ", "\n1. ", "\n```\n", "\n|-|\n", "  "]
    texts = ["".join(rng.choices([*marks, " x Q "], k=40)) for _ in range(80)]
    prefixes = [[text[:end] for end in range(0, len(text), 7)] + [text] for text in texts]
    prefixes += [[mark * 5000 + " Q"] for mark in (">", "- ", "*a ", "[", "`", "[a](")]
    both = "return arguments[0].map((texts) => [draw(...texts), draw(texts.at(-1))])"
    for [*_, text], (streamed, whole) in zip(
        prefixes, page.run(DRAW + both, prefixes), strict=True
    ):
        assert streamed == whole, text
        assert whole.count("Q") == text.count("Q"), text


@in_browser
def test_settings_reach_the_model_and_outlast_a_reload(page, script):
    page.configure(system="Be brief.", max_tokens="5", thinking="Off", theme="Dark")
    page.reload()
    script.say("abcdefghij")
    page.ask("Hello")
    assert "Be brief." in script.prompts[-1] and script.prompts[-1].endswith("</think>\n\n")
    assert page.texts(".answer") == ["abcde"]
    page.expect(".summary", "Cut off")
    assert page.find("body").value_of_css_property("color-scheme") == "dark"


@in_browser
def test_a_damaged_or_newer_store_is_not_lost(page, script, tmp_path):
    page.ask("Good")
    [good] = stored(page)
    loop = [{**good["messages"][0], "parent": 0}]
    bad = {
        "x": {**good, "id": "x", "version": 2},
        "y": {**good, "id": "y", "messages": loop, "leaf": 0},
        "z": "not a conversation",
    }
    put = "for (const [id, x] of Object.entries(arguments[0])) await done(table.put(x, id));"
    page.run(TABLE + put + "localStorage['apus.settings'] = '{\"version\": 2}'", bad)
    page.reload()
    page.expect("#notices", "from a newer Apus")
    page.configure(seed="1")
    page.ask("Still good")
    assert page.texts("#chats .title") == [
        "Good",
        "From a newer Apus",
        *["Damaged conversation"] * 2,
    ]
    assert stored(page)[1:] == list(bad.values())
    assert '{"version": 2}' in page.run("return Object.values(localStorage)")

    folder = {"behavior": "allow", "downloadPath": str(tmp_path)}
    page.driver.execute_cdp_cmd("Browser.setDownloadBehavior", folder)
    page.click("Download")
    saved = tmp_path / "apus-z.json"
    wait_until(lambda: saved.exists() and saved.read_text())
    assert json.loads(saved.read_text()) == bad["z"]
    page.click("Delete")
    page.driver.switch_to.alert.accept()
    page.wait(lambda: len(stored(page)) == 3)


@in_browser
def test_it_fits_a_phone_in_the_dark(page, script):
    page.emulate(360, 700, "dark")
    script.say(script.syntax.reply(f"{'w' * 99}\n\n```\n{'c' * 99}\n```\n\n|{'t' * 99}|\n|-|"))
    page.ask("q" * 50)
    widths = "return ['html', '#scroller'].map((x) => document.querySelector(x).scrollWidth)"
    assert max(page.run(widths)) <= 360
    colour = page.find("body").value_of_css_property("background-color")
    assert max(map(int, re.findall(r"\d+", colour)[:3])) < 64
    assert not page.find("#panel").is_displayed()
    page.click("Live panel")
    assert page.find("#panel").is_displayed()
    page.press(Keys.ESCAPE)
    page.click("Conversations")
    page.find("#new-chat").click()
    assert page.texts(".message") == [] and not page.find("#sidebar").is_displayed()


@in_browser
def test_a_wrong_key_is_named_and_the_right_one_kept(blank, build, byte_model):
    with scripted_server(build, byte_model, "xml", "--api-key", "sésame") as script:
        blank.open(script.url)
        blank.find("#key[open]")
        blank.press("wrong", Keys.ENTER)
        blank.expect("#key-error", "API key is wrong")
        blank.press(Keys.ESCAPE)
        blank.ask("Hello")
        blank.expect(".failure", "needs its key")
        blank.find("#key[open]")
        blank.press("sésame", Keys.ENTER)
        blank.find("#model option")
        blank.reload()
        blank.find(".failure button").click()
        blank.expect(".answer", "OK.")
        assert "sésame" not in blank.run("return JSON.stringify(localStorage)")


@contextmanager
def mortal_server(build, model, *flags, status=0):
    program = build / "tests/apus_scripted"
    with (
        scripted_model(model, "xml") as (script, folder, stdin),
        start_server(program, folder, "--threads", 1, *flags, status=status, stdin=stdin) as server,
    ):
        yield script, server


@in_browser
def test_the_server_goes_away_and_comes_back(blank, build, byte_model):
    with mortal_server(build, byte_model, status=-signal.SIGKILL) as (script, server):
        blank.open(server.url)
        script.say(script.syntax.reply(ENDLESS))
        blank.send("Count")
        blank.expect(".answer", "Line 3.")
        server.process.kill()
    blank.expect(".failure", "connection to the server was lost")
    blank.expect("#connection", "Offline")
    blank.ask("Anyone?")
    blank.expect(".failure", "cannot be reached")
    with mortal_server(build, byte_model, "--port", urlsplit(server.url).port) as (script, _):
        blank.expect("#connection", "Online")
        blank.ask("Now?")
        assert blank.texts(".answer")[-1] == "OK."
        assert "Line 3." in script.prompts[-1] and "Anyone?\n\nNow?" in script.prompts[-1]


@in_browser
def test_the_panel_shows_the_plan_and_the_counters(blank, apus, tmp_path):
    experts = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    config = TINY_CONFIG | experts | {"model_type": "qwen3_moe", "head_dim": 64}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model, flags = tmp_path / "model", ("--stream-experts", "--threads", 1)
    succeed(apus, "synth", tmp_path / "config.json", "--bits", 4, "--out", model)
    plan = json.loads(succeed(apus, "plan", "--model", model, *flags, "--json").stdout)
    with serve(apus, model, *flags, "--ngram", "--always-draft") as url:
        blank.open(url)
        blank.configure(max_tokens="60", temperature="0")
        blank.ask("Hello Hello Hello")
        blank.ask("Again")
        report, counters = health(url), metrics(url)
        ram = report["plan"]["ram"]
        assert ram["weights"] == plan["resident_weight_bytes"]
        blank.expect("#ram", f"Full context\n{round(ram['state'] / 2**20)} MiB")
        cached, read = (int(counters[f"apus_{x}_tokens_total"]) for x in ("cached", "prompt"))
        assert cached > 0
        blank.expect("#cache", f"{cached} of {read}")
        stats = report["stats"]
        blank.expect("#drafts", f"{stats['draft_n_accepted']} of {stats['draft_n']}")
        blank.expect("#experts", f"Reads from disk\n{report['experts']['misses']:,}")
        assert re.match(r"[\d,.]+ tokens/s", blank.texts("#speed .figure")[0])


@in_browser
def test_an_image_reaches_a_model_that_sees(blank, apus, tmp_path):
    model = multimodal_cases.write(multimodal_cases.BY_NAME["qwen"], tmp_path / "qwen")
    picture = multimodal_cases.Picture(64, 64)
    (tmp_path / "good.png").write_bytes(picture.file())
    (tmp_path / "bad.png").write_bytes(b"not a picture")
    with serve(apus, model, "--threads", 1, "--max-tokens", 4) as url:
        blank.open(url)
        blank.find("#attach:not([hidden])")
        blank.find("#files").send_keys(f"{tmp_path}/bad.png\n{tmp_path}/good.png")
        blank.expect("#notices", "bad.png was not attached")
        blank.find("#attachments img")
        blank.ask("What?")
        # The same image, sent directly, is found in the caches.
        question = {"role": "user", "content": [picture.part(), {"type": "text", "text": "What?"}]}
        usage = post(url, "/v1/chat/completions", {"messages": [question]})["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] > usage["prompt_tokens"] / 2
        assert metrics(url)["apus_media_encodes_total"] == 1
        blank.reload()
        assert blank.find(".user img").get_property("naturalWidth") == 64
        blank.press(Keys.UP)
        blank.click("Remove the image")
        blank.press(Keys.ENTER)
        blank.expect(".user", "2/2")
        assert blank.all(".user img") == []
