//! The layers and the standard stacks, in paused time and with no sockets.

mod bulkhead;
mod circuit;
mod closures;
mod contract;
mod cooperation;
mod deadline;
mod faults;
mod grpc;
mod hedge;
mod hints;
mod keys;
mod ladder;
mod pace;
mod proof;
mod properties;
mod providers;
mod replay;
mod retry;
mod server;
mod settings;
mod stale;
mod streams;
mod transfers;
mod validation;
