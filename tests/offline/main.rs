//! The tests that need no engine.

mod commands;
mod diagnosis;
mod files;
mod fixtures;
mod kubeconfig;
mod manifests;
mod patches;
mod placement;
mod planner;
mod project;
mod render;
mod secrets;
mod world;
