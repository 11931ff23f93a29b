// Three faults, each caused for real, and then found and explained from the overview by clicks alone.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Site, events, eventually, launch, press, sees } from "./site.js";

const browser = await launch();
after(() => browser.close());

test("an outage", async (t) => {
  const site = await Site.start(t, browser);
  const page = await site.logIn(t);
  await sees(page, "Nothing needs attention");

  site.stopHook();
  await site.stage(events(5));
  await sees(page, "billing is unavailable");
  await sees(page, /cannot connect to the endpoint: Connection refused/);
  await sees(page, "Nothing is lost");
  assert.match(await page.title(), /^\(1\) Overview/);
  await sees(page.getByRole("figure").first(), "5 undelivered");
  await press(page, "See what waits");
  assert.equal(await page.locator("tbody tr").count(), 5);

  await press(page, "Overview");
  await site.startHook();
  await sees(page, "Nothing needs attention");
  await eventually(() => new Set(site.delivered).size === 5);
});

test("a poison event", async (t) => {
  const site = await Site.start(t, browser);
  site.answer = (id) => (id === "e1" ? 422 : 204);
  await site.stage(events(6));
  const page = await site.logIn(t);
  await sees(page, "billing rejected 1 event");
  await sees(page, /task\.moved of task\/1.*422 Unprocessable/);

  await press(page, "See the events");
  await press(page, "task.moved");
  await sees(page, "Confirmed for trail");
  await sees(page, "Covered by a signed checkpoint");
  assert.deepEqual(await page.locator(".steps h3").allTextContents(), [
    "Staged",
    "Sealed",
    "To billing",
    "To trail",
    "Confirmed for trail",
    "In the trail",
    "Covered by a signed checkpoint",
  ]);
  await press(page, "Deliveries");
  await sees(page, "It waits behind an earlier event of its entity");

  site.answer = () => 204;
  await press(page, "Retry");
  await sees(page, "Queued a retry of 1 event.");
  await sees(page, "Nothing is stuck");
  await eventually(() => site.delivered.length === 6);
  assert.deepEqual(site.delivered.slice(-2), ["e1", "e4"]);
});

test("a tampered row", async (t) => {
  const site = await Site.start(t, browser);
  await site.stage(events(6));
  const page = await site.logIn(t, { name: "auditor" });
  await sees(page, "Verified");

  await site.sql(`DROP TRIGGER counterfoil_trail_keeps_fields; UPDATE counterfoil_trail SET actor = 'nobody' WHERE "index" = 3`);
  await sees(page, "The trail fails verification, first at record 3");
  await sees(page, "Record 3 was altered");
  await press(page, "Open record 3");
  await sees(page, "This is not what was stored");
  await sees(page, "its content does not match its digest");
  await sees(page, "nobody");
  await press(page, "Trail");
  assert.match((await page.locator("tr", { hasText: "Altered" }).allInnerTexts()).join("|"), /^[^|]*nobody[^|]*$/);
});
