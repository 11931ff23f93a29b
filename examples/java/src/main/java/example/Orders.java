package example;

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;

/** Stages an event with its order, and applies it once although it arrives twice. */
public final class Orders {
  private Orders() {}

  static String placeOrder(Connection db, String item) throws SQLException {
    try {
      Long order = one(db, Long.class, "INSERT INTO orders (item) VALUES (?) RETURNING id", item);
      String stage =
          "SELECT counterfoil.stage(type => ?, entity => ?, data => json_build_object('item', ?))";
      String eventId = one(db, String.class, stage, "order.placed", "order/" + order, item);
      db.commit();
      return eventId;
    } finally {
      db.rollback();
    }
  }

  /** Acknowledge the message once this has returned, whatever it returns. */
  static boolean reserve(Connection db, String source, String id, String item) throws SQLException {
    try {
      String claim = "SELECT counterfoil.claim(consumer => ?, source => ?, id => ?)";
      boolean isNew = one(db, Boolean.class, claim, "warehouse", source, id);
      if (isNew) {
        one(db, Long.class, "INSERT INTO reservations (item) VALUES (?) RETURNING id", item);
      }
      db.commit();
      return isNew;
    } finally {
      db.rollback();
    }
  }

  private static <T> T one(Connection db, Class<T> type, String sql, String... values)
      throws SQLException {
    try (PreparedStatement statement = db.prepareStatement(sql)) {
      for (int i = 0; i < values.length; i++) {
        statement.setString(i + 1, values[i]);
      }
      try (ResultSet rows = statement.executeQuery()) {
        rows.next();
        return rows.getObject(1, type);
      }
    }
  }

  /** Connects to the database that JDBC_URL names. */
  public static void main(String[] args) throws SQLException {
    try (Connection db = DriverManager.getConnection(System.getenv("JDBC_URL"))) {
      // By default each statement commits alone, and a crash could part an order from its event.
      db.setAutoCommit(false);
      String eventId = placeOrder(db, "lamp");
      for (int delivery = 0; delivery < 2; delivery++) {
        // A consumer takes these from the message: ce-source, ce-id and the body.
        System.out.println(reserve(db, "shop", eventId, "lamp") ? "applied" : "duplicate");
      }
    }
  }
}
