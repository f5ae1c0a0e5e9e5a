//! Host ports.

use std::collections::HashSet;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use super::engine::Engine;
use super::{Error, Result};
use crate::model::api::Protocol;

/// Both lie below the ports that kernels hand out to connections, and below Kubernetes's node ports.
pub const FOR_APIS: Range<u16> = 20000..30000;
pub const FOR_MAPPINGS: Range<u16> = 10260..20000;

/// Whether a program on the engine's machine holds the port, as far as can be seen from here.
pub fn is_held(engine: &Engine, address: SocketAddr, protocol: Protocol) -> bool {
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
