//! The standard stack around a closure.

use std::borrow::Cow;
use std::time::Duration;

use super::{CLIENT, ClientStages, Run};
use crate::engine::{Nest, Stage, StageLayer};
use crate::protocol::Receive;
use crate::{BoxError, Custom, Dependency, Ladder, Options, Reported};

impl Dependency {
    /// An operation that is called through a closure, as with a database or a cache.
    ///
    /// ```
    /// # async fn get(key: &str) -> std::io::Result<String> { Ok(key.to_owned()) }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), seawall::Error> {
    /// let wall = seawall::Seawall::default();
    /// let key = String::from("greeting");
    /// let value = wall.dependency("redis").operation("get").idempotent().run(|| get(&key)).await?;
    /// # assert_eq!(value, key); Ok(()) }
    /// ```
    pub fn operation(&self, name: impl Into<Cow<'static, str>>) -> Operation {
        Operation { dependency: self.clone(), options: Options::new().operation(name) }
    }
}

/// One operation of a dependency, about to be run.
///
/// A closure is repeated only if it is declared safe to repeat, here or in the policy, or if your
/// classifier says that it was not applied. A refused connection proves nothing by itself, since
/// the closure may have done other work first.
#[derive(Clone, Debug)]
#[must_use]
pub struct Operation {
    dependency: Dependency,
    options: Options,
}

impl Operation {
    /// Declares that it changes nothing.
    pub fn read_only(self) -> Self {
        self.options(Options::read_only)
    }

    /// Declares that applying it twice is the same as once.
    pub fn idempotent(self) -> Self {
        self.options(Options::idempotent)
    }

    /// Replaces `deadline.total`. An inherited deadline still applies.
    pub fn timeout(self, total: Duration) -> Self {
        self.options(|options| options.timeout(total))
    }

    /// Changes any of its [`Options`].
    pub fn options(self, change: impl FnOnce(Options) -> Options) -> Self {
        Self { options: change(self.options), ..self }
    }

    /// Classifies its values and errors with `protocol`.
    pub fn with<T, Out>(
        self,
        protocol: Custom<(), T, Out>,
    ) -> Runner<ClientStages, Custom<(), T, Out>> {
        let Self { dependency, options } = self;
        Runner {
            layer: StageLayer {
                stages: CLIENT,
                protocol,
                dependency,
                reads: &[],
                is_configured: false,
            },
            options,
        }
    }

    /// Falls back on `ladder`.
    pub fn fallback<T>(self, ladder: Ladder<Marked<T>, ()>) -> Degradable<T> {
        self.with(Custom::new()).fallback(ladder)
    }

    /// Calls `attempt` once for each attempt.
    pub fn run<F, Fut, T, E>(self, attempt: F) -> Run<ClientStages, Custom<(), T>, F, Fut>
    where
        F: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
        E: Into<BoxError>,
    {
        self.with(Custom::new()).run(attempt)
    }
}

type Marked<T> = Custom<(), T, Reported<T>>;
type Degradable<T> = Runner<Nest<Ladder<Marked<T>, ()>, ClientStages>, Marked<T>>;

/// An [`Operation`] with a classifier or a fallback.
#[derive(Clone, Debug)]
#[must_use]
pub struct Runner<K, P> {
    pub(super) layer: StageLayer<K, P>,
    pub(super) options: Options,
}

impl<T, Out> Runner<ClientStages, Custom<(), T, Out>> {
    /// Falls back on `ladder`.
    pub fn fallback(self, ladder: Ladder<Marked<T>, ()>) -> Degradable<T> {
        Runner { layer: self.layer.fallback(ladder), options: self.options }
    }
}

impl<K, P> Runner<K, P> {
    /// Calls `attempt` once for each attempt.
    pub fn run<F, Fut, T, E>(self, attempt: F) -> Run<K, P, F, Fut>
    where
        K: Stage<P, ()>,
        P: Receive<(), T>,
        F: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
        E: Into<BoxError>,
    {
        Run::new(self, attempt)
    }
}
