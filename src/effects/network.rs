//! The engine network that a cluster's nodes sit on.

use std::collections::HashMap;

use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};
use bollard::query_parameters::ListNetworksOptions;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::engine::{Engine, found};
use super::error::Doing;
use super::labels::{self, Purpose};
use super::progress::{Event, Progress};
use super::{Error, Result};
use crate::model::addressing::{self, Network};
use crate::model::api::IpFamily;
use crate::model::host::Flavor;
use crate::model::names;
use crate::model::setup::Foundation;

/// The lock under which networks are made, and addresses and ports are handed out.
pub const LOCK: &str = "network";
const FALLBACK: &str = "rkind";
const MTU: &str = "com.docker.network.driver.mtu";

#[derive(Default)]
pub struct Existing {
    id: String,
    pub name: String,
    pub ranges: Vec<IpNet>,
    ours: bool,
    options: HashMap<String, String>,
}

impl Existing {
    fn network(&self) -> Option<Network> {
        let v4 = self.ranges.iter().find_map(|range| if let IpNet::V4(range) = range { Some(*range) } else { None })?;
        Some(Network { name: self.name.clone(), v4, v6: first_v6(&self.ranges) })
    }
}

fn first_v6(ranges: &[IpNet]) -> Option<Ipv6Net> {
    ranges.iter().find_map(|range| if let IpNet::V6(range) = range { Some(*range) } else { None })
}

pub async fn list(engine: &Engine) -> Result<Vec<Existing>> {
    let networks = engine.docker.list_networks(None::<ListNetworksOptions>).await.doing("list networks")?;
    let existing = |network: bollard::models::Network| Existing {
        id: network.id.unwrap_or_default(),
        name: network.name.unwrap_or_default(),
        ranges: network
            .ipam
            .into_iter()
            .flat_map(|ipam| ipam.config)
            .flatten()
            .filter_map(|config| config.subnet?.parse().ok())
            .collect(),
        ours: network.labels.is_some_and(|labels| labels.contains_key(labels::FORMAT)),
        options: network.options.unwrap_or_default(),
    };
    Ok(networks.into_iter().map(existing).collect())
}

async fn find(engine: &Engine, name: &str) -> Result<Option<Existing>> {
    Ok(list(engine).await?.into_iter().find(|network| network.name == name))
}

pub async fn remove_own(engine: &Engine, cluster: &str) -> Result<()> {
    match find(engine, &names::own_network(cluster)).await? {
        Some(network) if network.ours => remove(engine, &network.id, &network.name).await,
        _ => Ok(()),
    }
}

/// By its ID, since another network may have taken the name.
async fn remove(engine: &Engine, id: &str, name: &str) -> Result<()> {
    found(engine.docker.remove_network(id).await.doing(format_args!("remove the network `{name}`"))).map(drop)
}

/// Finds or makes a network on which a new cluster's nodes can have fixed addresses.
pub async fn choose(engine: &Engine, cluster: &str, foundation: &Foundation, progress: &Progress) -> Result<Network> {
    let network = match &foundation.node_subnet {
        Some(subnet) => {
            let wanted = Existing {
                name: names::own_network(cluster),
                ranges: addressing::ranges(subnet).iter().map(IpNet::trunc).collect(),
                ..Existing::default()
            };
            let wanted = wanted
                .network()
                .ok_or_else(|| Error::failed("`networking.nodeSubnet` has no IPv4 range", "add one"))?;
            create(engine, &wanted.name, Some(wanted.v4), wanted.v6, Some(cluster)).await?
        }
        None => shared(engine, progress).await?,
    };
    if foundation.ip_family != IpFamily::Ipv4 && network.v6.is_none() {
        let message =
            format!("the network `{}` has no IPv6, which `ipFamily: {}` needs", network.name, foundation.ip_family);
        return Err(Error::failed(
            message,
            "turn on IPv6 and `ip6tables` for the engine and remove the network, or set `networking.nodeSubnet`",
        ));
    }
    let of_nodes = [IpNet::from(network.v4)].into_iter().chain(network.v6.map(IpNet::from));
    for (field, list) in [("podSubnet", &foundation.pod_subnet), ("serviceSubnet", &foundation.service_subnet)] {
        if let Some(theirs) = of_nodes
            .clone()
            .find(|theirs| addressing::ranges(list).iter().any(|ours| addressing::overlap(ours, theirs)))
        {
            let message = format!(
                "`networking.{field}`, `{list}`, overlaps `{theirs}`, the range of the network `{}`",
                network.name
            );
            return Err(Error::failed(message, format!("choose another `{field}`, or set `networking.nodeSubnet`")));
        }
    }
    Ok(network)
}

