// Logging in, the actions, the trail's pages and live refresh.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Site, events, eventually, launch, press, sees } from "./site.js";

const browser = await launch();
after(() => browser.close());

test("logging in and every action, without JavaScript", async (t) => {
  const site = await Site.start(t, browser);
  site.answer = (id) => (["e1", "e2", "e3"].includes(id) ? 422 : 204);
  await site.stage(events(3));
  await eventually(async () => (await site.run("outbox", "list", "--state", "failed")).split("422").length === 4);

  const page = await site.visit(t, { javaScriptEnabled: false });
  await page.goto("/deliveries?state=failed");
  await page.getByLabel("Token").fill("wrong");
  await press(page, "Log in");
  await sees(page, "not one of this server's tokens");
  await page.getByLabel("Token").fill("alice-secret");
  await press(page, "Log in");

  await press(page, "Discard…");
  await page.getByLabel("Reason").fill("a test order");
  await press(page, "Discard");
  await sees(page, "Discarded 1 event.");
  site.answer = () => 204;
  await press(page, "Retry all…");
  await sees(page, "Retry 2 events?");
  await press(page, "Retry");
  await eventually(() => site.delivered.length === 2);
  await page.getByRole("link", { name: "Discarded" }).click();
  await press(page, "Replay…");
  await press(page, "Replay");
  await eventually(() => site.delivered.includes("e1"));

  await press(page, "Overview");
  await press(page.getByRole("listitem").filter({ hasText: "billing" }), "Pause…");
  await press(page, "Pause");
  await sees(page, "billing is paused");
  await press(page, "Resume");
  await sees(page, "Resumed billing.");
  await press(page, "Deliveries");
  await press(page, "Operators' actions");
  const rows = (await page.locator("tbody tr").allInnerTexts()).map((row) => /alice\s+(\w+)/.exec(row)[1]);
  assert.deepEqual(rows, ["resume", "pause", "replay", "retry", "discard"]);
  await sees(page, "a test order");

  await press(page, "Log out");
  await page.goto("/");
  await sees(page, "Log in to the console");
});

test("the trail: search, pages, a timeline, and downloads that verify", async (t) => {
  const site = await Site.start(t, browser);
  await site.sql("CREATE TABLE task (id integer PRIMARY KEY, state text)");
  await site.run("watch", "task");
  await site.sql("INSERT INTO task VALUES (7, 'new'); UPDATE task SET state = 'approved'");
  await site.stage(events(60));
  const page = await site.logIn(t, { path: "/trail" });

  await page.getByLabel("Since").fill("yesterday-ish");
  await press(page, "Search");
  await sees(page, "Write a date such as");
  await page.getByLabel("Since").fill("2h");
  await page.getByLabel("Actor", { exact: true }).fill("alice");
  await press(page, "Search");
  await page.waitForURL("/trail?actor=alice&since=2h");
  await press(page, "Next page");
  await sees(page, "First page");
  assert.equal(await page.locator("tbody tr").count(), 10);

  const save = async (label) => {
    const [download] = await Promise.all([page.waitForEvent("download"), press(page, label)]);
    await download.saveAs(site.path(download.suggestedFilename()));
    return download;
  };
  const csv = Buffer.concat(await (await (await save("Download CSV")).createReadStream()).toArray());
  assert.equal(csv.toString().split("\r\n").length, 62);

  // By the keyboard alone, from the search box to the timeline.
  await page.reload();
  await page.keyboard.press("Tab");
  assert.equal(await page.locator(":focus").innerText(), "Skip to the content");
  await page.keyboard.press("Enter");
  await page.keyboard.press("Tab");
  assert.equal(await page.locator("main :focus").evaluate((at) => getComputedStyle(at).outlineStyle), "solid");
  await page.keyboard.type("/task/7\n");
  await sees(page, "An entity's timeline");
  assert.deepEqual(await page.locator(".changes").first().locator("dt, del, ins").allTextContents(), ["state", 'from "new"', 'to "approved"']);

  await press(page, "row.modified");
  const proof = await save("Proof");
  await press(page, "Integrity");
  await press(page, "Verify now");
  await sees(page, "62 records hashed again");
  const checkpoint = await save("Download");
  const key = (await site.run("trail", "key")).trim();
  assert.match(await site.run("verify", proof.suggestedFilename(), "--key", key), /^Proved/);
  assert.match(await site.run("verify", "--checkpoint", checkpoint.suggestedFilename()), /^Unaltered/);
});

test("live refresh keeps focus and typed text, and tells when it is cut off", async (t) => {
  const site = await Site.start(t, browser);
  site.answer = () => 422;
  const [e1, e2, e3] = events(3);
  await site.stage([e1, e2]);
  const page = await site.logIn(t, { path: "/deliveries" });
  await page.getByLabel("Entity", { exact: true }).fill("half-typ");
  await page.getByRole("row", { name: "task/2" }).getByRole("button", { name: "Retry" }).focus();

  await site.run("outbox", "discard", "e1", "--reason", "a test");
  await site.stage([e3]);
  await sees(page, "task/0");
  assert.equal(await page.getByRole("row", { name: "task/1" }).count(), 0);
  assert.match(await page.locator("tr:has(button:focus)").innerText(), /task\/2/);
  assert.equal(await page.getByLabel("Entity", { exact: true }).inputValue(), "half-typ");

  await site.stop();
  await sees(page, /Counterfoil does not answer\. This page is as it was at \d\d:/);
  await site.serve();
  await page.locator("#lost:empty").waitFor({ state: "attached" });

  // The pages need this table and the relay does not, so the server stays up.
  await site.sql("ALTER TABLE counterfoil_consumers RENAME TO away");
  await sees(page, /The database is unavailable\. This page is as it was/);
  await site.sql("ALTER TABLE away RENAME TO counterfoil_consumers");
  await page.context().clearCookies();
  await sees(page, "Your login has ended");
});
