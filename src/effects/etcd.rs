//! etcd's membership, through its JSON gateway, by `curl` in a control plane.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use super::node::{Node, PKI};
use super::{Error, Result};
use crate::model::inventory::Member;

pub fn peer_url(address: IpAddr) -> String {
    format!("https://{}", SocketAddr::new(address, 2380))
}

pub struct Etcd<'a> {
    pub node: Node<'a>,
    pub address: IpAddr,
}

impl Etcd<'_> {
    async fn call(&self, path: &str, body: Option<Value>, seconds: &str) -> Result<Value> {
        let url = format!("https://{}{path}", SocketAddr::new(self.address, 2379));
        let [ca, certificate, key] =
            ["ca.crt", "healthcheck-client.crt", "healthcheck-client.key"].map(|file| format!("{PKI}/etcd/{file}"));
        let body = body.map(|body| body.to_string());
        let mut command = vec![
            "curl",
            "-sSg",
            "--noproxy",
            "*",
            "-m",
            seconds,
            "--cacert",
            &ca,
            "--cert",
            &certificate,
            "--key",
            &key,
            &url,
        ];
        command.extend(body.iter().flat_map(|body| ["-d", body]));
        let output = self.node.engine.exec(self.node.name, &command, &[]).await?;
        let answer: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        match answer["message"].as_str() {
            Some(refusal) => Err(Error::NotYet(refusal.to_owned())),
            None if answer.is_null() => {
                Err(Error::NotYet(format!("etcd on `{}` does not answer: {}", self.node.name, output.stderr.trim())))
            }
            None => Ok(answer),
        }
    }

    /// A member is healthy only while it can read through a quorum.
    pub async fn is_healthy(&self) -> bool {
        self.call("/health", None, "2").await.is_ok_and(|answer| answer["health"] == "true")
    }

    /// As this member knows them, which takes no quorum. None is marked healthy.
    pub async fn members(&self) -> Result<Vec<Member>> {
        let answer = self.call("/v3/cluster/member/list", Some(json!({})), "2").await?;
        let member = |member: &Value| {
            let address =
                member["peerURLs"][0].as_str()?.trim_start_matches("https://").parse::<SocketAddr>().ok()?.ip();
            // A member has no name until it has started.
            let name = member["name"].as_str().map_or(address.to_string(), str::to_owned);
            Some(Member {
                id: member["ID"].as_str()?.to_owned(),
                name,
                address,
                learner: member["isLearner"] == true,
                healthy: false,
            })
        };
        let members =
            answer["members"].as_array().and_then(|members| members.iter().map(member).collect::<Option<Vec<_>>>());
        members.ok_or_else(|| Error::failed("etcd has members that rkind did not add", ""))
    }

    /// A learner does not count towards the quorum, so adding one that never starts is harmless.
    pub async fn add_learner(&self, address: IpAddr) -> Result<()> {
        self.change("add", json!({"peerURLs": [peer_url(address)], "isLearner": true})).await
    }

    /// Refused until the learner has caught up.
    pub async fn promote(&self, id: &str) -> Result<()> {
        self.change("promote", json!({"ID": id})).await
    }

    pub async fn remove(&self, id: &str) -> Result<()> {
        self.change("remove", json!({"ID": id})).await
    }

    /// Only the leader does this; any other member refuses.
    pub async fn hand_leadership_to(&self, id: &str) -> Result<()> {
        self.call("/v3/maintenance/transfer-leadership", Some(json!({"targetID": id})), "5").await.map(drop)
    }

    async fn change(&self, verb: &str, body: Value) -> Result<()> {
        self.call(&format!("/v3/cluster/member/{verb}"), Some(body), "10").await.map(drop)
    }
}
