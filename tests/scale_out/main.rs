//! Clusters on engines other than the management cluster's own. Run by `make test-scale-out`.

mod pods;
mod remote;
#[path = "../support/mod.rs"]
mod support;
