//! The long tail. Run by `make soak`.

mod hardship;
mod idle;
mod kills;
#[path = "../support/mod.rs"]
mod support;

/// A number from the environment.
fn setting<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}
