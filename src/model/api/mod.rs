//! The `Cluster` resource. Doc comments here become the CRD's and the JSON Schema's descriptions.

mod engine;
mod networking;
mod node;
mod reference;
mod registry;
mod schema;
mod spec;
mod status;

pub use engine::*;
pub use networking::*;
pub use node::*;
pub use reference::reference;
pub use registry::*;
pub use schema::*;
pub use spec::*;
pub use status::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Displays an enum as a manifest spells it.
macro_rules! display_as_written {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(serde_json::json!(self).as_str().unwrap_or_default())
            }
        }
    )*};
}
pub(crate) use display_as_written;
display_as_written!(Role, IpFamily, KubeProxyMode, CgroupDriver, Protocol, TaintEffect, EngineKind);
