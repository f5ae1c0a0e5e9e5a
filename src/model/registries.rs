//! Where nodes pull from: the local registry, mirrors, caches, logins and private CAs.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::api::{ClusterSpec, Proxy, Registry};
use super::manifest::Request;
use super::problem::{Field, Problem};
use super::{images, names, yaml};

const SETTINGS: &str = "/plugins/io.containerd.grpc.v1.cri/registry";
const HOSTS_FOLDER: &str = "/etc/containerd/certs.d";
/// Programs in Go trust every file in this folder.
const AUTHORITIES: &str = "/etc/ssl/certs/rkind.pem";

/// A registry container beside the nodes.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Sidecar {
    pub name: String,
    pub storage: Storage,
    pub host_port: Option<u16>,
    pub files: BTreeMap<String, String>,
    pub proxy: Option<Proxy>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Storage {
    /// It goes with the cluster.
    Own,
    /// Shared by the clusters that pull from this URL as this user.
    Shared { upstream: String, key: String },
}

pub fn check(spec: &ClusterSpec) -> Vec<Problem> {
    let mut problems = Vec::new();
    let is_url = |text: &str| {
        text.parse::<http::Uri>()
            .is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some())
    };
    for (index, registry) in spec.registries.iter().enumerate() {
        let (field, host) = (Field::at("registries").index(index), &registry.host);
        if images::registry(&format!("{host}/a")) != Some(host) || !images::is_reference(&format!("{host}/a")) {
            problems.push(field.key("host").error(
                format!("`{host}` is not a registry's host"),
                "write it like `docker.io` or `example.com:5000`",
            ));
        } else if spec.registries[..index].iter().any(|earlier| earlier.host == *host) {
            problems.push(field.key("host").error("another entry has the same host", "merge them"));
        }
        for (position, _) in registry.mirrors.iter().enumerate().filter(|(_, url)| !is_url(url) || url.contains('@')) {
            problems.push(field.key("mirrors").index(position).error(
                "this is not a plain URL",
                "write it like `https://example.com`; a login goes in an entry for that host",
            ));
        }
        if registry.username.is_some() != registry.password_from.is_some() {
            problems.push(field.error("a login takes both `username` and `passwordFrom`", "add the other"));
        }
    }
    let proxies = spec.proxy.iter().flat_map(|proxy| [("http", &proxy.http), ("https", &proxy.https)]);
    for (key, _) in proxies.filter(|(_, url)| {
        url.as_ref().is_some_and(|url| !url.parse::<http::Uri>().is_ok_and(|uri| uri.scheme().is_some()))
    }) {
        problems
            .push(Field::at("proxy").key(key).error("this is not a URL", "write it like `http://example.com:3128`"));
    }
    let mut mounts = spec.nodes.iter().flat_map(|entry| &entry.extra_mounts);
    if uses_hosts_folder(spec)
        && mounts.any(|mount| std::path::Path::new(HOSTS_FOLDER).starts_with(&mount.container_path))
    {
        problems.push(field_of(spec).error(
            format!("rkind writes `{HOSTS_FOLDER}`, which a mount hides"),
            "remove the mount, and list its mirrors under `registries`",
        ));
    }
    problems
}

fn uses_hosts_folder(spec: &ClusterSpec) -> bool {
    spec.registry.is_some() || spec.registries.iter().any(|registry| registry.cache || !registry.mirrors.is_empty())
}

fn field_of(spec: &ClusterSpec) -> Field {
    Field::at(if spec.registries.is_empty() { "registry" } else { "registries" })
}

/// Docker Hub answers under another name.
fn server(host: &str) -> &str {
    if host == "docker.io" { "registry-1.docker.io" } else { host }
}

fn login(request: &Request, host: &str) -> Option<Value> {
    let registry = request.spec.registries.iter().find(|registry| server(&registry.host) == server(host))?;
    Some(
        json!({"username": registry.username.as_ref()?, "password": request.supplies.as_ref()?.passwords.get(&registry.host)?}),
    )
}

fn authorities(request: &Request) -> Option<(String, String)> {
    Some((AUTHORITIES.to_owned(), request.supplies.as_ref()?.authorities.clone())).filter(|(_, pem)| !pem.is_empty())
}

