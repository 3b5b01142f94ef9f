//! A PostgreSQL server in a lab's directory.

use crate::support::{Lab, REPOSITORY, free_address};

/// It is stopped when this is dropped.
pub(crate) struct Postgres {
    pub(crate) rig: String,
    pub(crate) url: String,
}

impl Postgres {
    pub(crate) fn start(lab: &Lab) -> Postgres {
        let rig = format!(
            "{REPOSITORY}/rigs/postgres.sh {}",
            lab.path("postgres").display()
        );
        let url = lab.sh(&format!(
            "{rig} start {}",
            free_address().rsplit_once(':').unwrap().1
        ));
        Postgres { rig, url }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = std::process::Command::new("sh")
            .args(["-c", &format!("{} stop", self.rig)])
            .status();
    }
}
