//! Which image a node runs, and what rkind needs to know of it.

use serde::{Deserialize, Serialize};

use super::api::{ClusterSpec, NodeEntry};
use super::problem::one_of;
use super::version::Version;

pub const BALANCER: &str = "docker.io/kindest/haproxy:v20230606-42a2262b";

pub const REGISTRY: &str = "docker.io/library/registry:3";

/// Stock images, newest first. Digests come from kind's defaults and from the tables of Cluster API
/// and ctlptl; those of kind 0.33 from public projects that pin the same ones.
const STOCK: &[(&str, &str)] = &[
    ("1.37.0", "a1ed56cfb0e7b93589bdf97c8cd566405a265939e3620fc4f5de89adff580ae5"),
    ("1.36.4", "099e049362a1526b2db71494e1947aae99bd16290d7c895f2b7ea312e3cbfaed"),
    ("1.36.1", "3489c7674813ba5d8b1a9977baea8a6e553784dab7b84759d1014dbd78f7ebd5"),
    ("1.35.8", "07b2536e30b803ed61d1677a79df6115f798ce64c80f9e22f6ed45afd09323c0"),
    ("1.35.5", "ce977ae6d65918d0b58a5f8b5e940429c2ce42fa3a5619ec2bbc60b949c0ac95"),
    ("1.35.0", "452d707d4862f52530247495d180205e029056831160e22870e37e3f6c1ac31f"),
    ("1.34.11", "44e222ee2132dab25ff87301682f89eb82c7880ea3a1bf543bfe9708fd08d67d"),
    ("1.34.8", "02722c2dedddcfc00febf5d27fbeb9b7b2c14294c82109ff4a85d89ac9ba3256"),
    ("1.34.3", "08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48"),
    ("1.33.12", "3f5c8443c620245e4d355cfe09e96a91ead32ceaa569d3f1ca9edf0cb2fe2ff4"),
    ("1.33.7", "d26ef333bdb2cbe9862a0f7c3803ecc7b4303d8cea8e814b481b09949d353040"),
    ("1.32.11", "5fc52d52a7b9574015299724bd68f183702956aa4a2116ae75a63cb574b35af8"),
    ("1.31.14", "6f86cf509dbb42767b6e79debc3f2c32e4ee01386f0489b3b2be24b0a55aac2b"),
    ("1.30.13", "397209b3d947d154f6641f2d0ce8d473732bd91c87d9575ade99049aa33cd648"),
    ("1.29.14", "8703bd94ee24e51b778d5556ae310c6c0fa67d761fae6379c8e0bb480e6fea29"),
    ("1.28.15", "a7c05c7ae043a0b8c818f5a06188bc2c4098f6cb59ca7d1856df00375d839251"),
    ("1.27.16", "2d21a61643eafc439905e18705b8186f3296384750a835ad7a005dceb9546d20"),
    ("1.26.15", "c79602a44b4056d7e48dc20f7504350f1e87530fe953428b792def00bc1076dd"),
    ("1.25.16", "6110314339b3b44d10da7d27881849a87e092124afab5956f2e10ecdb463b025"),
    ("1.24.17", "bad10f9b98d54586cba05a7eaa1b61c6b90bfc4ee174fdc43a7b75ca75c95e51"),
    ("1.23.17", "14d0a9a892b943866d7e6be119a06871291c517d279aedb816a4b4bc0ec0a5b3"),
    ("1.22.17", "f5b2e5698c6c9d6d0adc419c0deae21a425c07d81bbf3b6a6834042f25d4fba2"),
    ("1.21.14", "8a4e9bb3f415d2bb81629ce33ef9c76ba514c14d707f9797a01e3216376ba093"),
    ("1.20.15", "a32bf55309294120616886b5338f95dd98a2f7231519c7dedcec32ba29699394"),
];

/// The newest image whose digest stands in kind's own source.
const DEFAULT: &str = "1.36.1";

