//! A gRPC service with one method, `shop.Inventory/Count`.

pub use self::inventory_client::InventoryClient;
pub use self::inventory_server::{Inventory, InventoryServer};

include!(concat!(env!("OUT_DIR"), "/shop.Inventory.rs"));

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Item {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Stock {
    #[prost(uint32, tag = "1")]
    pub count: u32,
}
