//! What is taken out of logs.

use proptest::prelude::*;
use rkind::model::redact::redact;

use crate::fixtures::seeded;

const PLACES: [&str; 8] = [
    "https_proxy=me:SECRET@proxy:3128",
    "HTTPS_PROXY=http://me:SECRET@proxy:3128",
    "password = \"SECRET\"",
    r#"{\"Password\":\"SECRET\"}"#,
    "Authorization: Bearer SECRET",
    "client-key-data: SECRET",
    "-----BEGIN EC PRIVATE KEY-----\nSECRET\n-----END EC PRIVATE KEY-----",
    "-----BEGIN PRIVATE KEY-----\nSECRET\n",
];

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
