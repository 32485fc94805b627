//! Which events the server log takes, from directives such as `info,shop=debug`.

use log::LevelFilter;
use serde::{Deserialize, Serialize};

use crate::config::{FromValue, ParseError, did_you_mean};

const NAMES: [&str; 6] = ["off", "error", "warn", "info", "debug", "trace"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Levels {
    default: LevelFilter,
    /// For targets and apps. Of two that match, the later is the longer.
    named: Vec<(String, LevelFilter)>,
}

impl Levels {
    pub(super) const DEFAULT: Self = Self { default: LevelFilter::Info, named: Vec::new() };

    /// The level of the longest directive that names the target or a module above it, or else the
    /// app's, or else the default.
    pub(super) fn of(&self, target: &str, app: Option<&str>) -> LevelFilter {
        let covers = |name: &str| {
            target.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
        };
        let of_target = self.named.iter().rfind(|(name, _)| covers(name));
        let found = of_target.or_else(|| self.named.iter().rfind(|(name, _)| Some(&**name) == app));
        found.map_or(self.default, |(_, level)| *level)
    }

    pub(super) fn max(&self) -> LevelFilter {
        self.named.iter().map(|(_, level)| *level).fold(self.default, Ord::max)
    }
}

impl FromValue for Levels {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        let mut levels = Self::DEFAULT;
        for directive in text.split(',') {
            let (name, word) = directive.split_once('=').unwrap_or(("", directive));
            let level = word.trim().parse().map_err(|_| {
                let problem = format!("has `{}`, which is not a level", word.trim());
                ParseError::new(problem, did_you_mean(word.trim(), &NAMES))
            })?;
            match name.trim() {
                "" => levels.default = level,
                name if name.contains(['[', '{']) => {
                    let fix = r#"name a target or an app, as in "info,shop=debug""#;
                    return Err(ParseError::new("filters by span, which is not supported", fix));
                }
                name => levels.named.push((name.into(), level)),
            }
        }
        levels.named.sort_by_key(|(name, _)| name.len());
        Ok(levels)
    }
}

impl Default for Levels {
    fn default() -> Self {
        Self::DEFAULT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_target_wins_and_then_the_app() {
        let levels = Levels::from_text("shop::db=off, warn ,shop=DEBUG,blog=trace").ok().unwrap();
        for (target, app, level) in [
            ("shop", None, LevelFilter::Debug),
            ("shop::cart", Some("blog"), LevelFilter::Debug),
            ("shop::db::pool", None, LevelFilter::Off),
            ("shopping", None, LevelFilter::Warn),
            ("sqlx", Some("blog"), LevelFilter::Trace),
        ] {
            assert_eq!(levels.of(target, app), level, "{target}");
        }
        for wrong in ["", "shop", "shop=loud", "[order]=debug"] {
            assert!(Levels::from_text(wrong).is_err(), "{wrong}");
        }
    }
}
