//! The standard client stack around a closure.

use std::borrow::Cow;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use derive_where::derive_where;
use pin_project::pin_project;
use tower_service::Service;

use super::client::Steps;
use crate::call::{Call, Driver};
use crate::custom::Output;
use crate::fallback::Fallback;
use crate::protocol::Protocol;
use crate::request::{Intent, Target};
use crate::{BoxError, Custom, Dependency, Error, Ladder, Options, Reported};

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
    pub fn with<T, Out: Output<T>>(self, protocol: Custom<(), T, Out>) -> Runner<T, Out> {
        Runner { operation: self, protocol, ladder: None }
    }

    /// Falls back on `ladder`.
    pub fn fallback<T>(
        self,
        ladder: Ladder<Custom<(), T, Reported<T>>, ()>,
    ) -> Runner<T, Reported<T>> {
        self.with(Custom::new()).fallback(ladder)
    }

    /// Calls `attempt` once for each attempt.
    pub fn run<F, Fut, T, E>(self, attempt: F) -> Run<T, T, F, Fut>
    where
        F: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
        E: Into<BoxError>,
    {
        self.with(Custom::new()).run(attempt)
    }
}

/// An [`Operation`] with a classifier or a fallback. Its closure gives a `T`, and its caller gets
/// an `Out`, which is `T` or [`Reported<T>`].
#[derive_where(Clone, Debug)]
#[must_use]
pub struct Runner<T, Out: Output<T> = T> {
    operation: Operation,
    protocol: Custom<(), T, Out>,
    ladder: Option<Ladder<Custom<(), T, Out>, ()>>,
}

impl<T, Out: Output<T>> Runner<T, Out> {
    /// Falls back on `ladder`, in place of any earlier one.
    pub fn fallback(
        self,
        ladder: Ladder<Custom<(), T, Reported<T>>, ()>,
    ) -> Runner<T, Reported<T>> {
        Runner {
            operation: self.operation,
            protocol: self.protocol.reported(),
            ladder: Some(ladder),
        }
    }

    /// Calls `attempt` once for each attempt.
    pub fn run<F, Fut, E>(self, attempt: F) -> Run<T, Out, F, Fut>
    where
        F: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
        E: Into<BoxError>,
    {
        Run { unstarted: Some((self, attempt)), running: None }
    }
}

/// The future of [`Operation::run`]. Its time starts at its first poll.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct Run<T, Out: Output<T>, F, Fut> {
    unstarted: Option<(Runner<T, Out>, F)>,
    #[pin]
    running: Option<Running<T, Out, F, Fut>>,
}

type Running<T, Out, F, Fut> =
    Driver<Custom<(), T, Out>, (), Closure<F>, Steps<Custom<(), T, Out>, (), Fut, T>>;

impl<T, Out: Output<T>, F, Fut, E> Future for Run<T, Out, F, Fut>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Out, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some((Runner { operation, mut protocol, ladder }, attempt)) = this.unstarted.take() {
            let Operation { dependency, options } = operation;
            let (Target { key: named, .. }, declared) = protocol.inspect(&());
            let mut key = options.key();
            key.partition = key.partition.or(named.partition);
            let state = dependency.state(Target { key, ..Target::default() });
            let safety = declared.safety.max(options.intent.safety);
            let intent = Intent { safety, accepts_any_value: true, ..options.intent };
            let mut driver = Driver::new(Call::new(protocol, state, intent), None);
            let mut service = Closure(attempt);
            driver.start((), &mut service, |(), call, service| {
                Fallback::start_with(ladder, (), call, service)
            });
            driver.keep(service);
            this.running.set(Some(driver));
        }
        let Some(running) = this.running.as_pin_mut() else {
            unreachable!("the first poll starts it")
        };
        running.poll(cx)
    }
}

impl<T, Out: Output<T>, F, Fut> fmt::Debug for Run<T, Out, F, Fut> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}

/// A closure as a service that is always ready.
struct Closure<F>(F);

impl<F, Fut, T, E> Service<()> for Closure<F>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
{
    type Response = T;
    type Error = E;
    type Future = Fut;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, (): ()) -> Fut {
        (self.0)()
    }
}
