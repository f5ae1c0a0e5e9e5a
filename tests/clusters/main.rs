//! Tests on real clusters. Those marked `ignore` need the lab, where `make test` includes them.

mod change;
mod contents;
mod create;
mod errors;
mod heal;
mod kind;
mod operator;
mod registries;
mod remote;
#[path = "../support/mod.rs"]
mod support;
mod survive;
mod transfer;
