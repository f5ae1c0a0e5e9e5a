//! What is taken out of logs.

use proptest::prelude::*;
use rkind::model::redact::redact;

use crate::fixtures::seeded;

const PLACES: [&str; 11] = [
    "me:SECRET@proxy:3128",
    "https: 'me:SECRET@proxy:3128'",
    "http://m=e:SECRET@proxy:3128",
    "https_proxy=me:SECRET@proxy:3128",
    "HTTPS_PROXY=http://me:SECRET@proxy:3128",
    "password = \"SECRET\"",
    r#"{\"Password\":\"SECRET\"}"#,
    "Authorization: Bearer SECRET",
    "client-key-data: SECRET",
    "-----BEGIN EC PRIVATE KEY-----\nSECRET\n-----END EC PRIVATE KEY-----",
    "-----BEGIN PRIVATE KEY-----\nSECRET\n",
];

#[test]
fn an_image_with_a_tag_and_a_digest_stays() {
    let line = "pulled busybox:1@sha256:ab and kindest/node:v1.34.3@sha256:cd";
    assert_eq!(redact(line), line);
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_secret_goes_and_the_line_before_it_stays(
        before in "[^:=.\n]{0,30}",
        place in prop::sample::select(&PLACES[..]),
        secret in "[A-Za-z0-9+=%!_-]{12,40}",
        after in "\\PC{0,30}",
    ) {
        let redacted = redact(&format!("{before}\n{} {after}", place.replace("SECRET", &secret)));
        prop_assert!(redacted.starts_with(&before) && !redacted.contains(&secret[6..]), "{}", redacted);
    }
}
