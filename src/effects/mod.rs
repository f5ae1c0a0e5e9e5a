//! Everything that touches an engine, a node, a cluster's API or the user's files.

pub mod cache;
pub mod clusters;
pub mod doctor;
pub mod engine;
mod error;
mod etcd;
pub mod kubeconfig;
mod labels;
mod lease;
pub mod load;
pub mod logs;
mod network;
mod node;
mod objects;
pub mod observe;
mod pki;
mod ports;
mod preflight;
pub mod progress;
pub mod reconcile;
mod retry;
pub mod snapshots;
mod steps;
mod volumes;
mod workload;

pub use error::{Error, Result};
pub use pki::engine_keys;

/// Random hexadecimal text, for names that must not collide.
pub fn random_id() -> String {
    hex::encode(random_bytes::<6>())
}

fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

pub fn now() -> k8s_openapi::jiff::Timestamp {
    k8s_openapi::jiff::Timestamp::now()
}
