//! The keys that a cluster's control planes share, and the few certificates that rkind signs itself.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

use super::engine::Files;
use super::{Error, Result};

const AUTHORITIES: [(&str, &str); 3] =
    [("ca", "kubernetes"), ("front-proxy-ca", "front-proxy-ca"), ("etcd/ca", "etcd-ca")];
const DECADE: Duration = Duration::days(3650);
const RENEW_WITHIN: Duration = Duration::days(30);

/// The shared files of `/etc/kubernetes/pki`. They are never logged, and kept nowhere but on control planes.
#[derive(Clone, Default)]
pub struct Authority {
    files: Files,
}

pub struct Certified {
    pub certificate: String,
    pub key: String,
}

impl From<rcgen::Error> for Error {
    fn from(error: rcgen::Error) -> Self {
        Self::failed(
            format!("cannot make a certificate: {error}"),
            "check any CA that you mount into `/etc/kubernetes/pki`",
        )
    }
}

impl Authority {
    /// Takes the shared files from a control plane's `pki` folder.
    pub fn from_files(mut files: Files) -> Self {
        let stems = AUTHORITIES.map(|(stem, _)| stem);
        files.retain(|name, _| name.rsplit_once('.').is_some_and(|(stem, _)| stem == "sa" || stems.contains(&stem)));
        Self { files }
    }

    pub fn can_sign(&self) -> bool {
        self.files.contains_key("ca.crt") && self.files.contains_key("ca.key")
    }

    /// Makes whatever is missing, which is everything unless the user mounts a CA.
    fn complete(mut self) -> Result<Self> {
        for (stem, name) in AUTHORITIES {
            if !self.files.contains_key(&format!("{stem}.crt")) {
                let Certified { certificate, key } = new_authority(name)?;
                self.files.extend([(format!("{stem}.crt"), certificate), (format!("{stem}.key"), key)]);
            }
        }
        if !self.files.contains_key("sa.key") {
            // RSA, since not every verifier of service account tokens knows ECDSA.
            let key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?;
            self.files.extend([("sa.key".into(), key.serialize_pem()), ("sa.pub".into(), key.public_key_pem())]);
        }
        Ok(self)
    }

    pub async fn complete_in_background(self) -> Result<Self> {
        tokio::task::spawn_blocking(|| self.complete()).await.expect("making keys does not panic")
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    fn file(&self, name: &str) -> &str {
        self.files.get(name).map_or("", String::as_str)
    }

    pub fn certificate(&self) -> &str {
        self.file("ca.crt")
    }

    pub fn client(&self, name: &str, group: &str, lifetime: Duration) -> Result<Certified> {
        let params = parameters(name, Some(group), lifetime, &[])?;
        sign(self.certificate(), self.file("ca.key"), params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// A bootstrap token that is as secret as the CA's key, and needs no storing.
    pub fn token(&self) -> String {
        let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, self.file("ca.key").as_bytes());
        let digits = hex::encode(aws_lc_rs::hmac::sign(&key, b"bootstrap token"));
        format!("{}.{}", &digits[..6], &digits[6..22])
    }

    /// The pin of the CA's public key, as `kubeadm join` takes it.
    pub fn hash(&self) -> String {
        let public_key = with_certificate(self.certificate(), |certificate| certificate.public_key().raw.to_vec())
            .unwrap_or_default();
        format!("sha256:{}", hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &public_key)))
    }
}

fn new_authority(name: &str) -> Result<Certified> {
    let mut params = parameters(name, None, DECADE, &[name])?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    let key = KeyPair::generate()?;
    Ok(Certified { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

fn sign(ca: &str, ca_key: &str, mut params: CertificateParams, usage: ExtendedKeyUsagePurpose) -> Result<Certified> {
    let (issuer, key) = (Issuer::from_ca_cert_pem(ca, KeyPair::from_pem(ca_key)?)?, KeyPair::generate()?);
    params.extended_key_usages.push(usage);
    Ok(Certified { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
}

/// The keys of one engine at `host` and of its one client. The CA's own key is dropped, so it signs nothing more.
pub fn engine_keys(host: &str) -> Result<Files> {
    let ca = new_authority("rkind-engine")?;
    let issue = |name, hosts, usage| sign(&ca.certificate, &ca.key, parameters(name, None, DECADE, hosts)?, usage);
    let hosts = [host];
    let server = issue("engine", &hosts, ExtendedKeyUsagePurpose::ServerAuth)?;
    let client = issue("operator", &[], ExtendedKeyUsagePurpose::ClientAuth)?;
    let files = [
        ("ca.crt", ca.certificate),
        ("server.crt", server.certificate),
        ("server.key", server.key),
        ("tls.crt", client.certificate),
        ("tls.key", client.key),
    ];
    Ok(files.map(|(name, text)| (name.to_owned(), text)).into())
}

/// A self-signed certificate such as the kubelet would make, without its two RSA keys.
pub fn kubelet_serving(node: &str) -> Result<Certified> {
    let mut params = parameters(node, None, Duration::days(365), &[node])?;
    params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    let key = KeyPair::generate()?;
    Ok(Certified { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

fn parameters(name: &str, group: Option<&str>, lifetime: Duration, hosts: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts.iter().map(|host| (*host).to_owned()).collect::<Vec<_>>())?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    // The clock of an engine's VM can lag far behind.
    params.not_before = OffsetDateTime::now_utc() - Duration::days(7);
    params.not_after = OffsetDateTime::now_utc() + lifetime;
    Ok(params)
}

fn with_certificate<T>(pem: &str, read: impl FnOnce(&x509_parser::certificate::X509Certificate<'_>) -> T) -> Option<T> {
    let block =
        x509_parser::pem::Pem::iter_from_buffer(pem.as_bytes()).flatten().find(|block| block.label == "CERTIFICATE")?;
    Some(read(&block.parse_x509().ok()?))
}

/// For each certificate among `files` that is not a CA's, whether it is due for renewal: it has
/// under 30 days left, and under a third of its life, so that short-lived ones are not always due.
pub fn due(files: &Files) -> impl Iterator<Item = bool> {
    files.values().filter_map(|pem| {
        with_certificate(pem, |certificate| {
            let (from, until) =
                (certificate.validity().not_before.to_datetime(), certificate.validity().not_after.to_datetime());
            (!certificate.is_ca()).then(|| until - OffsetDateTime::now_utc() < RENEW_WITHIN.min((until - from) / 3))
        })?
    })
}

pub fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}
