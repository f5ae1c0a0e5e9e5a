use std::fmt;

/// One thing to do. The steps of a stage run together, and each can be killed and run again.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Pull(String),
    /// Removes all that there is of the cluster.
    Wipe {
        because: String,
    },
    /// Gives a new cluster its network, its port and the volumes of these nodes.
    Found(Vec<String>),
    /// Gives these nodes an address and volumes, and makes again whichever other volume is missing.
    Reserve(Vec<String>),
    Create(String),
    Start(String),
    Stop(String),
    /// Makes the load balancer run, with the right backends.
    Balance,
    RemoveBalancer,
    /// Makes a container a member of the cluster.
    Provision(String),
    /// Creates a new cluster's own objects.
    Bootstrap,
    Await(Wait),
    Reconfigure {
        node: String,
        changes: Vec<String>,
    },
    /// Brings the configuration that is stored in the cluster up to date.
    Publish,
    /// Sets a node's labels and taints.
    Register(String),
    /// Deletes the Node object of a node that has lost its data.
    Forget(String),
    /// Removes the etcd member of a node that has lost its data.
    RemoveMember {
        id: String,
        name: String,
    },
    /// Makes the last surviving member the whole of etcd.
    Recover(String),
    Remove(String),
    /// Makes a registry container run.
    Serve(String),
    /// Removes a registry container, and keeps its volume.
    Dismiss(String),
    /// Loads the spec's images into these nodes.
    Load(Vec<String>),
    /// Applies the spec's manifests, and deletes these objects, which have left them.
    Deploy {
        pruned: Vec<String>,
    },
    /// Removes what an interrupted restore left.
    Sweep,
    Record,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Api,
    /// A change to a control plane is held until these members are healthy.
    Etcd(Vec<String>),
}

impl Step {
    /// `+` for what adds, `-` for what removes, `~` for the rest.
    pub fn sign(&self) -> char {
        match self {
            Self::Pull(_)
            | Self::Found(_)
            | Self::Reserve(_)
            | Self::Create(_)
            | Self::Provision(_)
            | Self::Bootstrap
            | Self::Serve(_)
            | Self::Load(_) => '+',
            Self::Wipe { .. }
            | Self::RemoveBalancer
            | Self::Forget(_)
            | Self::RemoveMember { .. }
            | Self::Remove(_)
            | Self::Dismiss(_)
            | Self::Sweep => '-',
            _ => '~',
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pull(image) => write!(f, "pull {image}"),
            Self::Wipe { because } => write!(f, "delete the cluster and its data: {because}"),
            Self::Reserve(nodes) if nodes.is_empty() => write!(f, "make the missing volumes again"),
            Self::Found(nodes) | Self::Reserve(nodes) => {
                write!(f, "reserve addresses and volumes for {}", nodes.join(", "))
            }
            Self::Create(node) => write!(f, "create container {node}"),
            Self::Start(node) => write!(f, "start {node}"),
            Self::Stop(node) => write!(f, "stop {node}"),
            Self::Balance => write!(f, "set up the load balancer"),
            Self::RemoveBalancer => write!(f, "remove the load balancer"),
            Self::Provision(node) => write!(f, "provision {node}"),
            Self::Bootstrap => write!(f, "install the add-ons"),
            Self::Await(Wait::Api) => write!(f, "wait for the API"),
            Self::Await(Wait::Etcd(nodes)) => write!(f, "wait for etcd to be healthy on {}", nodes.join(", ")),
            Self::Reconfigure { node, changes } => write!(f, "reconfigure {node}: {}", changes.join(", ")),
            Self::Publish => write!(f, "update the cluster's stored configuration and add-ons"),
            Self::Register(node) => write!(f, "set the labels and taints of {node}"),
            Self::Forget(node) => write!(f, "delete the stale Node {node}"),
            Self::RemoveMember { name, .. } => write!(f, "remove the stale etcd member {name}"),
            Self::Recover(node) => write!(f, "recover etcd from its last copy, on {node}"),
            Self::Remove(node) => write!(f, "drain and remove {node}"),
            Self::Serve(name) => write!(f, "run the registry {name}"),
            Self::Dismiss(name) => write!(f, "remove the registry {name}"),
            Self::Load(nodes) => write!(f, "load the images into {}", nodes.join(", ")),
            Self::Deploy { pruned } if pruned.is_empty() => write!(f, "apply the manifests"),
            Self::Deploy { pruned } => write!(f, "apply the manifests, and delete the {}", pruned.join(", the ")),
            Self::Sweep => write!(f, "remove what an interrupted restore left"),
            Self::Record => write!(f, "record the spec"),
        }
    }
}
