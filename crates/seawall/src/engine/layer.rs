//! The Layer behind every Seawall layer and stack.

use std::sync::Arc;

use tower_layer::Layer;

use super::StageService;
use crate::policy::Rules;
use crate::protocol::Sealed;
use crate::{Dependency, Settings, SettingsError};

/// The stages `K`, which read requests with the protocol `P`, as a tower [`Layer`].
///
/// Name it by an alias, such as [`ClientLayer`](crate::ClientLayer) or
/// [`RetryLayer`](crate::RetryLayer).
///
/// Its state is made when it is constructed. Its clones, and every service that they wrap, share
/// the same circuits, slots and budgets.
#[derive(Clone, Debug)]
#[must_use]
pub struct StageLayer<K, P> {
    pub(crate) stages: K,
    pub(crate) protocol: P,
    pub(crate) dependency: Dependency,
}

impl<K, P> StageLayer<K, P> {
    /// A layer with state of its own. If `change` makes a bad setting, every call fails with it.
    pub(crate) fn alone(stages: K, protocol: P, change: impl FnOnce(&mut Settings)) -> Self
    where
        P: Sealed,
    {
        let mut base = P::default_settings();
        // A limit that was stacked by hand is the one that was asked for.
        base.bulkhead.adaptive = false;
        let rules = changed(&base, change).unwrap_or_else(|defect| Rules::defective(base, defect));
        Self { stages, protocol, dependency: unnamed(rules) }
    }

    /// Changes its settings, and gives it fresh state of its own. A layer reads only the settings
    /// that concern it.
    ///
    /// ```
    /// let retry = seawall::RetryLayer::http().configure(|settings| settings.retry.attempts = 5)?;
    /// # Ok::<(), seawall::SettingsError>(())
    /// ```
    ///
    /// # Errors
    /// The first setting that cannot be used, including one given to the constructor.
    pub fn configure(self, change: impl FnOnce(&mut Settings)) -> Result<Self, SettingsError> {
        let rules = self.dependency.rules();
        if let Some(defect) = &rules.whole.defect {
            return Err(defect.clone());
        }
        Ok(Self { dependency: unnamed(changed(&rules.whole.settings, change)?), ..self })
    }

    /// Takes its name, settings, state and observers from `dependency`, in place of its own.
    pub fn using(self, dependency: Dependency) -> Self {
        Self { dependency, ..self }
    }

    /// The owner of its state.
    pub fn dependency(&self) -> &Dependency {
        &self.dependency
    }
}

fn changed(base: &Settings, change: impl FnOnce(&mut Settings)) -> Result<Rules, SettingsError> {
    let mut settings = base.clone();
    change(&mut settings);
    Rules::new(base, settings, [])
}

fn unnamed(rules: Rules) -> Dependency {
    Dependency::new(None, Arc::new(rules), Arc::default(), Arc::default())
}

impl<K: Clone, P: Clone + Sealed, S> Layer<S> for StageLayer<K, P> {
    type Service = StageService<K, P, S>;

    fn layer(&self, inner: S) -> Self::Service {
        let (mut layer, mut channel) = (self.clone(), None);
        let channels = &self.dependency.common().channels;
        layer.protocol.number_channel(|| channel.insert(Arc::new(channels.lowest_free())).number);
        StageService { layer, inner, _channel: channel }
    }
}
