//! Local Kubernetes clusters from a manifest.
//!
//! Imports point one way: [`cli`] uses [`effects`], which uses [`model`].

pub mod cli;
pub mod effects;
pub mod model;
pub mod operator;
