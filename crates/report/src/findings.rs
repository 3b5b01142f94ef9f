//! What `ebbtide doctor` has found.

use serde::Serialize;

/// How a check has come out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Nothing to do.
    Ok,
    /// It works, though less well than it could.
    Warning,
    /// Jobs or savings are at stake.
    Fault,
}

/// The outcome of one check.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// One word, like `clocks`.
    pub topic: &'static str,
    /// How it has come out.
    pub verdict: Verdict,
    /// What has been seen.
    pub text: String,
    /// How to mend it, unless it is fine.
    pub remedy: Option<String>,
}

/// In the order in which they were made.
#[derive(Debug, Default, Serialize)]
pub struct Findings {
    /// All of them.
    pub findings: Vec<Finding>,
}

impl Findings {
    /// Adds one that needs no remedy.
    pub fn ok(&mut self, topic: &'static str, text: impl ToString) {
        self.add(topic, Verdict::Ok, text.to_string(), None);
    }

    /// Adds a warning.
    pub fn warning(&mut self, topic: &'static str, text: impl ToString, remedy: impl ToString) {
        self.add(
            topic,
            Verdict::Warning,
            text.to_string(),
            Some(remedy.to_string()),
        );
    }

    /// Adds a fault.
    pub fn fault(&mut self, topic: &'static str, text: impl ToString, remedy: impl ToString) {
        self.add(
            topic,
            Verdict::Fault,
            text.to_string(),
            Some(remedy.to_string()),
        );
    }

    /// Adds one that needs no remedy, unless something has been found on this topic.
    pub fn otherwise_ok(&mut self, topic: &'static str, text: impl ToString) {
        if self.findings.iter().all(|own| own.topic != topic) {
            self.ok(topic, text);
        }
    }

    /// How many have this verdict.
    pub fn count(&self, verdict: Verdict) -> usize {
        self.findings
            .iter()
            .filter(|own| own.verdict == verdict)
            .count()
    }

    /// For people.
    pub fn text(&self) -> String {
        let entry = |own: &Finding| {
            let verdict = format!("{:?}", own.verdict).to_lowercase();
            let text = own.text.replace(char::is_control, " ");
            let remedy = own
                .remedy
                .as_ref()
                .map(|own| format!("{:19}To mend it: {own}\n", ""));
            format!(
                "{verdict:<7} {:<10} {text}\n{}",
                own.topic,
                remedy.unwrap_or_default()
            )
        };
        self.findings.iter().map(entry).collect()
    }

    fn add(&mut self, topic: &'static str, verdict: Verdict, text: String, remedy: Option<String>) {
        self.findings.push(Finding {
            topic,
            verdict,
            text,
            remedy,
        });
    }
}
