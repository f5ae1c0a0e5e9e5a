//! containerd's configuration: the image's file, the cgroup driver and users' patches.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml_edit::visit_mut::{self, VisitMut};

use super::api::{CgroupDriver, ClusterSpec};
use super::manifest::Request;
use super::problem::{Field, Problem};

const MERGE_FIELD: &str = "containerdConfigPatches";
const JSON_FIELD: &str = "containerdConfigPatchesJSON6902";
const RUNTIMES: &str = "/plugins/io.containerd.grpc.v1.cri/containerd/runtimes";
const REDACTED: &str = "<redacted>";

fn merge_patch(index: usize, text: &str) -> Result<Value, Problem> {
    // The parser's own report quotes the line, which may hold a password.
    toml_edit::de::from_str(text).map_err(|error: toml_edit::de::Error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        Field::at(MERGE_FIELD)
            .index(index)
            .error(format!("the patch is not TOML: {}", error.message()), format!("correct line {line} of the patch"))
    })
}

fn json_patch(index: usize, text: &str) -> Result<json_patch::Patch, Problem> {
    serde_json::from_str(text).map_err(|error| {
        Field::at(JSON_FIELD)
            .index(index)
            .error(format!("not a JSON patch: {error}"), "write a JSON list of `op`, `path` and `value`")
    })
}

/// Finds the patches that cannot be read, which takes no image.
pub fn check(spec: &ClusterSpec) -> Vec<Problem> {
    let merges =
        spec.containerd_config_patches.iter().enumerate().filter_map(|(index, text)| merge_patch(index, text).err());
    let json =
        spec.containerd_json_patches.iter().enumerate().filter_map(|(index, text)| json_patch(index, text).err());
    merges.chain(json).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub text: String,
    /// containerd's data is where the image has it.
    pub default_root: bool,
    /// Registries' hosts and CAs, by path.
    pub files: std::collections::BTreeMap<String, String>,
}

pub fn configure(base: &str, request: &Request, driver: CgroupDriver, problems: &mut Vec<Problem>) -> Config {
    let Request { spec, dialect, .. } = request;
    let mut config: Value = match toml_edit::de::from_str(base) {
        Ok(config) => config,
        Err(error) => {
            problems.push(Field::at("image").error(
                format!("the image's containerd configuration is not TOML: {}", error.message()),
                "use a kind node image",
            ));
            return Config::default();
        }
    };
    let systemd = Value::from(driver == CgroupDriver::Systemd);
    let runtimes =
        config.pointer_mut(RUNTIMES).and_then(Value::as_object_mut).into_iter().flat_map(|all| all.values_mut());
    for runtime in runtimes.filter(|runtime| runtime["runtime_type"] == "io.containerd.runc.v2") {
        json_patch::merge(runtime, &serde_json::json!({"options": {"SystemdCgroup": systemd}}));
    }

    let uses_systemd =
        |config: &Value| config.pointer(&format!("{RUNTIMES}/runc/options/SystemdCgroup")) == Some(&true.into());
    let mut last_to_change_driver = None;
    for (index, text) in spec.containerd_config_patches.iter().enumerate() {
        let (field, before) = (Field::at(MERGE_FIELD).index(index), uses_systemd(&config));
        let Ok(patch) = merge_patch(index, text) else { continue };
        if patch.get("version").is_some_and(|version| *version != config["version"]) {
            let message = format!(
                "the patch is for version {} of containerd's file, and the image has version {}",
                patch["version"], config["version"]
            );
            problems
                .push(field.error(message, "write it for the image's version").with_severity(dialect.for_no_effect()));
            continue;
        }
        json_patch::merge(&mut config, &patch);
        last_to_change_driver = (before != uses_systemd(&config)).then_some(field).or(last_to_change_driver);
    }
    for (index, text) in spec.containerd_json_patches.iter().enumerate() {
        let (field, before) = (Field::at(JSON_FIELD).index(index), uses_systemd(&config));
        if let Ok(Err(error)) = json_patch(index, text).map(|patch| json_patch::patch(&mut config, &patch)) {
            problems.push(field.error(
                format!("the patch does not apply: {error}"),
                "compare with `/etc/containerd/config.toml` in the image",
            ));
        }
        last_to_change_driver = (before != uses_systemd(&config)).then_some(field).or(last_to_change_driver);
    }
    if let Some(field) = last_to_change_driver.filter(|_| uses_systemd(&config) != systemd) {
        let message = format!("the patch would part containerd from the kubelet, whose cgroup driver is `{driver}`");
        problems.push(field.error(message, "remove `SystemdCgroup` and set `cgroupDriver`, which changes both"));
    }
    let files = super::registries::configure(&mut config, request, problems);
    let text = to_toml(&config).unwrap_or_else(|error| {
        problems.push(
            Field::at(JSON_FIELD)
                .error(format!("the result is not TOML: {error}"), "remove keys in place of setting them to null"),
        );
        String::new()
    });
    Config { text, default_root: config.get("root").is_none(), files }
}

