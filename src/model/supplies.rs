//! What a spec refers to and a front fetches: passwords, certificates and manifests. None of it is recorded.

use std::collections::BTreeMap;

use serde_json::Value;

use super::api::ClusterSpec;
use super::problem::{Field, Problem};
use super::{objects, yaml};

#[derive(Clone, Default, PartialEq)]
pub struct Supplies {
    /// By registry.
    pub passwords: BTreeMap<String, String>,
    /// In PEM.
    pub authorities: String,
    pub objects: Vec<Value>,
}

impl std::fmt::Debug for Supplies {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Supplies")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Use {
    Password { host: String },
    Authority,
    Manifests,
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub field: Field,
    pub source: String,
    pub used_as: Use,
}

pub fn references(spec: &ClusterSpec) -> Vec<Reference> {
    let listed = |key, sources: &[String], used_as: Use| {
        let reference = |(index, source): (usize, &String)| Reference {
            field: Field::at(key).index(index),
            source: source.clone(),
            used_as: used_as.clone(),
        };
        sources.iter().enumerate().map(reference).collect::<Vec<_>>()
    };
    let passwords = spec.registries.iter().enumerate().filter_map(|(index, registry)| {
        let field = Field::at("registries").index(index).key("passwordFrom");
        Some(Reference {
            field,
            source: registry.password_from.clone()?,
            used_as: Use::Password { host: registry.host.clone() },
        })
    });
    passwords
        .chain(listed("certificateAuthorities", &spec.certificate_authorities, Use::Authority))
        .chain(listed("manifests", &spec.manifests, Use::Manifests))
        .collect()
}

/// The named texts that a source holds, or why it cannot be read.
pub type Fetched = Result<Vec<(String, String)>, String>;

pub fn gather(fetched: impl IntoIterator<Item = (Reference, Fetched)>) -> Result<Supplies, Vec<Problem>> {
    let (mut supplies, mut problems) = (Supplies::default(), Vec::new());
    for (Reference { field, source, used_as }, texts) in fetched {
        match texts {
            Err(why) => {
                problems.push(field.error(format!("cannot read `{source}`: {why}"), "correct the name, or create it"))
            }
            Ok(texts) => problems.extend(texts.iter().filter_map(|(name, text)| {
                let (why, fix) = supplies.take(&used_as, text).err()?;
                Some(field.error(format!("`{name}` {why}"), fix))
            })),
        }
    }
    if problems.is_empty() { Ok(supplies) } else { Err(problems) }
}

impl Supplies {
    fn take(&mut self, used_as: &Use, text: &str) -> Result<(), (String, &'static str)> {
        match used_as {
            Use::Password { host } => {
                drop(self.passwords.insert(host.clone(), text.trim_end_matches(['\r', '\n']).to_owned()))
            }
            Use::Authority if !text.contains("-----BEGIN CERTIFICATE-----") => {
                return Err(("holds no certificate".into(), "convert it to PEM"));
            }
            Use::Authority if text.contains("PRIVATE KEY-----") => {
                return Err(("holds a private key".into(), "name a file with the certificate alone"));
            }
            Use::Authority => self.authorities += &format!("{}\n", text.trim().replace('\r', "")),
            Use::Manifests => {
                let documents = yaml::values(text).map_err(|why| (format!("is not YAML: {why}"), "correct it"))?;
                for object in documents.into_iter().flat_map(objects::flatten) {
                    let key = objects::Key::of(&object).ok_or((
                        "has a document without `apiVersion`, `kind` or `metadata.name`".into(),
                        "add them; kustomizations and charts must be rendered first",
                    ))?;
                    if self.objects.iter().any(|earlier| {
                        earlier["metadata"]["name"] == key.name && objects::Key::of(earlier).as_ref() == Some(&key)
                    }) {
                        return Err((format!("has the {key} a second time"), "remove one"));
                    }
                    self.objects.push(object);
                }
            }
        }
        Ok(())
    }
}
