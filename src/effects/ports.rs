//! Host ports.

use std::collections::HashSet;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use bollard::models::ContainerSummary;

use super::engine::{Engine, belongs_to, container_name};
use super::{Error, Result};
use crate::model::api::Protocol;
use crate::model::validate::HostPort;

/// Both lie below the ports that kernels hand out to connections, and below Kubernetes's node ports.
pub const FOR_APIS: Range<u16> = 20000..30000;
pub const FOR_MAPPINGS: Range<u16> = 10260..20000;

/// Whether a program on the engine's machine holds the port, as far as can be seen from here.
fn is_held(engine: &Engine, address: SocketAddr, protocol: Protocol) -> bool {
    let outcome = match protocol {
        Protocol::Tcp => TcpListener::bind(address).map(drop),
        Protocol::Udp => UdpSocket::bind(address).map(drop),
        Protocol::Sctp => Ok(()),
    };
    engine.host.remote.is_none() && outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
}

/// The first free port of `range`, from a place that `seed` chooses.
pub fn free(
    engine: &Engine,
    address: &str,
    protocol: Protocol,
    range: Range<u16>,
    seed: u16,
    taken: &HashSet<u16>,
) -> Result<u16> {
    let is_held = |port| address.parse().is_ok_and(|ip| is_held(engine, SocketAddr::new(ip, port), protocol));
    let mut candidates = range.clone().cycle().skip(usize::from(seed) % range.len()).take(range.len());
    let exhausted = || {
        Error::failed(
            format!("no host port from {} to {} is free", range.start, range.end),
            "choose a port in the manifest",
        )
    };
    candidates.find(|port| !taken.contains(port) && !is_held(*port)).ok_or_else(exhausted)
}

/// What other than `cluster` itself holds the port.
pub fn holder(engine: &Engine, cluster: &str, wanted: &HostPort, containers: &[ContainerSummary]) -> Option<String> {
    let (own, strangers): (Vec<_>, Vec<_>) = containers.iter().partition(|container| belongs_to(container, cluster));
    if let Some(container) = strangers.iter().find(|container| publishes(container, wanted)) {
        return Some(format!("the container `{}`", container_name(container)));
    }
    let mut published = own.iter().flat_map(|container| container.ports.iter().flatten());
    let is_own = published.any(|port| port.public_port == Some(wanted.port));
    (!is_own && is_held(engine, SocketAddr::new(wanted.address, wanted.port), wanted.protocol))
        .then(|| "another program".into())
}

fn publishes(container: &ContainerSummary, wanted: &HostPort) -> bool {
    container.ports.iter().flatten().any(|port| {
        let address =
            port.ip.as_deref().and_then(|ip| ip.parse().ok()).unwrap_or(std::net::Ipv4Addr::UNSPECIFIED.into());
        let same_protocol =
            port.typ.is_some_and(|protocol| protocol.to_string().eq_ignore_ascii_case(&wanted.protocol.to_string()));
        same_protocol
            && port.public_port.is_some_and(|port| wanted.clashes_with(&HostPort { address, port, ..wanted.clone() }))
    })
}
