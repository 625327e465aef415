//! The protocol for requests and responses of the user's own.

use std::borrow::Cow;
use std::error::Error as StdError;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};

use seawall_core::{Nanos, Verdict};

use crate::protocol::{Markable, Protocol, Receive, Replay, SaveTerms, Sealed, Source};
use crate::request::{Intent, Safety, Target, Upload};
use crate::transport;
use crate::{BoxError, Error, ErrorKind, Report, Reported, Settings, Validity, cause};

/// The protocol for a service with your own request, response and error types.
///
/// With nothing set, every `Ok` is a success, an error with an I/O cause is the dependency's
/// failure, any other error is neutral, and no request is safe to repeat. Give every layer of a
/// stack a clone of the same value, so that they agree.
///
/// ```
/// use seawall::{Custom, Verdict};
///
/// enum Query { Get(String), Append(String) }
///
/// #[derive(Debug, thiserror::Error)]
/// enum StoreError {
///     #[error("busy")] Busy,
///     #[error("no such row")] Missing,
/// }
///
/// let store = Custom::<Query, Vec<u8>>::new()
///     .operation(|query| match query { Query::Get(_) => "get", Query::Append(_) => "append" })
///     .read_only_if(|query| matches!(query, Query::Get(_)))
///     .classify_error(|error: &StoreError| match error {
///         StoreError::Busy => Verdict::THROTTLED,
///         StoreError::Missing => Verdict::NEUTRAL,
///     });
/// ```
#[must_use]
pub struct Custom<Req, Res, Out = Res> {
    safety: Safety,
    hooks: Option<Arc<Hooks<Req, Res>>>,
    output: PhantomData<fn() -> Out>,
}

type Namer<Req> = Arc<dyn Fn(&Req) -> &str + Send + Sync>;
type Test<T, Answer> = Arc<dyn Fn(&T) -> Answer + Send + Sync>;

struct Hooks<Req, Res> {
    operation: Option<Namer<Req>>,
    partition: Option<Namer<Req>>,
    declarations: Vec<(Safety, Test<Req, bool>)>,
    response: Option<Test<Res, Verdict>>,
    validator: Option<Test<Res, Validity>>,
    errors: Vec<Test<cause::Dyn, Option<Verdict>>>,
}

impl<Req, Res> Custom<Req, Res> {
    /// Makes the protocol with the default classification, under which no request is safe to
    /// repeat.
    pub fn new() -> Self {
        Self { safety: Safety::Write, hooks: None, output: PhantomData }
    }
}

impl<Req, Res, Out> Custom<Req, Res, Out> {
    /// Names each request's operation, which has its own circuit and may have its own settings.
    pub fn operation(self, name: impl Fn(&Req) -> &str + Send + Sync + 'static) -> Self {
        self.hook(|hooks| hooks.operation = Some(Arc::new(name)))
    }

    /// Names each request's partition, which has its own circuit.
    pub fn partition(self, name: impl Fn(&Req) -> &str + Send + Sync + 'static) -> Self {
        self.hook(|hooks| hooks.partition = Some(Arc::new(name)))
    }

    /// Declares that no request changes anything.
    pub fn read_only(self) -> Self {
        Self { safety: Safety::Read, ..self }
    }

    /// Declares that applying any request twice is the same as once.
    pub fn idempotent(self) -> Self {
        Self { safety: self.safety.max(Safety::Idempotent), ..self }
    }

    /// Declares that the requests which pass `test` change nothing.
    pub fn read_only_if(self, test: impl Fn(&Req) -> bool + Send + Sync + 'static) -> Self {
        self.hook(|hooks| hooks.declarations.push((Safety::Read, Arc::new(test))))
    }

    /// Declares that the requests which pass `test` may be applied twice.
    pub fn idempotent_if(self, test: impl Fn(&Req) -> bool + Send + Sync + 'static) -> Self {
        self.hook(|hooks| hooks.declarations.push((Safety::Idempotent, Arc::new(test))))
    }

    /// Classifies `Ok` values, for a service that reports some failures that way.
    pub fn classify(self, verdict: impl Fn(&Res) -> Verdict + Send + Sync + 'static) -> Self {
        self.hook(|hooks| hooks.response = Some(Arc::new(verdict)))
    }

    /// Checks each successful value. One that is not healthy becomes an error.
    pub fn validate(self, validity: impl Fn(&Res) -> Validity + Send + Sync + 'static) -> Self {
        self.hook(|hooks| hooks.validator = Some(Arc::new(validity)))
    }

    /// Classifies errors that are, or are caused by, an `E`. Call it once for each such type.
    pub fn classify_error<E: StdError + 'static>(
        self,
        verdict: impl Fn(&E) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.hook(|hooks| {
            hooks.errors.push(Arc::new(move |error| cause::find(error).map(&verdict)))
        })
    }

    /// Wraps each response in [`Reported`], which says how many attempts it took.
    pub fn reported(self) -> Custom<Req, Res, Reported<Res>> {
        Custom { safety: self.safety, hooks: self.hooks, output: PhantomData }
    }

    fn hook(mut self, change: impl FnOnce(&mut Hooks<Req, Res>)) -> Self {
        change(Arc::make_mut(self.hooks.get_or_insert_with(|| Arc::new(Hooks::NONE))));
        self
    }

    fn verdict_of_user(&self, error: &cause::Dyn) -> Option<Verdict> {
        self.hooks.as_ref()?.errors.iter().find_map(|classify| classify(error))
    }
}

