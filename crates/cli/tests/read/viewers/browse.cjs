// browse.cjs PAGE STEP...: opens a page in headless Chromium and runs the steps, each written `name=argument`.
// Steps that query the page print a line of JSON. A script error, a dialog or a request for any other file is a failure.

const { execSync } = require("node:child_process");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

/**
 * @param {string} file
 * @param {string[]} steps
 */
async function browsePage(file, steps) {
  const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
  const page = await browser.newPage({ viewport: { width: 1400, height: 900 }, offline: true });
  const url = pathToFileURL(file).href;
  /** @type {unknown[]} */
  const failures = [];
  page.setDefaultTimeout(200_000);
  page.on("pageerror", (error) => failures.push(error.stack));
  page.on("console", (message) => message.type() === "error" && failures.push(message.text()));
  page.on("request", (request) => request.url() !== url && failures.push(`requested ${request.url()}`));
  page.on("dialog", (dialog) => failures.push(`opened a dialog: ${dialog.message()}`) && dialog.dismiss());
  /** @param {Promise<unknown>} result */
  const printJson = async (result) => console.log(JSON.stringify(await result));
  /** @type {Record<string, (argument: string) => Promise<unknown>>} */
  const actions = {
    scheme: (name) => page.emulateMedia({ colorScheme: name === "dark" ? "dark" : "light" }),
    click: (selector) => page.locator(selector).first().click(),
    press: (key) => page.keyboard.press(key),
    type: (text) => page.keyboard.type(text),
    fill: (text) => page.locator("#search").fill(text),
    back: () => page.goBack(),
    reload: () => page.reload(),
    waitFor: (selector) => page.locator(selector).first().waitFor({ state: "attached" }),
    async dragTrack(distance) {
      const box = await page.locator(".track").first().boundingBox();
      if (!box) throw new Error("The page has no track");
      const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
      await page.mouse.move(x, y);
      await page.mouse.down();
      await page.mouse.move(x + Number(distance), y, { steps: 4 });
      await page.mouse.up();
    },
    async tabTo(selector) {
      for (let pressCount = 0; !(await page.locator(`${selector}:focus`).count()); pressCount++) {
        if (pressCount > 100) throw new Error(`Tab does not reach ${selector}`);
        await page.keyboard.press("Tab");
      }
    },
    text: (selector) => printJson(page.locator(selector).allInnerTexts().then((texts) => texts.join("\n"))),
    svgText: (selector) => printJson(page.locator(selector).allTextContents().then((texts) => texts.join("\n"))),
    // The left, top, right and bottom of a shape, as percentages of its map's grid or else of its chart.
    box: (selector) => printJson(page.locator(selector).first().evaluate((shape) => {
      const chart = /** @type {Element} */ (shape.closest("svg"));
      const frame = (chart.querySelector(".grid") ?? chart).getBoundingClientRect();
      const { left, top, right, bottom } = shape.getBoundingClientRect();
      const scaleX = (/** @type {number} */ x) => (x - frame.left) / frame.width;
      const scaleY = (/** @type {number} */ y) => (y - frame.top) / frame.height;
      return [scaleX(left), scaleY(top), scaleX(right), scaleY(bottom)].map((fraction) => Math.round(100 * fraction)).join();
    })),
    count: (selector) => printJson(page.locator(selector).count()),
    value: (expression) => printJson(page.evaluate(expression)),
  };
  try {
    await page.goto(url);
    for (const step of steps) {
      const separator = step.indexOf("=");
      await actions[step.slice(0, separator)](step.slice(separator + 1));
    }
  } finally {
    await browser.close();
  }
  if (failures.length) throw new Error(failures.join("\n"));
}

browsePage(process.argv[2], process.argv.slice(3));
