//! Keeps a running service's policy in step with its files.

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;

use super::load::locate;
use super::{LoadError, PolicyFiles};
use crate::event::EventKind;
use crate::{Seawall, clock};

const POLL: Duration = Duration::from_millis(200);

/// How long the contents must stay the same before they are loaded. A file that is still being
/// written is often valid TOML, and would put half a policy into force.
const SETTLE: Duration = Duration::from_secs(1);

type Contents = Result<Vec<String>, LoadError>;

/// The files that a `Seawall` was made from.
#[derive(Debug)]
struct Origin {
    files: PolicyFiles,
    /// What they held when they were last loaded, or refused.
    handled: Mutex<Contents>,
}

impl Seawall {
    /// Puts the policy in one file into force, with any overrides from the environment.
    ///
    /// # Errors
    /// If the file cannot be read, or a key in it cannot be used.
    pub fn from_file(path: impl Into<PathBuf>) -> Result<Self, LoadError> {
        Self::from_files(PolicyFiles::new([path]))
    }

    /// The same, for several files.
    ///
    /// # Errors
    /// The first file that cannot be read, or key that cannot be used.
    pub fn from_files(files: PolicyFiles) -> Result<Self, LoadError> {
        let texts = files.read()?;
        let wall = Self::under(files.parse(&texts)?.resolved);
        wall.origin().get_or_init(|| Box::new(Origin { files, handled: Mutex::new(Ok(texts)) }));
        Ok(wall)
    }

    fn files(&self) -> Option<&Origin> {
        self.origin().get()?.downcast_ref()
    }

    /// Reads its files again now. Circuits, slots and budgets are kept. It blocks while it reads.
    ///
    /// # Errors
    /// As for [`from_files`](Self::from_files), or if it was not made from files, or if a setting
    /// has changed that only a restart can apply. The last good policy stays in force.
    pub fn reload(&self) -> Result<(), LoadError> {
        let origin = self.files().ok_or_else(|| {
            LoadError::new(
                "the policy",
                None,
                "has no files to reload; make it with `Seawall::from_file`",
            )
        })?;
        self.apply(origin, origin.files.read())
    }

    /// Reloads whenever its files have changed and then stayed the same for a second. Spawn it.
    ///
    /// It compares contents, so it follows any way of replacing a file, a Kubernetes ConfigMap's
    /// included. A bad file is reported as an event, and watching goes on.
    pub fn watch_files(&self) -> impl Future<Output = ()> + Send + use<> {
        let wall = self.clone();
        async move {
            let mut seen = None;
            while wall.files().is_some() {
                tokio::time::sleep(POLL).await;
                let (wall, now) = (wall.clone(), clock::now());
                let look = move || {
                    let origin = wall.files()?;
                    let contents = origin.files.read();
                    let since = seen
                        .filter(|(before, _)| *before == contents)
                        .map_or(now, |(_, since)| since);
                    if now.since(since) >= SETTLE && *origin.handled.lock() != contents {
                        // `apply` has already reported any error as an event.
                        let _ = wall.apply(origin, contents.clone());
                    }
                    Some((contents, since))
                };
                seen = tokio::task::spawn_blocking(look).await.ok().flatten();
            }
        }
    }

    fn apply(&self, origin: &Origin, contents: Contents) -> Result<(), LoadError> {
        let loaded =
            contents.as_ref().map_err(Clone::clone).and_then(|texts| origin.files.parse(texts));
        *origin.handled.lock() = contents;
        let applied = loaded.and_then(|loaded| {
            let enforced = self.enforce(loaded.resolved);
            enforced.map_err(|error| locate(&error, &loaded.files, &loaded.overrides))
        });
        applied.inspect_err(|error| {
            self.emit(EventKind::PolicyRejected { problem: &error.to_string() })
        })
    }
}
