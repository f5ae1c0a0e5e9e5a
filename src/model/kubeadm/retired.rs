//! Flags that did nothing in their last releases, and with which a later component refuses to start.

use serde_json::json;

use super::patch::merge;
use super::{CLUSTER, Documents, argument};
use crate::model::version::Version;

/// The component, the minor that removed them, and the flags. Old configs still have them.
const RETIRED: [(&str, u64, &[&str]); 4] = [
    ("apiServer", 24, &["address", "port", "insecure-bind-address", "insecure-port"]),
    ("scheduler", 24, &["address", "port"]),
    ("controllerManager", 24, &["address", "port", "deployment-controller-sync-period"]),
    ("controllerManager", 25, &["deleting-pods-qps", "deleting-pods-burst", "register-retry-count"]),
];

/// Takes them out, and returns each with the minor that removed it.
pub fn remove(documents: &mut Documents, version: &Version) -> Vec<(&'static str, u64)> {
    let mut removed = Vec::new();
    for cluster in documents.0.iter_mut().filter(|document| document["kind"] == CLUSTER) {
        for (component, minor, flags) in RETIRED.into_iter().filter(|(_, minor, _)| version.minor() >= *minor) {
            for flag in flags {
                if argument(&cluster[component]["extraArgs"], flag).is_some() {
                    merge(cluster, &json!({component: {"extraArgs": {*flag: null}}}));
                    removed.push((*flag, minor));
                }
            }
        }
    }
    removed
}
