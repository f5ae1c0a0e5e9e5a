//! The user's kubeconfig files: which one, its lock, and a write that changes nothing else about it.

use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;

use super::error::Doing;
use super::{Error, Result};
use crate::model::kubeconfig::{self as text, Credentials};
use crate::model::names;

const LOCK_WAIT: Duration = Duration::from_secs(10);
/// What rkind writes in its lock files. kubectl's are empty.
const LOCK_MARK: &str = "rkind\n";

#[derive(Clone, Debug)]
pub struct Kubeconfig {
    candidates: Vec<PathBuf>,
}

impl Kubeconfig {
    /// The files that kubectl would read.
    pub fn locate(explicit: Option<&Path>) -> Result<Self> {
        match explicit {
            Some(path) => Ok(Self { candidates: vec![path.to_owned()] }),
            None => Self::of_list(&std::env::var_os("KUBECONFIG").unwrap_or_default()),
        }
    }

    /// From the value of `KUBECONFIG`.
    pub fn of_list(list: &std::ffi::OsStr) -> Result<Self> {
        let mut candidates: Vec<PathBuf> = std::env::split_paths(list).collect();
        candidates.retain(|path| !path.as_os_str().is_empty());
        if candidates.is_empty() {
            let home = std::env::home_dir()
                .ok_or_else(|| Error::failed("there is no home folder for the kubeconfig", "set `KUBECONFIG`"))?;
            candidates.push(home.join(".kube/config"));
        }
        Ok(Self { candidates })
    }

    /// As in kubectl: the file that has the context, or the first that exists, or else the last.
    pub fn target(&self, cluster: &str) -> &Path {
        let has_context =
            |path: &&PathBuf| read(path).is_ok_and(|content| text::has_context(&content, &names::context(cluster)));
        let files = || self.candidates.iter();
        files()
            .find(has_context)
            .or_else(|| files().find(|path| path.exists()))
            .unwrap_or(&self.candidates[self.candidates.len() - 1])
    }

    /// Fails if the credentials could not be saved afterwards.
    pub fn check(&self, cluster: &str) -> Result<()> {
        let path = self.target(cluster);
        text::check(&read(path)?).map_err(|why| malformed(path, &why))?;
        let nearest = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
        if nearest == path {
            OpenOptions::new()
                .write(true)
                .open(path)
                .doing(format_args!("write to the kubeconfig `{}`", path.display()))?;
        } else if !nearest.is_dir() || nearest.metadata().is_ok_and(|metadata| metadata.permissions().readonly()) {
            return Err(Error::failed(
                format!("cannot create the kubeconfig `{}` in `{}`", path.display(), nearest.display()),
                "choose another with `--kubeconfig`",
            ));
        }
        Ok(())
    }

    pub async fn merge(&self, cluster: &str, credentials: &Credentials, switch: bool) -> Result<()> {
        let afterwards = format!("then run `rkind export kubeconfig --name {cluster}`");
        edit(self.target(cluster), &afterwards, |content| text::merge(content, credentials, switch)).await
    }

    pub async fn remove(&self, cluster: &str) -> Result<()> {
        let context = names::context(cluster);
        for path in &self.candidates {
            if read(path)?.contains(&context) {
                edit(path, "then delete the cluster again", |content| text::remove(content, &context)).await?;
            }
        }
        Ok(())
    }
}

fn malformed(path: &Path, why: &str) -> Error {
    Error::failed(
        format!("cannot read the kubeconfig `{}`: {why}", path.display()),
        "repair it, or choose another with `--kubeconfig`",
    )
}

fn read(path: &Path) -> Result<String> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        other => other.doing(format_args!("read the kubeconfig `{}`", path.display())),
    }
}

async fn edit(path: &Path, afterwards: &str, change: impl Fn(&str) -> Result<String, String>) -> Result<()> {
    let changed = || {
        let old = read(path)?;
        let new = change(&old).map_err(|why| malformed(path, &why))?;
        Ok::<_, Error>((new != old).then_some((old, new)))
    };
    if changed()?.is_none() {
        return Ok(());
    }
    let action = format!("write the kubeconfig `{}`", path.display());
    fs::create_dir_all(path.parent().unwrap_or(path)).doing(&action)?;
    let _lock = Lock::take(path, afterwards).await?;
    changed()?.map_or(Ok(()), |(old, new)| overwrite(path, &old, &new).doing(&action))
}

/// In place, so that links, the owner and the mode stay. The file first grows by blank lines, so
/// that a full disk fails before any of it is overwritten.
fn overwrite(path: &Path, old: &str, new: &str) -> std::io::Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create(true).truncate(false).open(path)?;
    let blank = |length: usize| "\n".repeat(length);
    file.seek(std::io::SeekFrom::End(0))?;
    if let Err(error) = file.write_all(blank(new.len().saturating_sub(old.len())).as_bytes()) {
        return file.set_len(old.len() as u64).and(Err(error));
    }
    file.rewind()?;
    file.write_all((new.to_owned() + &blank(old.len().saturating_sub(new.len()))).as_bytes())?;
    file.set_len(new.len() as u64)
}

/// kubectl's lock: a file beside the kubeconfig that must not exist yet.
struct Lock {
    path: PathBuf,
    file: File,
}

impl Lock {
    async fn take(kubeconfig: &Path, afterwards: &str) -> Result<Self> {
        let (path, began) = (kubeconfig.with_added_extension("lock"), Instant::now());
        let action = format!("create the lock `{}`", path.display());
        loop {
            match File::create_new(&path) {
                Ok(mut file) => {
                    // The system frees this when rkind dies, which tells a later run that the file is stale.
                    if file.try_lock().is_ok() {
                        let _ = file.write_all(LOCK_MARK.as_bytes());
                    }
                    return Ok(Self { path, file });
                }
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error).doing(&action),
                Err(_) if began.elapsed() > LOCK_WAIT => {
                    let fix = format!("remove that file if no kubectl is running, {afterwards}");
                    return Err(Error::failed(format!("the kubeconfig is locked by `{}`", path.display()), fix));
                }
                Err(_) => Self::break_if_stale(&path),
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }

    fn break_if_stale(path: &Path) {
        let Ok(file) = OpenOptions::new().read(true).write(true).open(path) else { return };
        // Emptied first, so that a second waiter with the same file open does not remove its successor.
        if file.try_lock().is_ok()
            && std::io::read_to_string(&file).is_ok_and(|content| content == LOCK_MARK)
            && file.set_len(0).is_ok()
        {
            let _ = fs::remove_file(path);
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.file.set_len(0);
        let _ = fs::remove_file(&self.path);
    }
}
