//! Fixed addresses for nodes, kept out of the engine's way.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    pub v4: Ipv4Addr,
    pub v6: Option<Ipv6Addr>,
}

impl Addresses {
    pub fn of_family(&self, ipv6: bool) -> IpAddr {
        self.v6.filter(|_| ipv6).map_or(self.v4.into(), IpAddr::from)
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.of_family(address.is_ipv6()) == address
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub name: String,
    pub v4: Ipv4Net,
    pub v6: Option<Ipv6Net>,
}

impl Network {
    /// The engine hands out the lower half.
    pub fn dynamic_range(v4: Ipv4Net) -> Ipv4Net {
        Ipv4Net::new(v4.network(), v4.prefix_len() + 1).unwrap_or(v4)
    }

    /// Nodes take the upper half from its start, which leaves the very top to MetalLB recipes.
    pub fn free_addresses<'a>(&'a self, taken: &'a HashSet<Ipv4Addr>) -> impl Iterator<Item = Addresses> + 'a {
        let first = u32::from(Self::dynamic_range(self.v4).broadcast()).saturating_add(2);
        let free =
            (first..u32::from(self.v4.broadcast())).map(Ipv4Addr::from).filter(|address| !taken.contains(address));
        free.map(|v4| {
            let host = u128::from(u32::from(v4) & u32::from(self.v4.hostmask()));
            Addresses { v4, v6: self.v6.map(|subnet| Ipv6Addr::from(u128::from(subnet.network()) + host)) }
        })
    }
}

/// kind's IPv6 subnet for a network, so that both tools make the same one.
pub fn ipv6_subnet(network: &str, attempt: u32) -> Ipv6Net {
    let input = [network.as_bytes(), &attempt.to_le_bytes()].concat();
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA1_FOR_LEGACY_USE_ONLY, &input);
    let mut octets = [0; 16];
    octets[0] = 0xfc;
    octets[2..8].copy_from_slice(&hash.as_ref()[2..8]);
    Ipv6Net::new_assert(octets.into(), 64)
}

/// The ranges of a comma-joined list that parse.
pub fn ranges(list: &str) -> Vec<IpNet> {
    list.split(',').filter_map(|range| range.parse().ok()).collect()
}

pub fn overlap(a: &IpNet, b: &IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

/// Whether kubeadm advertises the IPv6 address: it follows the first Service range.
pub fn leads_with_ipv6(service_subnet: &str) -> bool {
    ranges(service_subnet).first().is_some_and(|range| range.addr().is_ipv6())
}
