//! The command line. It reads input, calls the loop and prints; it decides nothing about clusters.

mod apply;
mod args;
mod console;
mod diff;
mod doctor;
mod get;
mod grammar;
mod input;
mod lifecycle;
mod offline;
mod snapshot;
mod table;
mod transfer;
mod watch;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches};
use tokio::sync::OnceCell;

use self::args::{Cli, Command, Create, Export, KubeconfigFlag};
use self::console::Console;
use crate::effects::engine::Engine;
use crate::effects::kubeconfig::Kubeconfig;
use crate::model::resource::Permissions;
use crate::operator;

/// The kind whose commands and images rkind follows. Tools choose their behaviour by it.
const KIND_VERSION: &str = "0.31.0";
const INTERRUPTED: u8 = 130;

/// A failure whose cause has been printed already.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
struct Reported;

struct App {
    console: Console,
    /// Run under the name `kind`.
    as_kind: bool,
    engine: OnceCell<Engine>,
}

pub fn main() -> ExitCode {
    let as_kind = std::env::args_os()
        .next()
        .is_some_and(|path| std::path::Path::new(&path).file_stem().is_some_and(|name| name == "kind"));
    let command = command(as_kind);
    let words = grammar::normalise(&command, std::env::args_os());
    let cli = match command.try_get_matches_from(words).and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if as_kind { error.exit_code().min(1) } else { error.exit_code() } as u8);
        }
    };
    let app = App { console: Console::new(cli.quiet, cli.verbosity > 0), as_kind, engine: OnceCell::new() };
    let failure = if matches!(cli.command, Command::Diff { .. }) { 2 } else { 1 };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .expect("the system can start threads");
    let code = runtime.block_on(async {
        let code = tokio::select! {
            outcome = app.run(&cli) => outcome.unwrap_or_else(|error| {
                app.console.error(&error);
                failure
            }),
            error = app.silent_engine(), if !matches!(&cli.command, Command::Apply(apply) if apply.watch) => {
                app.console.error(&error);
                failure
            }
            () = interruption(), if !matches!(cli.command, Command::Operator(_)) => {
                app.console.warning("interrupted; what was made remains: `rkind apply` finishes it, and `rkind delete` removes it");
                INTERRUPTED
            }
        };
        if let Some(engine) = app.engine.get() {
            engine.settle().await;
        }
        code
    });
    runtime.shutdown_background();
    ExitCode::from(code)
}

fn command(as_kind: bool) -> clap::Command {
    if as_kind {
        Cli::command().name("kind").display_name("kind version").version(KIND_VERSION)
    } else {
        Cli::command()
    }
}

async fn interruption() {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate()).expect("a process may handle SIGTERM");
    tokio::select! {
        _ = tokio::signal::ctrl_c() => {}
        _ = terminate.recv() => {}
    }
}

impl App {
    async fn engine(&self) -> Result<&Engine> {
        Ok(self.engine.get_or_try_init(Engine::connect).await?)
    }

    async fn silent_engine(&self) -> anyhow::Error {
        loop {
            match self.engine.get() {
                Some(engine) => return engine.silence().await.into(),
                None => tokio::time::sleep(std::time::Duration::from_secs(5)).await,
            }
        }
    }

    /// Returns the exit code.
    async fn run(&self, cli: &Cli) -> Result<u8> {
        match &cli.command {
            Command::Diff { input, allow_data_loss } => return self.diff(input, *allow_data_loss).await.map(u8::from),
            Command::Apply(arguments) if arguments.watch => self.watch(arguments).await,
            Command::Apply(arguments) => self.apply(arguments).await,
            Command::Validate(input) => self.validate(input),
            Command::Convert(input) => self.convert(input),
            Command::Schema { crd, markdown } => offline::schema(*crd, *markdown),
            Command::Init { file, name } => self.init(file, name),
            Command::Man { folder } => std::fs::create_dir_all(folder)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
                .with_context(|| format!("cannot write to `{}`", folder.display())),
            Command::Render(arguments) => self.render(arguments).await,
            Command::Get(what) => self.get(what).await,
            Command::Create(Create::Cluster(arguments)) => self.create(arguments).await,
            Command::Delete(arguments) => self.delete(arguments).await,
            Command::Export(Export::Kubeconfig { cluster, kubeconfig, internal }) => {
                self.export_kubeconfig(cluster.get(), kubeconfig, *internal).await
            }
            Command::Export(Export::Logs { folder, name }) => self.export_logs(name.get(), folder.as_deref()).await,
            Command::Load(what) => self.load_images(what).await,
            Command::Operator(arguments) => operator::run(arguments.config(), interruption()).await,
            Command::Build { .. } => anyhow::bail!(
                "rkind builds no node images\n  fix: run kind's own `kind build node-image`, whose images rkind runs"
            ),
            Command::Stop(cluster) => self.stop(cluster.get()).await,
            Command::Start { cluster, kubeconfig, limit } => self.start(cluster.get(), kubeconfig, limit.timeout).await,
            Command::Snapshot(verb) => self.snapshot(verb).await,
            Command::Doctor(arguments) => self.doctor(arguments).await,
            Command::Cache(verb) => self.cache(verb).await,
            Command::Version => console::print(&self.version(cli.quiet)),
            Command::Completion { shell } => {
                let (mut command, mut script) = (command(self.as_kind), Vec::new());
                let name = command.get_name().to_owned();
                clap_complete::generate(*shell, &mut command, name, &mut script);
                console::print(&String::from_utf8_lossy(&script))
            }
        }
        .map(|()| 0)
    }

    fn version(&self, bare: bool) -> String {
        let own = env!("CARGO_PKG_VERSION");
        let platform = format!(
            "{}/{}",
            std::env::consts::OS.replace("macos", "darwin"),
            std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64")
        );
        match (self.as_kind, bare) {
            (true, true) => format!("{KIND_VERSION}\n"),
            (true, false) => format!("kind v{KIND_VERSION} rkind{own} {platform}\n"),
            (false, true) => format!("{own}\n"),
            (false, false) => format!("rkind v{own} {platform}\n"),
        }
    }
}

impl KubeconfigFlag {
    fn locate(&self) -> Result<Kubeconfig> {
        Ok(Kubeconfig::locate(self.kubeconfig.as_deref().filter(|path| !path.as_os_str().is_empty()))?)
    }
}

impl args::Operator {
    fn config(&self) -> operator::Config {
        operator::Config {
            permissions: Permissions {
                instance: self.instance.clone(),
                host_paths: self.allow_host_path.clone(),
                engines: self.engines.clone(),
            },
            engine_pods: crate::model::engine_pod::Settings {
                image: self.engine_image.clone(),
                arguments: self.engine_arg.clone(),
            },
            concurrent_creates: self.concurrent_creates.get(),
            lease: self.leader_election.clone(),
            listen: self.listen,
        }
    }
}
