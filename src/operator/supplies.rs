//! What a resource refers to comes from its own namespace, and never from the operator's files or environment.

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};

use super::owned::Owned;
use crate::effects::Error;
use crate::model::supplies::{self, Fetched, Supplies};

pub async fn fetch(owned: Owned<'_>) -> Result<Supplies> {
    let mut fetched = Vec::new();
    for reference in supplies::references(&owned.resource.spec) {
        let texts = read(owned, &reference.source).await?;
        fetched.push((reference, texts));
    }
    // They may be on their way from Git, so this is tried again and does not stall.
    Ok(supplies::gather(fetched).map_err(|problems| Error::failed(Error::Invalid(problems).to_string(), ""))?)
}

async fn read(owned: Owned<'_>, source: &str) -> Result<Fetched> {
    let mut parts = source.splitn(3, '/');
    let (kind, name, key) =
        (parts.next(), parts.next().filter(|name| crate::model::names::is_dns_subdomain(name)), parts.next());
    let texts: Option<Vec<(String, String)>> = match (kind, name) {
        (Some("configmap"), Some(name)) => {
            owned.api::<ConfigMap>().get_opt(name).await?.map(|map| map.data.into_iter().flatten().collect())
        }
        (Some("secret"), Some(name)) => {
            let as_text =
                |(key, bytes): (String, k8s_openapi::ByteString)| (key, String::from_utf8_lossy_owned(bytes.0));
            owned
                .api::<Secret>()
                .get_opt(name)
                .await?
                .map(|secret| secret.data.into_iter().flatten().map(as_text).collect())
        }
        _ => {
            return Ok(Err(
                "the operator reads only `configmap/NAME` and `secret/NAME`, with an optional `/KEY`".into()
            ));
        }
    };
    let chosen =
        texts.map(|texts| texts.into_iter().filter(|(own, _)| key.is_none_or(|key| key == own)).collect::<Vec<_>>());
    Ok(chosen
        .filter(|texts| key.is_none() || !texts.is_empty())
        .ok_or("the resource's namespace does not have it".into()))
}
