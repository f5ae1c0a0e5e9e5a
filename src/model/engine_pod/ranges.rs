//! Address ranges for a cluster in a pod, apart from those of the management cluster around it.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::model::addressing::overlap;
use crate::model::api::{IpFamily, Networking};

const PRIVATE_V4: [&str; 3] = ["172.16.0.0/12", "100.64.0.0/10", "10.0.0.0/8"];
const PRIVATE_V6: [&str; 1] = ["fd72:6b00::/32"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranges {
    /// For the engine's own networks, on which the nodes sit.
    pub engine: IpNet,
    pods: [IpNet; 2],
    services: [IpNet; 2],
}

/// Only parts of the management cluster's ranges can be seen, so a block with none of them comes first,
/// and in a shared block a range keeps its distance.
fn free(blocks: &[&str], length: u8, taken: &[IpNet]) -> impl Iterator<Item = IpNet> {
    let clashes = |range: IpNet| taken.iter().any(|theirs| overlap(&range, theirs));
    let mut blocks: Vec<IpNet> = blocks.iter().filter_map(|block| block.parse().ok()).collect();
    blocks.sort_by_key(|block| clashes(*block));
    let candidates = blocks.into_iter().flat_map(move |block| block.subnets(length)).flatten();
    candidates.filter(move |range| IpNet::new(range.addr(), length - 4).is_ok_and(|around| !clashes(around.trunc())))
}

impl Ranges {
    /// Nothing if `taken` leaves no room.
    pub fn apart_from(taken: &[IpNet]) -> Option<Self> {
        let (mut v4, mut v6) = (free(&PRIVATE_V4, 16, taken), free(&PRIVATE_V6, 56, taken));
        Some(Self {
            engine: v4.next()?,
            pods: [v4.next()?, v6.next()?],
            services: [v4.next()?, IpNet::new(v6.next()?.addr(), 112).ok()?],
        })
    }

    /// Sets the ranges that the resource leaves unset.
    pub fn fill(&self, networking: &mut Networking) {
        let list = |[v4, v6]: [IpNet; 2]| match networking.ip_family {
            IpFamily::Ipv4 => v4.to_string(),
            IpFamily::Ipv6 => v6.to_string(),
            IpFamily::Dual => format!("{v4},{v6}"),
        };
        networking.pod_subnet.get_or_insert(list(self.pods));
        networking.service_subnet.get_or_insert(list(self.services));
    }
}
