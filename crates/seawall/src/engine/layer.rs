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
    /// The keys that it reads, by the start of their names. A standard stack has none of its own.
    pub(crate) reads: &'static [&'static str],
    pub(crate) is_configured: bool,
}

impl<K, P> StageLayer<K, P> {
    /// A layer with state of its own. If `change` makes a bad setting, every call fails with it.
    pub(crate) fn alone(
        stages: K,
        protocol: P,
        reads: &'static [&'static str],
        change: impl FnOnce(&mut Settings),
    ) -> Self
    where
        P: Sealed,
    {
        let mut base = P::default_settings();
        // A limit that was stacked by hand is the one that was asked for.
        base.bulkhead.adaptive = false;
        let rules = changed(&base, change).unwrap_or_else(|defect| Rules::defective(base, defect));
        Self { stages, protocol, dependency: unnamed(rules), reads, is_configured: false }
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
        if self.dependency.name().is_some() {
            let problem = "cannot change a layer of a named dependency; set it in the `Policy`";
            return Err(SettingsError::new("configure", problem));
        }
        let rules = self.dependency.rules();
        if let Some(defect) = &rules.whole.defect {
            return Err(defect.clone());
        }
        let new = changed(&rules.whole.settings, change)?;
        let is_read = |name: &str| self.reads.iter().any(|start| name.starts_with(start));
        let mut keys = crate::policy::keys::KEYS.iter();
        if let Some(key) = keys.find(|key| {
            (key.differs)(&new.whole.settings, &rules.whole.settings) && !is_read(key.name)
        }) {
            return Err(SettingsError::new(
                key.name,
                "does nothing in this layer; set it on the layer that it belongs to",
            ));
        }
        Ok(Self { dependency: unnamed(new), is_configured: true, ..self })
    }

    /// Takes its name, settings, state and observers from `dependency`, in place of its own.
    pub fn using(self, dependency: Dependency) -> Self {
        let own = self.dependency.rules().whole.clone();
        if own.defect.is_some() {
            return self;
        }
        if self.is_configured {
            let defect = SettingsError::new(
                "using",
                "would discard this layer's own settings; set them in the `Policy`",
            );
            return Self {
                dependency: unnamed(Rules::defective(own.settings.clone(), defect)),
                ..self
            };
        }
        if let (true, Some(seawall_core::settings::Limit::Of(limit))) =
            (self.reads.contains(&"bulkhead."), own.settings.bulkhead.limit)
        {
            dependency.cap_limit(limit);
        }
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
