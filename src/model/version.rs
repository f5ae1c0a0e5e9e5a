//! Kubernetes versions, and the kubeadm API that each takes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The oldest minor version that rkind runs.
pub const OLDEST_MINOR: u64 = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(semver::Version);

impl Version {
    /// A pre-release counts as its release.
    pub fn minor(&self) -> u64 {
        self.0.minor
    }

    pub fn is_before(&self, other: &str) -> bool {
        other.parse::<Self>().is_ok_and(|other| self.0.cmp_precedence(&other.0).is_lt())
    }

    pub fn kubeadm_api(&self) -> KubeadmApi {
        match self.minor() {
            ..23 => KubeadmApi::V1beta2,
            23..36 => KubeadmApi::V1beta3,
            36.. => KubeadmApi::V1beta4,
        }
    }
}

impl FromStr for Version {
    type Err = String;

    /// Reads `1.34`, `1.34.3` or `v1.34.3-rc.1+abc`.
    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.trim().trim_start_matches('v');
        let parsed = semver::Version::parse(bare).or_else(|_| semver::Version::parse(&format!("{bare}.0")));
        let version = parsed.ok().filter(|version| version.major == 1);
        version.map(Self).ok_or_else(|| format!("`{}` is not a Kubernetes version", text.trim()))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum KubeadmApi {
    #[serde(rename = "kubeadm.k8s.io/v1beta2")]
    V1beta2,
    #[serde(rename = "kubeadm.k8s.io/v1beta3")]
    V1beta3,
    #[serde(rename = "kubeadm.k8s.io/v1beta4")]
    V1beta4,
}

crate::model::api::display_as_written!(KubeadmApi);
