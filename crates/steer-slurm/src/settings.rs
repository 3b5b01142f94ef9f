//! Slurm's configuration, as `scontrol` shows it.

use anyhow::Result;
use ebbtide_energy::Duration;
use indexmap::IndexMap;

use crate::commands;

/// The whole cluster's, or one partition's or reservation's.
pub(crate) struct Settings(IndexMap<String, String>);

impl Settings {
    pub(crate) async fn ask() -> Result<Settings> {
        Ok(Settings::read(
            commands::run("scontrol", &["show", "config"])
                .await?
                .lines(),
        ))
    }

    /// `kind` is `partition` or `reservation`.
    pub(crate) async fn ask_of_each(kind: &str) -> Result<Vec<Settings>> {
        let text = commands::run("scontrol", &["--all", "--oneliner", "show", kind]).await?;
        Ok(text
            .lines()
            .filter(|line| line.contains('='))
            .map(|line| Settings::read(line.split(' ')))
            .collect())
    }

    pub(crate) fn read<'a>(pairs: impl Iterator<Item = &'a str>) -> Settings {
        let mut settings = IndexMap::new();
        // Free text, like a comment, comes last and may look like a setting.
        for (key, value) in pairs.filter_map(|pair| pair.split_once('=')) {
            settings
                .entry(key.trim().into())
                .or_insert_with(|| value.trim().into());
        }
        Settings(settings)
    }

    /// Empty if it is not set.
    pub(crate) fn get(&self, key: &str) -> &str {
        self.0
            .get(key)
            .map(String::as_str)
            .filter(|&value| value != "(null)")
            .unwrap_or_default()
    }

    pub(crate) fn lists(&self, key: &str, entry: &str) -> bool {
        self.get(key)
            .split(',')
            .any(|each| each.eq_ignore_ascii_case(entry))
    }

    pub(crate) fn can_switch_nodes(&self) -> bool {
        !self.get("SuspendProgram").is_empty() && !self.get("ResumeProgram").is_empty()
    }

    /// When Slurm switches an idle node off by itself.
    pub(crate) fn idle_timeout(&self) -> Option<Duration> {
        let seconds: i32 = self.get("SuspendTime").strip_suffix(" sec")?.parse().ok()?;
        (self.can_switch_nodes() && seconds >= 0).then(|| Duration::from_seconds(seconds.into()))
    }

    pub(crate) fn has_accounting(&self) -> bool {
        self.get("AccountingStorageType").ends_with("slurmdbd")
    }
}
