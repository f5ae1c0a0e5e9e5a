//! The pure layer: values in, values out. No I/O, no clock, no `async`.

pub mod addons;
pub mod addressing;
pub mod api;
pub mod containerd;
pub mod derive;
pub mod desired;
pub mod diagnosis;
pub mod host;
pub mod images;
pub mod inventory;
pub mod kubeadm;
pub mod kubeconfig;
pub mod manifest;
pub mod names;
pub mod plan;
pub mod problem;
pub mod proxy;
pub mod quantity;
pub mod redact;
pub mod registration;
pub mod resource;
pub mod setup;
pub mod status;
pub mod validate;
pub mod version;
pub mod yaml;
