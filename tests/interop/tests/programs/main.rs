//! Whole programs on loopback: ours, and other people's.

#![cfg(unix)]

mod crash;
mod examples;
mod gateway;
mod nginx;
mod python;
mod soak;
mod tls;
