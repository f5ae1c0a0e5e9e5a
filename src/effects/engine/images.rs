//! Images on the engine, and pulls with the user's logins.

use std::collections::HashMap;

use bollard::auth::DockerCredentials;
use bollard::models::ImageInspect;
use bollard::query_parameters::{CreateImageOptions, InspectImageOptions};
use docker_credential::DockerCredential;
use futures::{StreamExt, TryStreamExt};

use super::{Engine, found};
use crate::effects::error::Doing;
use crate::effects::progress::Activity;
use crate::effects::{Error, Result};
use crate::model::images::registry;

impl Engine {
    pub(crate) async fn image(&self, reference: &str) -> Result<Option<ImageInspect>> {
        found(
            self.docker
                .inspect_image(reference, None::<InspectImageOptions>)
                .await
                .doing(format_args!("inspect the image `{reference}`")),
        )
    }

    /// Pulls the image unless the engine has it, and returns its ID.
    pub(crate) async fn fetch(&self, reference: &str, activity: &Activity) -> Result<String> {
        if self.image(reference).await?.is_none() {
            self.pull(reference, activity).await?;
        }
        Ok(self.image(reference).await?.and_then(|image| image.id).unwrap_or_default())
    }

    /// The images as one archive.
    pub(crate) fn export(&self, references: &[&str]) -> impl futures::Stream<Item = Result<bytes::Bytes>> + use<> {
        self.docker
            .export_images(references, None::<bollard::query_parameters::ExportImagesOptions>)
            .map(|chunk| chunk.doing("export the images"))
    }

    pub(crate) async fn pull(&self, reference: &str, activity: &Activity) -> Result<()> {
        let (name, pin) = split_pin(reference);
        let options =
            CreateImageOptions { from_image: Some(name.to_owned()), tag: Some(pin.to_owned()), ..Default::default() };
        let server = registry(reference).unwrap_or("docker.io").to_owned();
        let server = self.is_users.then_some(server);
        let credentials = tokio::task::spawn_blocking(move || login(&server?)).await.unwrap_or_default();
        let mut layers: HashMap<String, (i64, i64)> = HashMap::new();
        let pull = self.docker.create_image(Some(options), None, credentials).try_for_each(|line| {
            if let (Some(layer), Some("Downloading"), Some(detail)) =
                (line.id, line.status.as_deref(), line.progress_detail)
            {
                layers.insert(layer, (detail.current.unwrap_or(0), detail.total.unwrap_or(0)));
                let (done, total) = layers.values().fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
                activity.passing_detail(format!("{} of {} MiB", done >> 20, total >> 20));
            }
            async { Ok(()) }
        });
        pull.await.doing(format_args!("pull `{reference}`")).map_err(|error| {
            Error::failed(
                error.to_string(),
                error
                    .fix()
                    .unwrap_or("check the image's name, your network and, for a private image, your login".into()),
            )
        })
    }
}

/// The repository, and the digest or else the tag. Without either, an engine would pull every tag.
fn split_pin(reference: &str) -> (&str, &str) {
    let (tagged, digest) =
        reference.split_once('@').map_or((reference, None), |(tagged, digest)| (tagged, Some(digest)));
    let (name, tag) = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((tagged, "latest"));
    (name, digest.unwrap_or(tag))
}

/// Without a login the pull is anonymous, and the registry says if that is not enough.
fn login(registry: &str) -> Option<DockerCredentials> {
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    let credential = docker_credential::get_credential(server)
        .or_else(|_| docker_credential::get_podman_credential(registry))
        .ok()?;
    let base = DockerCredentials { serveraddress: Some(server.to_owned()), ..Default::default() };
    Some(match credential {
        DockerCredential::IdentityToken(token) => DockerCredentials { identitytoken: Some(token), ..base },
        DockerCredential::UsernamePassword(user, password) => {
            DockerCredentials { username: Some(user), password: Some(password), ..base }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::split_pin;

    #[test]
    fn a_pull_names_one_image() {
        assert_eq!(split_pin("kindest/node"), ("kindest/node", "latest"));
        assert_eq!(split_pin("localhost:5000/node"), ("localhost:5000/node", "latest"));
        assert_eq!(split_pin("localhost:5000/node:v1"), ("localhost:5000/node", "v1"));
        assert_eq!(split_pin("kindest/node:v1@sha256:ab"), ("kindest/node", "sha256:ab"));
    }
}
