//! The command line: kind's grammar, and new verbs. Doc comments here are the help text.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::model::api::EngineKind;
use crate::model::manifest::DEFAULT_NAME;
use crate::model::version::Version;

/// Local Kubernetes clusters from a manifest.
#[derive(Debug, Parser)]
#[command(name = "rkind", version, args_override_self = true)]
pub struct Cli {
    /// Print nothing but results and errors
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// From 1, print a timeline of every step
    #[arg(short, long, global = true, default_value_t = 0, value_name = "LEVEL")]
    pub verbosity: i32,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write a short, commented manifest
    Init {
        /// Where to write it; a file that exists is left alone
        #[arg(default_value = "cluster.yaml")]
        file: PathBuf,
        /// The cluster's name
        #[arg(short, long, default_value = "dev")]
        name: String,
    },
    /// Make clusters match their manifests, and return when they are usable
    Apply(Apply),
    /// Print what `apply` would do; exits 0 for no change, 1 for changes and 2 for an error
    Diff {
        #[command(flatten)]
        input: Input,
        /// Show the plan that `apply --allow-data-loss` would follow
        #[arg(long)]
        allow_data_loss: bool,
    },
    /// Check manifests, with no engine
    Validate(Input),
    /// Print a kind config as a manifest
    Convert(Input),
    /// Print the JSON Schema of a manifest
    Schema {
        /// Print the CustomResourceDefinition instead
        #[arg(long)]
        crd: bool,
        /// Print the reference page instead
        #[arg(long, conflicts_with = "crd")]
        markdown: bool,
    },
    /// Print a node's kubeadm documents
    Render(Render),
    /// Show clusters, nodes or credentials
    #[command(subcommand)]
    Get(Get),
    /// Create a cluster, as kind does
    #[command(subcommand)]
    Create(Create),
    /// Delete clusters with all their data
    Delete(Delete),
    /// Load images into a cluster's nodes
    #[command(subcommand)]
    Load(Load),
    /// Save credentials or logs
    #[command(subcommand)]
    Export(Export),
    /// Free a cluster's CPU and memory, and keep its data
    Stop(Named),
    /// Bring a stopped cluster back
    Start {
        #[command(flatten)]
        cluster: Named,
        #[command(flatten)]
        kubeconfig: KubeconfigFlag,
        #[command(flatten)]
        limit: Limit,
    },
    /// Save and restore the whole state of a cluster
    #[command(subcommand)]
    Snapshot(Snapshot),
    /// Say what is wrong with this host, why, and the fix; exits 1 when a cluster cannot run
    Doctor(Doctor),
    /// Show or free the caches that clusters share
    #[command(subcommand)]
    Cache(Cache),
    /// Reconcile the `Cluster` resources of a management cluster
    Operator(Operator),
    #[command(hide = true)]
    Build {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Print the version
    Version,
    /// Write the man pages into a folder
    Man { folder: PathBuf },
    /// Print a completion script for a shell
    Completion { shell: clap_complete::Shell },
}

#[derive(Clone, Debug, Default, Args)]
pub struct Input {
    /// A manifest or kind config, a folder of them, or `-` for standard input
    #[arg(short = 'f', long = "filename", required = true, value_name = "FILE")]
    pub paths: Vec<PathBuf>,
    /// The cluster's name, in place of the file's
    #[arg(short, long)]
    pub name: Option<String>,
    /// The image of every node, in place of the file's
    #[arg(long)]
    pub image: Option<String>,
    /// Of a kind config, only the first document counts, as in kind.
    #[arg(skip)]
    pub as_in_kind: bool,
}

#[derive(Clone, Debug, Args)]
pub struct KubeconfigFlag {
    /// The kubeconfig, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "FILE", value_parser = |text: &str| Ok::<_, !>(PathBuf::from(text)))]
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Limit {
    /// Give up after this long
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
}

#[derive(Debug, Args)]
pub struct NameFlag {
    /// The cluster's name [default: kind]
    #[arg(short, long, env = "KIND_CLUSTER_NAME")]
    name: Option<String>,
}

impl NameFlag {
    pub fn given(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn get(&self) -> &str {
        self.given().unwrap_or(DEFAULT_NAME)
    }
}

/// A cluster, by an argument or by kind's flag.
#[derive(Debug, Args)]
pub struct Named {
    /// The cluster's name
    #[arg(value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    flag: NameFlag,
}

impl Named {
    pub fn get(&self) -> &str {
        self.cluster.as_deref().unwrap_or(self.flag.get())
    }
}

#[derive(Debug, Args)]
pub struct Apply {
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub kubeconfig: KubeconfigFlag,
    #[command(flatten)]
    pub limit: Limit,
    /// Keep converging as the files change and as nodes fail
    #[arg(short, long)]
    pub watch: bool,
    /// Allow a rebuild, and the removal of a node that holds a bound volume
    #[arg(long, conflicts_with = "watch")]
    pub allow_data_loss: bool,
    /// Mark the clusters as members of this set
    #[arg(long, value_name = "NAME")]
    pub set: Option<String>,
    /// Delete the members of the set that the files no longer have
    #[arg(long, requires = "set", conflicts_with = "watch")]
    pub prune: bool,
}

#[derive(Debug, Args)]
pub struct Render {
    #[command(flatten)]
    pub input: Input,
    /// The node [default: the first control plane]
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// Assume this version, and ask no engine
    #[arg(long, value_name = "VERSION")]
    pub kubernetes_version: Option<Version>,
    /// Assume a rootless engine
    #[arg(long)]
    pub rootless: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
    Name,
}

#[derive(Debug, Args)]
pub struct Output {
    /// [default: table]
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

#[derive(Debug, Subcommand)]
pub enum Get {
    /// List the clusters, kind's included
    Clusters(Output),
    /// Show a cluster's spec and status
    Cluster {
        #[command(flatten)]
        cluster: Named,
        #[command(flatten)]
        output: Output,
    },
    /// List a cluster's containers
    Nodes {
        #[command(flatten)]
        cluster: Named,
        /// Those of every cluster
        #[arg(short = 'A', long)]
        all_clusters: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Print a cluster's kubeconfig
    Kubeconfig {
        #[command(flatten)]
        cluster: Named,
        /// With the address that containers on the cluster's network use
        #[arg(long)]
        internal: bool,
    },
}

#[derive(Debug, Subcommand)]
pub enum Create {
    /// Create a cluster that does not exist yet
    Cluster(CreateCluster),
}

#[derive(Debug, Args)]
pub struct CreateCluster {
    #[command(flatten)]
    pub name: NameFlag,
    /// A kind config or a manifest, or `-` for standard input
    #[arg(long, value_name = "FILE")]
    pub config: Option<String>,
    /// The image of every node
    #[arg(long)]
    pub image: Option<String>,
    /// Keep the nodes if creation fails
    #[arg(long)]
    pub retain: bool,
    /// Fail unless the cluster is usable this long after its nodes have joined
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
    pub wait: Option<Duration>,
    #[command(flatten)]
    pub kubeconfig: KubeconfigFlag,
}

#[derive(Debug, Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Delete {
    #[command(subcommand)]
    pub target: Option<DeleteTarget>,
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub kubeconfig: KubeconfigFlag,
}

#[derive(Debug, Subcommand)]
pub enum DeleteTarget {
    /// Delete one cluster
    Cluster {
        #[command(flatten)]
        cluster: Named,
        /// Delete it even if it belongs to an operator's resource
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        kubeconfig: KubeconfigFlag,
    },
    /// Delete several clusters
    Clusters {
        #[arg(required_unless_present = "all")]
        names: Vec<String>,
        /// Every cluster, except those of an operator
        #[arg(short = 'A', long)]
        all: bool,
        #[command(flatten)]
        kubeconfig: KubeconfigFlag,
    },
}

#[derive(Debug, Subcommand)]
pub enum Load {
    /// Load images from the engine
    DockerImage {
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Load images from archives
    ImageArchive {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(Debug, Args)]
pub struct Target {
    #[command(flatten)]
    pub name: NameFlag,
    /// Only these nodes
    #[arg(long, value_delimiter = ',')]
    pub nodes: Vec<String>,
}

#[derive(Debug, Args)]
pub struct Operator {
    /// Let resources mount this path of the engine's host, and what lies below it
    #[arg(long, value_name = "PATH")]
    pub allow_host_path: Vec<PathBuf>,
    /// The engines that resources may choose: default, remote, pod
    #[arg(long, value_name = "KINDS", value_delimiter = ',', default_value = "default", value_parser = engine_kind)]
    pub engines: Vec<EngineKind>,
    /// The image of engine pods
    #[arg(long, value_name = "IMAGE", default_value = crate::model::engine_pod::DEFAULT_IMAGE)]
    pub engine_image: String,
    /// A further flag for the dockerd of engine pods
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    pub engine_arg: Vec<String>,
    /// Set this operator's clusters apart from those of others on the same engine
    #[arg(long, value_name = "NAME")]
    pub instance: Option<String>,
    /// How many clusters are created at once
    #[arg(long, default_value = "3", value_name = "COUNT")]
    pub concurrent_creates: std::num::NonZeroUsize,
    /// Act only while holding the Lease of this name
    #[arg(long, value_name = "LEASE")]
    pub leader_election: Option<String>,
    /// Serve /metrics and /healthz here
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<std::net::SocketAddr>,
}

#[derive(Debug, Subcommand)]
pub enum Export {
    /// Save the logs of a cluster's nodes and pods, without secrets
    Logs {
        /// [default: a new temporary folder]
        folder: Option<PathBuf>,
        #[command(flatten)]
        name: NameFlag,
    },
    /// Merge a cluster's credentials into the kubeconfig, and switch to it
    Kubeconfig {
        #[command(flatten)]
        cluster: Named,
        #[command(flatten)]
        kubeconfig: KubeconfigFlag,
        /// With the address that containers on the cluster's network use
        #[arg(long)]
        internal: bool,
    },
}

#[derive(Debug, Args)]
pub struct Doctor {
    /// Check the host for this manifest [default: one node]
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub path: Option<PathBuf>,
    /// The node image to look at the kernel from [default: the newest on the engine]
    #[arg(long)]
    pub image: Option<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Subcommand)]
pub enum Cache {
    /// List the caches, and the clusters that use each
    List(Output),
    /// Remove the caches that no cluster or snapshot uses
    Prune,
}

#[derive(Debug, Subcommand)]
pub enum Snapshot {
    /// Save etcd, the volumes, the loaded images and the topology; it holds the cluster's keys too
    Save(SnapshotName),
    /// Put the cluster back as it was, in place of whatever it holds now
    Restore {
        #[command(flatten)]
        named: SnapshotName,
        #[command(flatten)]
        kubeconfig: KubeconfigFlag,
        #[command(flatten)]
        limit: Limit,
    },
    /// List the snapshots
    List {
        /// Only this cluster's
        cluster: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Delete a snapshot
    Delete(SnapshotName),
}

#[derive(Debug, Args)]
pub struct SnapshotName {
    /// The cluster's name
    pub cluster: String,
    /// The snapshot's name
    pub snapshot: String,
}

fn engine_kind(word: &str) -> serde_json::Result<EngineKind> {
    serde_json::from_value(word.into())
}