/// kind takes no lock of rkind's, and may make the network meanwhile.
async fn shared(engine: &Engine, progress: &Progress) -> Result<Network> {
    match try_shared(engine, progress).await {
        Err(error) if error.engine_status().is_some() || matches!(error, Error::NotYet(_)) => {
            try_shared(engine, progress).await
        }
        outcome => outcome,
    }
}

async fn try_shared(engine: &Engine, progress: &Progress) -> Result<Network> {
    let variable = format!("KIND_EXPERIMENTAL_{}_NETWORK", engine.host.flavor.to_string().to_uppercase());
    let name = std::env::var(variable).ok().filter(|name| !name.is_empty()).unwrap_or(names::SHARED_NETWORK.into());
    let Some(existing) = find(engine, &name).await? else { return create(engine, &name, None, None, None).await };
    let network = existing
        .network()
        .ok_or_else(|| Error::failed(format!("the network `{name}` has no IPv4 range"), "remove it"))?;
    if existing.ours || engine.host.fixes_addresses_anywhere() || name != names::SHARED_NETWORK {
        return Ok(network);
    }
    // This Docker gives fixed addresses only on a network whose subnet was stated, and kind states none.
    let containers = engine.containers(None).await?;
    let mut attached = containers.iter().filter_map(|container| container.network_settings.as_ref()?.networks.as_ref());
    if !attached.any(|networks| networks.contains_key(&name)) {
        remove(engine, &existing.id, &name).await?;
        return create(engine, &name, Some(network.v4), network.v6, None).await;
    }
    let note = format!(
        "the network `kind` is in use and cannot give fixed addresses, so this cluster is on `{FALLBACK}`; what runs on `kind`, such as a registry or cloud-provider-kind, cannot reach it"
    );
    progress.report(Event::Warning(note));
    match find(engine, FALLBACK).await?.and_then(|existing| existing.network()) {
        Some(network) => Ok(network),
        None => create(engine, FALLBACK, None, None, None).await,
    }
}

/// Makes a cluster's network again if it has been pruned.
pub async fn restore(engine: &Engine, cluster: &str, network: &Network) -> Result<()> {
    match find(engine, &network.name).await?.and_then(|existing| existing.network()) {
        Some(existing) if existing.v4 == network.v4 => Ok(()),
        Some(existing) => Err(Error::failed(
            format!(
                "the network `{}` now has the range `{}`, and the nodes have addresses in `{}`",
                network.name, existing.v4, network.v4
            ),
            "remove that network, and rkind makes it again as it was",
        )),
        None => create(
            engine,
            &network.name,
            Some(network.v4),
            network.v6,
            (network.name == names::own_network(cluster)).then_some(cluster),
        )
        .await
        .map(drop),
    }
}