/// Writes one key a line, as `key = "value"`: the entrypoint edits two of them as text.
fn to_toml(value: &Value) -> Result<String, toml_edit::ser::Error> {
    toml_edit::ser::to_string_pretty(value)
}

pub fn mentions_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    super::redact::redact(&text) != text
        || ["password", "token", "api-key", "authorization", "secret", "auth =", "auth=", "\"auth\"", "/auth"]
            .iter()
            .any(|word| text.contains(word))
}

/// The spec without the registry credentials that its containerd patches may hold.
pub fn without_secrets(spec: &ClusterSpec) -> ClusterSpec {
    struct Redactor;
    impl VisitMut for Redactor {
        fn visit_table_like_kv_mut(&mut self, key: toml_edit::KeyMut<'_>, item: &mut toml_edit::Item) {
            if (item.is_str() || item.is_array()) && mentions_secret(&format!("{} =", key.get())) {
                *item = toml_edit::value(REDACTED);
            }
            visit_mut::visit_table_like_kv_mut(self, key, item);
        }
    }
    let mut spec = spec.clone();
    for patch in &mut spec.containerd_config_patches {
        if let Ok(mut document) = patch.parse::<toml_edit::DocumentMut>() {
            Redactor.visit_document_mut(&mut document);
            *patch = super::redact::redact(&document.to_string());
        }
    }
    for patch in spec.containerd_json_patches.iter_mut().filter(|patch| mentions_secret(patch)) {
        *patch = format!(r#"[{{"op": "test", "path": "", "value": "{REDACTED}"}}]"#);
    }
    let of_nodes = spec.nodes.iter_mut().flat_map(|entry| &mut entry.kubeadm_config_patches);
    for patch in of_nodes.chain(&mut spec.kubeadm_config_patches) {
        *patch = super::redact::redact_tokens(patch);
    }
    for url in spec.proxy.iter_mut().flat_map(|proxy| [&mut proxy.http, &mut proxy.https]).flatten() {
        *url = super::redact::redact(url);
    }
    spec
}

/// Finds a patch that came from `get cluster`, and would overwrite a real password.
pub fn find_redacted(spec: &ClusterSpec) -> Option<Field> {
    let find = |name, patches: &[String]| {
        patches.iter().position(|patch| patch.contains(REDACTED)).map(|index| Field::at(name).index(index))
    };
    let elsewhere = || {
        let fields = serde_json::json!(spec);
        fields
            .as_object()?
            .iter()
            .find(|(_, value)| value.to_string().contains(REDACTED))
            .map(|(name, _)| Field::at(name))
    };
    find(MERGE_FIELD, &spec.containerd_config_patches)
        .or_else(|| find(JSON_FIELD, &spec.containerd_json_patches))
        .or_else(elsewhere)
}
