//! Whole programs on loopback: ours, and other people's.

#![cfg(unix)]

mod cluster;
mod crash;
mod examples;
mod gateway;
mod nginx;
mod payments;
mod python;
mod soak;
mod tls;
