// Makes docs/console.png from a minute of `counterfoil demo`.

import { spawn } from "node:child_process";
import { join } from "node:path";
import { BINARY, launch, shown } from "./site.js";

const demo = spawn(BINARY, ["demo", "--listen", "127.0.0.1:0"]);
const browser = await launch();
try {
  const page = await browser.newPage({ viewport: { width: 1280, height: 730 }, deviceScaleFactor: 1.5 });
  await page.goto(await shown(demo.stdout, /(http:\S+)\s/));
  await page.waitForTimeout(57_000);
  await page.screenshot({ path: join(import.meta.dirname, "../../../../docs/console.png") });
} finally {
  demo.kill();
  await browser.close();
}
