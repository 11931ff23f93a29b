// Stages an event with its order, and applies it once although it arrives twice.

import { env } from "node:process";
import pg from "pg";

const pool = new pg.Pool({ connectionString: env.DATABASE_URL });

/**
 * Runs `work` on one client. `pool.query` takes any client, and so is never in the transaction.
 * @template T
 * @param {(db: pg.PoolClient) => Promise<T>} work
 * @returns {Promise<T>}
 */
async function transaction(work) {
  const db = await pool.connect();
  let committed = false;
  try {
    await db.query("BEGIN");
    const result = await work(db);
    // After an error that `work` caught, PostgreSQL answers COMMIT with ROLLBACK and no error.
    committed = (await db.query("COMMIT")).command === "COMMIT";
    if (!committed) throw new Error("the transaction was rolled back");
    return result;
  } finally {
    // Closing the client rolls back.
    db.release(!committed);
  }
}

/**
 * @param {string} item
 * @returns {Promise<string>} the event's id
 */
function placeOrder(item) {
  return transaction(async (db) => {
    const order = await db.query("INSERT INTO orders (item) VALUES ($1) RETURNING id", [item]);
    const staged = await db.query(
      "SELECT counterfoil.stage(type => $1, entity => $2, data => $3) AS id",
      ["order.placed", `order/${order.rows[0].id}`, JSON.stringify({ item })],
    );
    return staged.rows[0].id;
  });
}

/**
 * Acknowledge the message once this has resolved, whatever its value.
 * @param {{source: string, id: string, item: string}} event
 * @returns {Promise<boolean>}
 */
function reserve({ source, id, item }) {
  return transaction(async (db) => {
    const claim = await db.query(
      "SELECT counterfoil.claim(consumer => $1, source => $2, id => $3) AS is_new",
      ["warehouse", source, id],
    );
    const isNew = claim.rows[0].is_new;
    if (isNew) await db.query("INSERT INTO reservations (item) VALUES ($1)", [item]);
    return isNew;
  });
}

// A consumer takes these from the message: ce-source, ce-id and the body.
const event = { source: "shop", id: await placeOrder("lamp"), item: "lamp" };
for (const delivery of [event, event]) {
  console.log((await reserve(delivery)) ? "applied" : "duplicate");
}
await pool.end();
