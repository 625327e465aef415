//! The policy file, telemetry and health.

mod effects;
mod file;
mod health;
mod reference;
mod reload;
mod routes;
mod telemetry;
