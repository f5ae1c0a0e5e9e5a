//! Mutual TLS with an engine, from keys in memory.

use std::path::Path;

use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::effects::error::Doing;
use crate::effects::{Error, Result};

/// In PEM.
#[derive(Clone, PartialEq)]
pub struct ClientKeys {
    pub authority: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl ClientKeys {
    /// From a folder such as `DOCKER_CERT_PATH` names.
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let read =
            |name| std::fs::read(folder.join(name)).doing(format_args!("read `{}`", folder.join(name).display()));
        Ok(Self { authority: read("ca.pem")?, certificate: read("cert.pem")?, key: read("key.pem")? })
    }

    /// Trusts the given CA and no other.
    fn configuration(&self) -> Result<rustls::ClientConfig, &'static str> {
        let certificates = |pem| CertificateDer::pem_slice_iter(pem).flatten();
        let mut roots = rustls::RootCertStore::empty();
        if roots.add_parsable_certificates(certificates(&self.authority)).0 == 0 {
            return Err("the CA is no certificate in PEM");
        }
        let key = PrivateKeyDer::from_pem_slice(&self.key).map_err(|_| "the key is no private key in PEM")?;
        rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the provider has both versions of TLS")
            .with_root_certificates(roots)
            .with_client_auth_cert(certificates(&self.certificate).collect(), key)
            .map_err(|_| "the certificate is not that of the key")
    }

    pub(super) fn connect(&self, authority: &str, timeout_seconds: u64) -> Result<Docker> {
        let configuration = self.configuration().map_err(|why| Error::failed(why, ""))?;
        let mut tcp = hyper_util::client::legacy::connect::HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // A pod or a machine that vanishes closes nothing, and its stream of events would stay silent for ever.
        tcp.set_keepalive(Some(std::time::Duration::from_secs(15)));
        tcp.set_keepalive_interval(Some(std::time::Duration::from_secs(5)));
        let connector = hyper_rustls::HttpsConnector::from((tcp, configuration));
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
        let send = move |request: BollardRequest| {
            let answer = client.request(request);
            async { Ok(answer.await?) }
        };
        Docker::connect_with_custom_transport(
            send,
            Some(format!("https://{authority}")),
            timeout_seconds,
            API_DEFAULT_VERSION,
        )
        .doing("connect")
    }
}
