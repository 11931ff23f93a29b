// The built binary in a folder of its own, a webhook for it to deliver to, and a browser to look at it with.

import assert from "node:assert/strict";
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

export const BINARY = process.env.COUNTERFOIL_BIN ?? join(import.meta.dirname, "../../../../target/debug/counterfoil");
const DEADLINE_MS = 60_000;

export function launch() {
  return chromium.launch({ executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim() });
}

/** Resolves with the first group of `pattern`, once the stream has shown it. */
export function shown(stream, pattern) {
  return new Promise((resolve, reject) => {
    let text = "";
    stream.on("data", (chunk) => {
      const match = pattern.exec((text += chunk));
      if (match) resolve(match[1]);
    });
    stream.on("end", () => reject(new Error(`it ended before ${pattern}: ${text}`)));
  });
}

export async function eventually(condition) {
  for (const started = Date.now(); !(await condition()); await new Promise((wake) => setTimeout(wake, 50))) {
    assert.ok(Date.now() - started < DEADLINE_MS, `never true: ${condition}`);
  }
}

/** Waits until the page shows the text, or text that matches. */
export function sees(page, text) {
  return page.getByText(text).first().waitFor();
}

export function press(scope, name) {
  const options = { name, exact: true };
  return scope.getByRole("button", options).or(scope.getByRole("link", options)).first().click();
}

/** The events e1, e2 and so on, over three entities. */
export function events(count) {
  const event = (n) => ({ id: `e${n}`, type: "task.moved", entity: `task/${n % 3}`, actor: "alice", data: { n } });
  return Array.from({ length: count }, (_, index) => event(index + 1));
}

export class Site {
  /** The webhook's status for an event's id. */
  answer = () => 204;
  /** The ids that it took, apart from those of the records of operators' actions. */
  delivered = [];
  /** What the browser complained of: a script's error, a violation of the policy, or a dialog. */
  complaints = [];
  #folder = mkdtempSync(join(tmpdir(), "counterfoil-console-"));
  #hook = createServer((request, response) => {
    const id = decodeURIComponent(request.headers["ce-id"]);
    response.statusCode = this.answer(id);
    if (response.statusCode === 204 && !request.headers["ce-type"].startsWith("counterfoil.")) this.delivered.push(id);
    request.resume().on("end", () => response.end());
  });
  #hookPort = 0;
  #address = "127.0.0.1:0";
  #process;
  #browser;

  /** The destinations are `trail` and the webhook `billing`. Each token's secret is its name and `-secret`. */
  static async start(t, browser) {
    const site = new Site();
    site.#browser = browser;
    t.after(async () => {
      await site.stop();
      site.stopHook();
      rmSync(site.#folder, { recursive: true });
      assert.deepEqual(site.complaints, []);
    });
    await site.startHook();
    const token = (name, role) => `[[http.tokens]]\nname = "${name}"\nrole = "${role}"\nsecret = "${name}-secret"`;
    const config = `
      database = "sqlite://app.db"
      source = "tasks"
      trail.checkpoint_every = "200ms"
      destinations.trail = { url = "trail:", topics = ["audit"], confirm = "trail:" }
      destinations.billing = { url = "http://127.0.0.1:${site.#hookPort}/", topics = ["audit"], base_delay = "50ms", max_delay = "200ms" }
      ${token("alice", "operate")}
      ${token("auditor", "read")}`;
    writeFileSync(site.path("counterfoil.toml"), config);
    await site.serve();
    return site;
  }

  path(name) {
    return join(this.#folder, name);
  }

  async serve() {
    const env = { ...process.env, COUNTERFOIL_LOG: "info", COUNTERFOIL_LOG_FORMAT: "text" };
    this.#process = spawn(BINARY, ["run", "--listen", this.#address], { cwd: this.#folder, env });
    this.#address = await shown(this.#process.stderr, /address=(127\.0\.0\.1:\d+)[^]*running/);
  }

  async stop() {
    if (this.#process?.kill()) await once(this.#process, "exit");
  }

  async startHook() {
    await once(this.#hook.listen(this.#hookPort, "127.0.0.1"), "listening");
    this.#hookPort = this.#hook.address().port;
  }

  stopHook() {
    this.#hook.close().closeAllConnections();
  }

  async #execute(program, args, input) {
    const running = promisify(execFile)(program, args, { cwd: this.#folder });
    running.child.stdin.end(input);
    return (await running).stdout;
  }

  run(...args) {
    return this.#execute(BINARY, args);
  }

  sql(statements) {
    return this.#execute("sqlite3", ["-bail", "-cmd", ".timeout 30000", "app.db"], statements);
  }

  /** Stages them, and waits until a checkpoint covers all that is staged. */
  async stage(all) {
    await this.#execute(BINARY, ["stage"], all.map((event) => JSON.stringify(event) + "\n").join(""));
    const covered = "SELECT instr(note, char(10) || (SELECT count(*) FROM counterfoil_events) || char(10)) FROM counterfoil_bookmarks";
    await eventually(async () => /[1-9]/.test(await this.sql(covered)));
  }

  /** A page that is not logged in. */
  async visit(t, options = {}) {
    const context = await this.#browser.newContext({ baseURL: `http://${this.#address}`, ...options });
    context.setDefaultTimeout(DEADLINE_MS);
    const page = await context.newPage();
    t.after(() => context.close());
    page.on("pageerror", (error) => this.complaints.push(error.message));
    page.on("dialog", (dialog) => this.complaints.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
    page.on("console", (message) => {
      // Tests ask for pages that are refused, and stop the server. No asset may fail.
      const isPage = message.text().startsWith("Failed to load resource") && !/assets|favicon/.test(message.location().url);
      if (message.type() === "error" && !isPage) this.complaints.push(message.text());
    });
    return page;
  }

  async logIn(t, { name = "alice", path = "/", ...options } = {}) {
    const page = await this.visit(t, options);
    await page.goto(path);
    await page.getByLabel("Token").fill(`${name}-secret`);
    await press(page, "Log in");
    await page.getByRole("button", { name: "Log out" }).waitFor();
    return page;
  }
}
