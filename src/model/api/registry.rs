use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LocalRegistry {
    /// The port on the host's loopback. The host pushes to `localhost:PORT/name`, and pods pull the same name.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Registry {
    /// The registry, as image names or a mirror's URL spell it, such as `docker.io` or `example.com:5000`.
    pub host: String,
    /// URLs to try, in order, before the registry itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mirrors: Vec<String>,
    /// Pull through a cache on the engine, which outlives the cluster. It pulls from the first mirror, if any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache: bool,
    /// The user to log in as.
    #[serde(default, skip_serializing_if = "is_default")]
    pub username: Option<String>,
    /// Where the password is: a file or `env:NAME`; for the operator, `secret/NAME/KEY`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub password_from: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Proxy {
    /// The nodes' `HTTP_PROXY`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub http: Option<String>,
    /// The nodes' `HTTPS_PROXY`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub https: Option<String>,
    /// What to reach directly, beside the cluster's own names and ranges.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_proxy: Vec<String>,
}