fn cache_name(request: &Request, registry: &Registry) -> String {
    format!("{}-cache-{}", request.name, &names::digest(&registry.host)[..6])
}

/// Edits containerd's configuration, and returns the files that go with it.
pub fn configure(config: &mut Value, request: &Request, problems: &mut Vec<Problem>) -> BTreeMap<String, String> {
    let (spec, mut settings) = (&request.spec, json!({}));
    for (host, login) in
        spec.registries.iter().filter_map(|registry| Some((server(&registry.host), login(request, &registry.host)?)))
    {
        settings["configs"][host]["auth"] = login;
    }
    let patched = config.pointer(SETTINGS).cloned().unwrap_or_default();
    let folder = patched["config_path"]
        .as_str()
        .and_then(|list| list.split(':').next())
        .filter(|path| path.starts_with('/'))
        .unwrap_or(HOSTS_FOLDER);
    if uses_hosts_folder(spec) {
        settings["config_path"] = folder.into();
        if patched["mirrors"].is_object() {
            problems.push(field_of(spec).error(
                "containerd cannot combine this with a patch of `registry.mirrors`",
                "move those mirrors to `registries`",
            ));
        }
    }
    if settings != json!({}) {
        json_patch::merge(config, &json!({"plugins": {"io.containerd.grpc.v1.cri": {"registry": settings}}}));
    }
    let local = spec.registry.iter().map(|local| {
        (format!("localhost:{}", local.port), vec![format!("http://{}:5000", names::registry(&request.name))])
    });
    let mirrored = spec.registries.iter().map(|registry| {
        let cache = registry.cache.then(|| format!("http://{}:5000", cache_name(request, registry)));
        (registry.host.clone(), cache.into_iter().chain(registry.mirrors.iter().cloned()).collect::<Vec<_>>())
    });
    let hosts_file = |(host, urls): (String, Vec<String>)| {
        let hosts: Value = urls.iter().map(|url| (url, json!({"capabilities": ["pull", "resolve"]}))).collect();
        (
            format!("{folder}/{host}/hosts.toml"),
            toml_edit::ser::to_string_pretty(&json!({"host": hosts})).expect("text is TOML"),
        )
    };
    local.chain(mirrored).filter(|(_, urls)| !urls.is_empty()).map(hosts_file).chain(authorities(request)).collect()
}

pub fn sidecars(request: &Request) -> Vec<Sidecar> {
    let config = |proxy: Option<Value>| {
        let mut config = json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": "/var/lib/registry"}, "delete": {"enabled": true}}, "http": {"addr": ":5000"}});
        json_patch::merge(&mut config, &json!({"proxy": proxy}));
        ("/etc/distribution/config.yml".to_owned(), yaml::to_string(&config))
    };
    let local = request.spec.registry.iter().map(|local| Sidecar {
        name: names::registry(&request.name),
        storage: Storage::Own,
        host_port: u16::try_from(local.port).ok(),
        files: [config(None)].into(),
        proxy: None,
    });
    let cache = |registry: &Registry| {
        let upstream = registry.mirrors.first().cloned().unwrap_or(format!("https://{}", server(&registry.host)));
        let mut proxy = upstream
            .parse::<http::Uri>()
            .ok()
            .and_then(|uri| login(request, uri.authority()?.as_str()))
            .unwrap_or(json!({}));
        // What one login may pull stays apart from what another may.
        let key = names::digest(&(&upstream, &proxy["username"]));
        proxy["remoteurl"] = upstream.as_str().into();
        let files = [config(Some(proxy))].into_iter().chain(authorities(request)).collect();
        Sidecar {
            name: cache_name(request, registry),
            storage: Storage::Shared { upstream, key },
            host_port: None,
            files,
            proxy: request.spec.proxy.clone(),
        }
    };
    local.chain(request.spec.registries.iter().filter(|registry| registry.cache).map(cache)).collect()
}

/// How Tilt and others find the local registry.
pub fn announcement(request: &Request) -> Option<Value> {
    let hosting = json!({"host": format!("localhost:{}", request.spec.registry.as_ref()?.port), "hostFromClusterNetwork": format!("{}:5000", names::registry(&request.name))});
    let metadata = json!({"name": "local-registry-hosting", "namespace": "kube-public"});
    Some(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"localRegistryHosting.v1": yaml::to_string(&hosting)}}),
    )
}
