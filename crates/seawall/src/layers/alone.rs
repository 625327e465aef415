//! The settings and state of a layer that stands alone.

use std::sync::Arc;

use crate::policy::Rules;
use crate::policy::keys::KEYS;
use crate::protocol::Sealed;
use crate::{Dependency, Settings, SettingsError};

#[derive(Clone, Debug)]
pub(super) struct Alone<P> {
    pub(super) protocol: P,
    pub(super) dependency: Dependency,
    /// The settings that were asked for, even if they cannot be used.
    pub(super) settings: Arc<Settings>,
    /// A builder method has changed them since the constructor.
    is_customised: bool,
    /// It has been told to use a named dependency.
    is_shared: bool,
}

impl<P: Sealed> Alone<P> {
    pub(super) fn new(protocol: P, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Self::defaults();
        change(&mut settings);
        let dependency = Self::own_state(Rules::new(&Self::defaults(), settings.clone(), []));
        Self {
            protocol,
            dependency,
            settings: Arc::new(settings),
            is_customised: false,
            is_shared: false,
        }
    }

    fn defaults() -> Settings {
        let mut settings = P::default_settings();
        // A limit that was stacked by hand is the one that was asked for.
        settings.bulkhead.adaptive = false;
        settings
    }

    /// With an error, it is a state under which every call fails with that error.
    fn own_state(rules: Result<Rules, SettingsError>) -> Dependency {
        let rules = rules.unwrap_or_else(|defect| Rules::defective(Self::defaults(), defect));
        Dependency::new(None, Arc::new(rules), Arc::default(), Arc::default())
    }

    /// Changes the settings. `reads` has the starts of the names of the keys that the layer reads.
    pub(super) fn change(mut self, reads: &[&str], change: impl FnOnce(&mut Settings)) -> Self {
        let mut changed = Settings::clone(&self.settings);
        change(&mut changed);
        let is_read = |name: &str| reads.iter().any(|start| name.starts_with(start));
        let ignored =
            KEYS.iter().find(|key| (key.differs)(&changed, &self.settings) && !is_read(key.name));
        let rules = if self.is_shared {
            let problem = "cannot change a layer of a named dependency; set it in the `Policy`";
            Err(SettingsError::new("configure", problem))
        } else if let Some(key) = ignored {
            let problem = "does nothing in this layer; set it on the layer that it belongs to";
            Err(SettingsError::new(key.name, problem))
        } else {
            Rules::new(&self.settings, changed.clone(), [])
        };
        (self.dependency, self.settings) = (Self::own_state(rules), Arc::new(changed));
        Self { is_customised: true, ..self }
    }

    pub(super) fn defect(&self) -> Option<SettingsError> {
        self.dependency.rules().whole.defect.clone()
    }

    pub(super) fn using(self, dependency: Dependency) -> Self {
        let dependency = match self.defect() {
            Some(_) => return self,
            None if self.is_customised => {
                let problem = "would discard this layer's own settings; set them in the `Policy`";
                Self::own_state(Err(SettingsError::new("using", problem)))
            }
            None => dependency,
        };
        Self { dependency, is_shared: true, ..self }
    }
}

/// The methods that every lone layer has. The layer has a field `alone`, and reads the keys `$reads`.
/// `$on_using` passes the constructor's argument on to a dependency.
macro_rules! lone_layer {
    (reads $reads:expr $(, $on_using:expr)?) => {
        fn with(self, change: impl FnOnce(&mut $crate::Settings)) -> Self {
            let mut layer = self;
            layer.alone = layer.alone.change(&$reads, change);
            layer
        }

        /// Changes any of the settings that this layer reads, and gives it fresh state. The other
        /// builder methods cannot fail, so after a bad value they make every call fail instead.
        ///
        /// # Errors
        /// The first setting that cannot be used or that this layer would ignore, including one
        /// given to the constructor or to another builder method.
        pub fn configure(self, change: impl FnOnce(&mut $crate::Settings)) -> Result<Self, $crate::SettingsError> {
            let layer = self.with(|settings| {
                change(settings);
                // Assigning the default number of attempts cannot be seen, and it must be a cap.
                settings.explicit.attempts = true;
            });
            layer.alone.defect().map_or(Ok(layer), Err)
        }

        /// Takes its name, settings, state and observers from `dependency`. A timeout or a limit
        /// that was given to the constructor still applies. After any other change to its settings,
        /// which this would discard, every call fails as misconfigured.
        pub fn using(self, dependency: $crate::Dependency) -> Self {
            let mut layer = self;
            layer.alone = layer.alone.using(dependency);
            $($on_using(&layer.alone);)?
            layer
        }

        /// The owner of its state, which its clones and all the services that they wrap share.
        pub fn dependency(&self) -> &$crate::Dependency {
            &self.alone.dependency
        }
    };
}

pub(super) use lone_layer;
