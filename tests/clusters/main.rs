//! Tests on real clusters. Those marked `ignore` need the lab, where `make test` includes them.

mod change;
mod create;
mod errors;
mod heal;
mod kind;
mod operator;
#[path = "../support/mod.rs"]
mod support;
mod survive;
