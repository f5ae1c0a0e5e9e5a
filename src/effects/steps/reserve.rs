//! Gives a cluster its network and port, and nodes their addresses and volumes.

use std::collections::HashSet;
use std::net::Ipv4Addr;

use super::Stage;
use crate::effects::labels::{self, Purpose};
use crate::effects::{Error, Result, lease, network, ports, random_bytes, snapshots, volumes};
use crate::model::api::Protocol;
use crate::model::inventory::{Birth, Identity};

#[derive(Default)]
struct Taken {
    addresses: HashSet<Ipv4Addr>,
    ports: HashSet<u16>,
}

impl Stage<'_> {
    pub(super) async fn reserve(&self, names: &[String]) -> Result<()> {
        lease::hold(self.engine, network::LOCK, self.cluster(), self.progress, async {
            let mut taken = self.taken().await?;
            let identity = match &self.inventory.identity {
                Some(identity) => identity.clone(),
                None => self.found(&mut taken).await?,
            };
            let mut free = identity.network.free_addresses(&taken.addresses);
            let mut births = Vec::new();
            for node in self.desired.nodes.iter().filter(|node| names.contains(&node.name)) {
                let addresses = free.next().ok_or_else(|| network_is_full(&identity.network.name))?;
                let cache = node.setup.container.can_use_cache().then(|| node.image.id.clone());
                births.push(Birth {
                    name: node.name.clone(),
                    role: node.role,
                    addresses,
                    image: node.image.clone(),
                    cache,
                });
            }
            births.extend(
                self.inventory
                    .nodes
                    .values()
                    .filter(|node| node.has_data && !node.has_identity)
                    .map(|node| node.birth.clone()),
            );
            volumes::create(self.engine, self.cluster(), self.inventory.generation, &identity, &births).await
        })
        .await
    }

    async fn found(&self, taken: &mut Taken) -> Result<Identity> {
        let scratch = Purpose::Scratch.labels(&[(labels::CLUSTER, self.cluster()), (labels::RUN, self.run)]);
        self.engine.create_volume(&Purpose::Scratch.name(&[self.cluster()]), scratch).await?;
        let network = network::choose(self.engine, self.cluster(), &self.desired.foundation, self.progress).await?;
        let balancer = network.free_addresses(&taken.addresses).next().ok_or_else(|| network_is_full(&network.name))?;
        taken.addresses.insert(balancer.v4);
        let api_port = ports::free(
            self.engine,
            &self.desired.endpoint.address,
            Protocol::Tcp,
            ports::FOR_APIS,
            u16::from_le_bytes(random_bytes()),
            &taken.ports,
        )?;
        Ok(Identity {
            foundation: self.desired.foundation.clone(),
            network,
            balancer,
            api_port,
            owner: self.desired.request.owner.clone(),
            founded_by: self.run.to_owned(),
            set: self.desired.request.set.clone(),
        })
    }

    /// A stopped cluster or a snapshot holds nothing that the engine knows of, so the labels count too.
    async fn taken(&self) -> Result<Taken> {
        let (volumes, containers) =
            tokio::try_join!(self.engine.volumes(labels::IDENTITY), self.engine.containers(None))?;
        let mut taken = Taken::default();
        for volume in &volumes {
            let identity: Option<Identity> = labels::from_json(&volume.name, &volume.labels, labels::IDENTITY)?;
            let birth: Option<Birth> = labels::from_json(&volume.name, &volume.labels, labels::BIRTH)?;
            taken.ports.extend(identity.as_ref().map(|identity| identity.api_port));
            taken.addresses.extend(
                identity.map(|identity| identity.balancer.v4).into_iter().chain(birth.map(|birth| birth.addresses.v4)),
            );
        }
        for snapshot in snapshots::list(self.engine).await? {
            taken.ports.insert(snapshot.identity.api_port);
            taken
                .addresses
                .extend(snapshot.nodes.iter().map(|birth| birth.addresses.v4).chain([snapshot.identity.balancer.v4]));
        }
        for container in containers {
            taken.ports.extend(container.ports.into_iter().flatten().filter_map(|port| port.public_port));
            for endpoint in
                container.network_settings.and_then(|settings| settings.networks).unwrap_or_default().into_values()
            {
                let held = [endpoint.ip_address, endpoint.ipam_config.and_then(|config| config.ipv4_address)];
                taken
                    .addresses
                    .extend(held.into_iter().flatten().filter_map(|address| address.parse::<Ipv4Addr>().ok()));
            }
        }
        Ok(taken)
    }

    pub(super) async fn restore_network(&self) -> Result<()> {
        if self.is_founding() {
            return Ok(());
        }
        let restore = network::restore(self.engine, self.cluster(), &self.identity().network);
        lease::hold(self.engine, network::LOCK, self.cluster(), self.progress, restore).await
    }
}

fn network_is_full(name: &str) -> Error {
    Error::failed(
        format!("the network `{name}` has no free address"),
        "delete a cluster, or give this one a larger `networking.nodeSubnet`",
    )
}
