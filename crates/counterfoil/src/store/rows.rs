//! Running a statement and reading its rows, on either database.

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, FromRow, raw_sql};

use super::borrowed::Borrowed;

/// What can be read from a row of either database.
pub(super) trait Row:
    for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, SqliteRow> + Send
{
}

impl<T: for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, SqliteRow> + Send> Row for T {}

/// Takes each row as it arrives. As a trait object, it lets the drivers' code be compiled only once.
pub(super) trait Rows: Send {
    fn postgres(&mut self, row: &PgRow) -> sqlx::Result<()>;
    fn sqlite(&mut self, row: &SqliteRow) -> sqlx::Result<()>;
}

impl<T: Row> Rows for Vec<T> {
    fn postgres(&mut self, row: &PgRow) -> sqlx::Result<()> {
        T::from_row(row).map(|row| self.push(row))
    }

    fn sqlite(&mut self, row: &SqliteRow) -> sqlx::Result<()> {
        T::from_row(row).map(|row| self.push(row))
    }
}

/// Runs text that is in the connection's own SQL.
pub(super) fn fetch<'a>(
    connection: Borrowed<'a>,
    text: String,
    rows: &'a mut dyn Rows,
) -> BoxFuture<'a, sqlx::Result<()>> {
    let statement = raw_sql(AssertSqlSafe(text));
    match connection {
        Borrowed::Postgres(connection) => statement
            .fetch(connection)
            .try_for_each(|row| std::future::ready(rows.postgres(&row)))
            .boxed(),
        Borrowed::Sqlite(connection) => statement
            .fetch(connection)
            .try_for_each(|row| std::future::ready(rows.sqlite(&row)))
            .boxed(),
    }
}

/// Declares a row whose fields are read by position, which is much faster than by name.
/// Its statements must select its columns in this order.
macro_rules! row_in_order {
    ($(#[$note:meta])* $open:vis struct $name:ident { $($seen:vis $field:ident: $type:ty,)* }) => {
        $(#[$note])*
        $open struct $name { $($seen $field: $type,)* }

        row_in_order!(@read sqlx::postgres::PgRow, try_get_unchecked, $name, $($field)*);
        // A column there can hold a value of any type.
        row_in_order!(@read sqlx::sqlite::SqliteRow, try_get, $name, $($field)*);
    };
    (@read $row:ty, $get:ident, $name:ident, $($field:ident)*) => {
        impl sqlx::FromRow<'_, $row> for $name {
            fn from_row(row: &$row) -> sqlx::Result<$name> {
                let mut columns = 0_usize..;
                Ok($name { $($field: sqlx::Row::$get(row, columns.next().unwrap_or_default())?,)* })
            }
        }
    };
}
pub(super) use row_in_order;
