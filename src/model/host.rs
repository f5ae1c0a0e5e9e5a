//! What the engine says about itself and its machine.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Flavor {
    #[default]
    Docker,
    Podman,
}

crate::model::api::display_as_written!(Flavor);

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    pub flavor: Flavor,
    pub version: String,
    pub api_version: (usize, usize),
    /// The engine's machine, when the endpoint names another one.
    pub remote: Option<String>,
    pub rootless: bool,
    /// A root daemon that remaps its containers' users.
    pub remaps_users: bool,
    pub cgroup_v1: bool,
    /// The engine's own driver, not the nodes'.
    pub cgroup_driver: String,
    /// The storage is btrfs, ZFS, XFS or device mapper, whose devices the kubelet looks up.
    pub needs_device_mapper: bool,
    pub kernel: String,
    /// As images name it, such as `amd64`.
    pub architecture: String,
    /// Zero when unknown.
    pub cpus: u64,
    /// In bytes; zero when unknown.
    pub memory: u64,
}

impl Host {
    /// Whether a container can ask for an address on a network whose subnet the engine chose.
    pub fn fixes_addresses_anywhere(&self) -> bool {
        self.flavor == Flavor::Podman
            || semver::Version::parse(&self.version).is_ok_and(|version| version >= semver::Version::new(29, 0, 4))
    }
}
