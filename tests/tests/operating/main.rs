//! The policy file, telemetry and health.

mod file;
mod health;
mod reference;
mod reload;
mod telemetry;