/// With IPv6 where the host allows it, since clusters of every family share a network.
async fn create(
    engine: &Engine,
    name: &str,
    v4: Option<Ipv4Net>,
    v6: Option<Ipv6Net>,
    owner: Option<&str>,
) -> Result<Network> {
    let all = list(engine).await?;
    let mut options = HashMap::from_iter(
        all.iter()
            .find(|network| network.name == "bridge")
            .and_then(|bridge| Some((MTU.to_owned(), bridge.options.get(MTU)?.clone()))),
    );
    if engine.host.flavor == Flavor::Docker {
        options.insert("com.docker.network.bridge.enable_ip_masquerade".into(), "true".into());
    }
    let marks = Vec::from_iter(owner.map(|cluster| (labels::CLUSTER, cluster)));
    let request = |config: Vec<IpamConfig>, labels| NetworkCreateRequest {
        name: name.to_owned(),
        driver: Some("bridge".into()),
        enable_ipv6: Some(config.len() > 1),
        ipam: (!config.is_empty()).then(|| Ipam { config: Some(config), ..Default::default() }),
        options: Some(options.clone()),
        labels,
        ..Default::default()
    };
    let v4 = match v4 {
        Some(v4) => v4,
        // The engine knows its pools and the host's routes, so it picks the range, for a trial network.
        None => {
            let trial = create_alone(engine, request(Vec::new(), None)).await?;
            remove(engine, &trial.id, name).await?;
            let message = format!("cannot create the network `{name}`: the engine gave it no range");
            trial.network().ok_or_else(|| Error::failed(message, "set `networking.nodeSubnet`"))?.v4
        }
    };
    let is_free = |range: &Ipv6Net| {
        !all.iter().flat_map(|network| &network.ranges).any(|taken| addressing::overlap(taken, &(*range).into()))
    };
    let v6 = v6.or_else(|| (0..100).map(|attempt| addressing::ipv6_subnet(name, attempt)).find(is_free));
    let config = |subnet: String, range: Option<String>| IpamConfig {
        subnet: Some(subnet),
        ip_range: range,
        ..Default::default()
    };
    let only_v4 = vec![IpamConfig {
        gateway: v4.hosts().next().map(|gateway| gateway.to_string()),
        ..config(v4.to_string(), Some(Network::dynamic_range(v4).to_string()))
    }];
    let both = only_v4.iter().cloned().chain(v6.map(|v6| config(v6.to_string(), None))).collect();
    if create_alone(engine, request(both, Some(Purpose::Network.labels(&marks)))).await.is_ok() {
        return Ok(Network { name: name.to_owned(), v4, v6 });
    }
    create_alone(engine, request(only_v4, Some(Purpose::Network.labels(&marks)))).await?;
    Ok(Network { name: name.to_owned(), v4, v6: None })
}

/// Before Docker 25, two networks can have one name, and then neither can be used. This one gives way.
async fn create_alone(engine: &Engine, request: NetworkCreateRequest) -> Result<Existing> {
    let name = request.name.clone();
    let id = engine.docker.create_network(request).await.doing(format_args!("create the network `{name}`"))?.id;
    let named: Vec<Existing> = list(engine).await?.into_iter().filter(|network| network.name == name).collect();
    if let Ok([alone]) = <[Existing; 1]>::try_from(named)
        && alone.id == id
    {
        return Ok(alone);
    }
    remove(engine, &id, &name).await?;
    Err(Error::NotYet(format!("another program made the network `{name}` at the same moment")))
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use axum::extract::State;
    use http::{Method, Uri};
    use serde_json::{Value, json};

    use super::*;

    fn named_kind(id: &str, subnet: &str) -> Value {
        json!({"Id": id, "Name": "kind", "IPAM": {"Config": [{"Subnet": subnet}]}, "Labels": {labels::FORMAT: "1"}})
    }

    /// The number of the create before which a rival gets in, and the networks.
    type Fake = Arc<Mutex<(i32, Vec<Value>)>>;

    /// As an engine that allows twins.
    async fn answer(State(state): State<Fake>, method: Method, uri: Uri) -> String {
        let (countdown, networks) = &mut *state.lock().unwrap();
        if method == Method::POST {
            *countdown -= 1;
            networks.extend((*countdown == 0).then(|| named_kind("rival", "10.1.0.0/16")));
            networks.push(named_kind("own", "10.2.0.0/16"));
            return json!({"Id": "own", "Warning": ""}).to_string();
        }
        networks.retain(|network| method != Method::DELETE || !uri.path().ends_with(network["Id"].as_str().unwrap()));
        json!(networks).to_string()
    }

    #[tokio::test]
    async fn a_network_that_has_a_twin_gives_way() {
        for create in [1, 2] {
            let (folder, state) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new((create, Vec::new()))));
            let socket = folder.path().join("engine");
            let router = axum::Router::new().fallback(answer).with_state(state.clone());
            tokio::spawn(axum::serve(tokio::net::UnixListener::bind(&socket).unwrap(), router).into_future());
            let network = shared(&Engine::at(&socket), &Progress::new(drop)).await.unwrap();
            assert_eq!(network.v4.to_string(), "10.1.0.0/16");
            assert_eq!(state.lock().unwrap().1, [named_kind("rival", "10.1.0.0/16")]);
        }
    }
}
