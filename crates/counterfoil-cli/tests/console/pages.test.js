// Every page, with hostile text in every field: it stays text, fits a phone, and can be used by anybody.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import axe from "axe-core";
import { Site, launch, press, sees } from "./site.js";

const browser = await launch();
after(() => browser.close());

const MARKUP = `"'><img src=x onerror=alert(1)></pre></title><script>alert(2)</script>`;
const HOSTILE = `${MARKUP}\u202egnp.exe\u001b[2J`;
const LONG = HOSTILE + "W".repeat(600);

test("hostile text on every page", async (t) => {
  const site = await Site.start(t, browser);
  site.answer = () => 422;
  const quoted = LONG.replaceAll("'", "''");
  await site.sql(`CREATE TABLE notes (id integer PRIMARY KEY, "<b>body</b>" text)`);
  await site.run("watch", "notes");
  await site.sql(`INSERT INTO notes VALUES (1, 'plain'); UPDATE notes SET "<b>body</b>" = '${quoted}'`);
  const fields = Object.fromEntries(["type", "entity", "actor", "tenant", "correlation_id"].map((name) => [name, LONG]));
  await site.stage([{ id: HOSTILE, ...fields, headers: { note: LONG }, data: { [LONG]: "W".repeat(200_000) } }]);

  const page = await site.logIn(t, { viewport: { width: 375, height: 700 } });
  await sees(page, "billing rejected 2 events");
  await press(page.getByRole("listitem").filter({ hasText: "billing" }), "Pause…");
  await page.getByLabel("Reason").fill(HOSTILE);
  await press(page, "Pause");

  const [id, long] = [HOSTILE, LONG].map(encodeURIComponent);
  const withText = [
    "/deliveries",
    "/deliveries?state=all",
    `/deliveries/discard?id=${id}`,
    `/deliveries?state=${long}`,
    `/deliveries?destination=${id}`,
    "/actions",
    `/event?id=${id}`,
    `/find?q=${id}x`,
    `/trail?actor=${long}`,
    `/trail?${long}=1`,
    `/trail/entity?entity=${long}`,
    "/trail/entity?entity=notes/1",
    "/trail/records/1",
    "/trail/records/2",
  ];
  const audited = new Set();
  for (const [index, path] of [...withText, "/", "/inbox", "/integrity", "/login?back=/", "/nowhere"].entries()) {
    await page.emulateMedia({ colorScheme: index % 2 ? "dark" : "light" });
    if (path.startsWith("/login")) await press(page, "Log out");
    await page.goto(path);
    const name = path.slice(0, 40);
    const text = await page.locator("html").textContent();
    assert.equal(/<img src=x/.test(text), withText.includes(path), name);
    assert.ok(!["\u202e", "\u001b"].some((raw) => text.includes(raw)), name);
    assert.equal(await page.locator("img[src=x], body script, dt b").count(), 0, name);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth > 0), false, name);
    // Each template once.
    const template = path.replace(/\?.*|\d+$/, "");
    if (audited.has(template)) continue;
    audited.add(template);
    await page.evaluate(axe.source);
    const { violations } = await page.evaluate(() => window.axe.run({ runOnly: ["wcag2a", "wcag2aa"], preload: false, resultTypes: ["violations"] }));
    assert.deepEqual(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 200)}`), [], name);
  }
});

test("a filter and a button send back the very text that they were given", async (t) => {
  const site = await Site.start(t, browser);
  site.answer = () => 422;
  await site.stage([{ id: HOSTILE, type: "task.moved", actor: HOSTILE }]);
  const page = await site.logIn(t, { path: `/trail?actor=${encodeURIComponent(HOSTILE)}&order=oldest` });
  await press(page, "Search");
  await page.waitForURL((url) => !url.searchParams.has("order"));
  await sees(page, String.raw`\u{202e}gnp.exe`);
  await press(page, "Deliveries");
  await press(page, "Retry");
  await sees(page, "Queued a retry of 1 event.");
});
