//! The tests that need no engine.

mod diagnosis;
mod files;
mod fixtures;
mod kubeconfig;
mod manifests;
mod patches;
mod planner;
mod project;
mod render;
mod world;
