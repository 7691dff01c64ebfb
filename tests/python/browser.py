"""Headless Chromium, and the web page in it as a user sees it."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ChromeOptions, ChromeService
from selenium.webdriver.chrome.webdriver import WebDriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.wait import WebDriverWait

PATIENCE = 60  # Seconds.
FLAGS = [
    "--headless",
    "--no-sandbox",  # Containers have no user namespaces.
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-component-update",
    "--force-prefers-reduced-motion",
    "--blink-settings=primaryHoverType=2,availableHoverTypes=2",  # As if it had a mouse.
    # The browser's own calls home end here.
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Page:
    """Elements are named by CSS selectors. What looks for one waits until it is there."""

    def __init__(self, driver: WebDriver) -> None:
        self.driver = driver

    def emulate(self, width: int, height: int, scheme: str = "light", scale: float = 1) -> None:
        screen = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def open(self, url: str) -> None:
        self.driver.get(url)
        self.find("#connection.online")

    def reload(self) -> None:
        self.driver.refresh()
        self.find("#connection.online")

    def run(self, script: str, *arguments: object) -> Any:
        """`script` is the body of an async function."""
        return self.driver.execute_script(f"return (async () => {{ {script} }})()", *arguments)

    def wait(self, condition: Callable[[], Any], what: str = "") -> Any:
        waiter = WebDriverWait(self.driver, PATIENCE, 0.05, [StaleElementReferenceException])
        return waiter.until(lambda _: condition(), what)

    def all(self, selector: str) -> list[WebElement]:
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def find(self, selector: str) -> WebElement:
        """The last that matches."""
        found: list[WebElement] = self.wait(lambda: self.all(selector), selector)
        return found[-1]

    def texts(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.innerText)"
        return list(self.run(script, selector))

    def expect(self, selector: str, text: str) -> None:
        self.wait(lambda: text in "".join(self.texts(selector)), f"{text!r} in {selector}")

    def click(self, label: str) -> None:
        self.find(f'button[aria-label="{label}"]:enabled').click()

    def press(self, *keys: str) -> None:
        self.driver.switch_to.active_element.send_keys(*keys)

    def await_reply(self) -> None:
        self.find('.assistant[aria-busy="false"]:last-child')

    def send(self, text: str) -> None:
        self.find("#prompt").send_keys(text, Keys.ENTER)

    def ask(self, text: str) -> None:
        self.send(text)
        self.await_reply()

    def configure(self, **settings: str) -> None:
        self.click("Settings")
        for name, value in settings.items():
            self.find(f'#settings [name="{name}"]').send_keys(value)
        self.find("#settings .primary").click()


def installed(program: str) -> str:
    """Selenium would download what it is not given."""
    path = shutil.which(program)
    if not path:
        raise FileNotFoundError(f"{program} is missing: run scripts/install-packages.sh test")
    return path


@contextmanager
def open_browser() -> Iterator[Page]:
    options = ChromeOptions()
    options.binary_location = installed("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in FLAGS:
        options.add_argument(flag)
    with WebDriver(options, ChromeService(installed("chromedriver"))) as driver:
        yield Page(driver)