/// A minor version picks its newest pinned image. A patch version of a known minor is used by tag
/// where no digest is on record.
pub fn stock(version: &str) -> Result<String, String> {
    let bare = version.trim_start_matches('v');
    if let Some((tag, digest)) = STOCK.iter().find(|(tag, _)| *tag == bare || minor_of(tag) == bare) {
        return Ok(format!("kindest/node:v{tag}@sha256:{digest}"));
    }
    if bare.parse::<Version>().is_ok() && STOCK.iter().any(|(tag, _)| minor_of(tag) == minor_of(bare)) {
        return Ok(format!("kindest/node:v{bare}"));
    }
    let mut minors: Vec<&str> = STOCK.iter().rev().map(|(tag, _)| minor_of(tag)).collect();
    minors.dedup();
    Err(format!("use {}, or name an `image`", one_of(minors)))
}

fn minor_of(version: &str) -> &str {
    version.match_indices('.').nth(1).map_or(version, |(end, _)| &version[..end])
}

/// The image for a node, where `current` is what it, or else the cluster, already runs. A running
/// node keeps its image while the spec allows it, whatever a later rkind would pick.
/// A `version` that is several minors above `settled`, the cluster's, is reached through each of them.
pub fn reference(
    spec: &ClusterSpec,
    entry: &NodeEntry,
    current: Option<&NodeImage>,
    settled: Option<&Version>,
) -> String {
    if let Some(image) = entry.image.as_ref().or(spec.image.as_ref()) {
        return image.clone();
    }
    let wanted = spec.version.as_deref().map(|version| version.trim_start_matches('v'));
    let target = wanted.and_then(|wanted| wanted.parse::<Version>().ok());
    let hop = settled
        .zip(target)
        .filter(|(from, to)| to.minor() > from.minor() + 1)
        .map(|(from, _)| format!("1.{}", from.minor() + 1));
    let wanted = hop.as_deref().or(wanted);
    let satisfies = |image: &&NodeImage| {
        let running = image.version.to_string();
        wanted.is_none_or(|wanted| wanted == &running[1..] || wanted == minor_of(&running[1..]))
    };
    match current.filter(satisfies) {
        Some(image) => image.reference.clone(),
        None => stock(wanted.unwrap_or(DEFAULT)).unwrap_or_default(),
    }
}

/// The version that an image's tag suggests. Only `/kind/version` is sure.
pub fn version_in_tag(reference: &str) -> Option<Version> {
    reference.split('@').next()?.rsplit_once(':')?.1.parse().ok()
}

pub fn default_version() -> Version {
    DEFAULT.parse().expect("the default is a version")
}

/// The registry that an image comes from, if it names one.
pub fn registry(reference: &str) -> Option<&str> {
    reference
        .split_once('/')
        .map(|(first, _)| first)
        .filter(|first| first.contains(['.', ':']) || *first == "localhost")
}

/// The name as containerd spells it, with its registry and tag.
pub fn qualified(reference: &str) -> String {
    let (host, path) =
        registry(reference).map_or(("docker.io", reference), |host| (host, &reference[host.len() + 1..]));
    let library = if host == "docker.io" && !path.contains('/') { "library/" } else { "" };
    format!("{host}/{library}{path}{}", if path.contains([':', '@']) { "" } else { ":latest" })
}

/// Of an image's tags, the one that `reference` spells; or Podman's `localhost/` form of it; or else the first.
pub fn tag_meant_by<'a>(reference: &str, tags: &'a [String]) -> Option<&'a String> {
    let tagged = reference.split('@').next().unwrap_or(reference);
    let spelt = |name: &str| tags.iter().find(|tag| qualified(tag) == qualified(name));
    spelt(tagged).or_else(|| spelt(&format!("localhost/{tagged}"))).or(tags.first())
}

pub fn is_reference(text: &str) -> bool {
    let path = text.strip_prefix(registry(text).unwrap_or_default()).unwrap_or(text);
    let name = path.split([':', '@']).next().unwrap_or_default();
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
        && text.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c))
        && !name.contains(|c: char| c.is_ascii_uppercase())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeImage {
    pub reference: String,
    /// Empty while the engine lacks the image.
    pub id: String,
    pub version: Version,
}

/// The files of a node image that rkind reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageFacts {
    pub id: String,
    pub version: Version,
    pub containerd_config: String,
    pub cni_manifest: String,
    pub storage_manifest: String,
}
