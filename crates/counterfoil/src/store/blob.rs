//! Reading bytes in bulk. PostgreSQL sends them in hex, and sqlx's decoder is several times slower.

use data_encoding::HEXLOWER;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgValueFormat, PgValueRef};
use sqlx::sqlite::SqliteValueRef;
use sqlx::{Decode, Postgres, Sqlite, Type};

pub(super) struct Blob(pub(super) Vec<u8>);

impl<DB: sqlx::Database> Type<DB> for Blob
where
    Vec<u8>: Type<DB>,
{
    fn type_info() -> DB::TypeInfo {
        Vec::<u8>::type_info()
    }

    fn compatible(found: &DB::TypeInfo) -> bool {
        Vec::<u8>::compatible(found)
    }
}

impl<'r> Decode<'r, Postgres> for Blob {
    fn decode(value: PgValueRef<'r>) -> Result<Blob, BoxDynError> {
        match (value.format(), value.as_bytes()?) {
            (PgValueFormat::Text, [b'\\', b'x', hex @ ..]) => Ok(Blob(HEXLOWER.decode(hex)?)),
            _ => Decode::<Postgres>::decode(value).map(Blob),
        }
    }
}

impl<'r> Decode<'r, Sqlite> for Blob {
    fn decode(value: SqliteValueRef<'r>) -> Result<Blob, BoxDynError> {
        Decode::<Sqlite>::decode(value).map(Blob)
    }
}