/// What a [`Custom`] protocol returns for a `T`: the value itself, or [`Reported`].
pub trait Output<T> {
    #[doc(hidden)]
    fn new(value: T, report: &Report) -> Self;
}

impl<T> Output<T> for T {
    #[inline(always)]
    fn new(value: T, _: &Report) -> Self {
        value
    }
}

impl<T> Output<T> for Reported<T> {
    #[inline(always)]
    fn new(value: T, report: &Report) -> Self {
        Self { value, report: report.clone() }
    }
}

impl<Req, Res, Out: Output<Res>> Protocol<Req> for Custom<Req, Res, Out> {
    type Response = Res;
    type Output = Out;
    type Error = Error;
    type Saved = Req;

    #[inline(always)]
    fn inspect<'r>(&mut self, request: &'r Req) -> (Target<'r>, Intent) {
        let mut target = Target::default();
        let mut safety = self.safety;
        if let Some(hooks) = &self.hooks {
            let name = |namer: &Namer<Req>| Cow::Borrowed(namer(request));
            target.key.operation = hooks.operation.as_ref().map(name);
            target.key.partition = hooks.partition.as_ref().map(name);
            for (declared, _) in hooks.declarations.iter().filter(|(_, test)| test(request)) {
                safety = safety.max(*declared);
            }
        }
        (target, Intent { safety, accepts_any_value: true, ..Intent::default() })
    }

    #[inline(always)]
    fn validation_limit(
        &self,
        response: &Res,
        settings: &Settings,
        _: &Intent,
    ) -> Option<(usize, Nanos)> {
        self.hooks.as_ref()?.validator.as_ref()?;
        self.verdict(response, settings).is_final_answer().then_some((0, Nanos::MAX))
    }

    fn poll_validate(
        &self,
        response: &mut Res,
        _: usize,
        _: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let validator = self.hooks.as_ref().and_then(|hooks| hooks.validator.as_ref());
        Poll::Ready(validator.map_or(Ok(()), |validate| validate(response).into_result()))
    }

    #[inline(always)]
    fn verdict(&self, response: &Res, _: &Settings) -> Verdict {
        let classify = self.hooks.as_ref().and_then(|hooks| hooks.response.as_ref());
        classify.map_or(Verdict::SUCCESS, |classify| classify(response))
    }

    fn adopt_error(&self, error: BoxError, source: Source) -> Error {
        let classify = |error: &cause::Dyn| transport::classify(error).unwrap_or(Verdict::NEUTRAL);
        let mut error = Error::adopt(error, classify).for_whole_service(source.is_next_layer);
        if let Some(verdict) = error.inner_error().and_then(|cause| self.verdict_of_user(cause)) {
            error.reclassify(verdict);
        }
        error
    }

    fn failure_kind(&self, _: &Res) -> ErrorKind {
        ErrorKind::BadResponse
    }

    #[inline(always)]
    fn deliver(&self, response: Res, report: &Report, _: &Verdict) -> Out {
        Out::new(response, report)
    }

    fn deliver_error(&self, error: Error) -> Result<Out, Error> {
        Err(error)
    }
}

impl<Req, Res, Out: Output<Res>> Receive<Req, Res> for Custom<Req, Res, Out> {
    #[inline(always)]
    fn receive(response: Res) -> Res {
        response
    }
}

impl<Req: Clone, Res, Out: Output<Res>> Replay<Req> for Custom<Req, Res, Out> {
    #[inline(always)]
    fn save(&self, request: &mut Req, _: &mut Option<Arc<Upload>>, _: SaveTerms<'_>) -> Req {
        request.clone()
    }

    fn restore(saved: &mut Req) -> Option<Req> {
        Some(saved.clone())
    }
}

impl<Req, Res, Out> Markable for Custom<Req, Res, Out> {
    type Marked = Custom<Req, Res, Reported<Res>>;

    fn marked(self) -> Self::Marked {
        self.reported()
    }
}

impl<Req, Res, Out> Sealed for Custom<Req, Res, Out> {}

impl<Req, Res> Default for Custom<Req, Res> {
    fn default() -> Self {
        Self::new()
    }
}

impl<Req, Res, Out> Clone for Custom<Req, Res, Out> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { safety: self.safety, hooks: self.hooks.clone(), output: PhantomData }
    }
}

impl<Req, Res, Out> fmt::Debug for Custom<Req, Res, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Custom").field("safety", &self.safety).finish_non_exhaustive()
    }
}

impl<Req, Res> Hooks<Req, Res> {
    const NONE: Self = Self {
        operation: None,
        partition: None,
        declarations: Vec::new(),
        response: None,
        validator: None,
        errors: Vec::new(),
    };
}

impl<Req, Res> Clone for Hooks<Req, Res> {
    fn clone(&self) -> Self {
        Self {
            operation: self.operation.clone(),
            partition: self.partition.clone(),
            declarations: self.declarations.clone(),
            response: self.response.clone(),
            validator: self.validator.clone(),
            errors: self.errors.clone(),
        }
    }
}
