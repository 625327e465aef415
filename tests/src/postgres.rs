//! A place of its own for each test, in the database that `SEAWALL_TEST_POSTGRES` names.

use std::time::{SystemTime, UNIX_EPOCH};

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

/// The URL of a new, empty schema.
pub async fn fresh_url() -> String {
    let url =
        std::env::var("SEAWALL_TEST_POSTGRES").expect("SEAWALL_TEST_POSTGRES names a database");
    let schema =
        format!("test_{}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos());
    PgConnection::connect(&url)
        .await
        .unwrap()
        .execute(AssertSqlSafe(format!("CREATE SCHEMA {schema}")))
        .await
        .unwrap();
    format!("{url}?options=-c%20search_path%3D{schema}")
}
