//! The adapters, over real loopback sockets.

mod chain;
mod clients;
mod connections;
mod grpc;
mod load;
mod serving;
