//! What every layer's service and future have in common.

use std::sync::Arc;

use crate::Dependency;
use crate::call::Call;
use crate::protocol::{Protocol, Sealed};
use crate::state::Channel;

/// What a service was made from. It is behind one `Arc`, since services are cloned for each call.
#[derive(Debug)]
pub(super) struct Binding<P> {
    protocol: P,
    dependency: Dependency,
    _channel: Option<Channel>,
}

impl<P> Binding<P> {
    pub(super) fn new(protocol: &P, dependency: &Dependency) -> Arc<Self>
    where
        P: Clone + Sealed,
    {
        let (mut protocol, mut channel) = (protocol.clone(), None);
        protocol
            .number_channel(|| channel.insert(dependency.common().channels.lowest_free()).number);
        Arc::new(Self { protocol, dependency: dependency.clone(), _channel: channel })
    }

    /// Finds the request's key, and begins a call under it.
    #[inline(always)]
    pub(super) fn call_for<Req>(&self, request: &Req) -> Call<P, Req>
    where
        P: Protocol<Req>,
    {
        let mut protocol = self.protocol.clone();
        let (target, intent) = protocol.inspect(request);
        Call::new(protocol, self.dependency.state(target), intent)
    }
}

/// Declares a public future that runs `$steps` in a `$driver`, for an inner service `S` whose future is `F`.
macro_rules! future {
    ($(#[$doc:meta])* $name:ident runs $steps:ty, in $driver:ident $(where P: $bound:path)?) => {
        $(#[$doc])*
        ///
        /// Dropping it cancels the call, and gives back whatever the call held.
        #[pin_project::pin_project]
        #[must_use = "futures do nothing unless polled"]
        pub struct $name<P: $crate::protocol::Protocol<Req>, S, Req, F> {
            #[pin]
            driver: $crate::call::$driver<P, Req, S, $steps>,
        }

        impl<P, S, Req, F> Future for $name<P, S, Req, F>
        where
            P: $crate::protocol::Receive<Req, S::Response> $(+ $bound)?,
            S: tower_service::Service<Req, Future = F, Error: Into<$crate::BoxError>>,
            F: Future<Output = Result<S::Response, S::Error>>,
        {
            type Output = Result<P::Output, P::Error>;

            #[inline]
            fn poll(self: std::pin::Pin<&mut Self>, cx: &mut std::task::Context<'_>) -> std::task::Poll<Self::Output> {
                self.project().driver.poll(cx)
            }
        }

        impl<P: $crate::protocol::Protocol<Req>, S, Req, F> std::fmt::Debug for $name<P, S, Req, F> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

/// Implements `Service` for a struct with the fields `binding` and `inner`. Each of its other fields
/// is cloned for `$start`, which starts the steps of a call. A future that holds a `BoxedDriver` is
/// returned `in a Box`.
macro_rules! service {
    (
        impl[$($param:ident),*] $service:ty where $protocol:ty $(: $bound:path)?;
        accessors[$($own:tt)*];
        returns $future:ident $(, in a $boxed:ident)?;
        starts $(with $field:ident)? => $start:expr
    ) => {
        impl<$($own)*> $service {
            /// The inner service.
            pub fn get_ref(&self) -> &S {
                &self.inner
            }

            /// The inner service, to change.
            pub fn get_mut(&mut self) -> &mut S {
                &mut self.inner
            }

            /// The inner service, without this layer.
            pub fn into_inner(self) -> S {
                self.inner
            }
        }

        impl<$($param),*> tower_service::Service<Req> for $service
        where
            $protocol: $crate::protocol::Receive<Req, S::Response> $(+ $bound)?,
            S: tower_service::Service<Req, Error: Into<$crate::BoxError>> + Clone,
        {
            type Response = <$protocol as $crate::protocol::Protocol<Req>>::Output;
            type Error = <$protocol as $crate::protocol::Protocol<Req>>::Error;
            type Future = $future<$protocol, S, Req, S::Future>;

            /// It is always ready. A request's key is unknown until `call`, so admission and the
            /// wait for the inner service both happen in the call, under its deadline.
            #[inline]
            fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Self::Error>> {
                std::task::Poll::Ready(Ok(()))
            }

            #[inline]
            fn call(&mut self, request: Req) -> Self::Future {
                let call = self.binding.call_for(&request);
                $(let $field = Clone::clone(&self.$field);)?
                let own_type = typeid::ConstTypeId::of::<Self>();
                let mut driver = $($boxed::new)?($crate::call::Driver::new(call, Some(own_type)));
                driver.start(request, &mut self.inner, $start);
                driver.keep_clone(&mut self.inner);
                $future { driver: $($boxed::into_pin)?(driver) }
            }
        }
    };
}

pub(super) use {future, service};
