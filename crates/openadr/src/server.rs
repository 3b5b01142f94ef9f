//! Talks to the utility's server.

use anyhow::{Context, Result, anyhow, ensure};
use ebbtide_energy::{DrawSource, GridRecord, MeteredInterval, Watts};
use openleadr_client::{Client, ClientCredentials, Error, EventClient, Filter, VirtualEndNode};
use openleadr_wire::program::ProgramRequest;
use reqwest::Url;
use serde_json::json;

use crate::Options;

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);

pub(crate) type Event = EventClient<VirtualEndNode>;

pub(crate) struct Server<'a> {
    options: &'a Options,
    url: Url,
    token_url: Url,
    http: reqwest::Client,
    /// It is dropped after a failure, since its token may be the cause.
    session: Option<Client<VirtualEndNode>>,
}

impl<'a> Server<'a> {
    pub(crate) fn new(options: &'a Options) -> Result<Server<'a>> {
        // Without the slash, a join would drop the last part of its path.
        let url = address(&format!("{}/", options.url.trim_end_matches('/')))?;
        let token_url = match &options.token_url {
            Some(own) => address(own)?,
            None => url.join("auth/token")?,
        };
        let http = reqwest::Client::builder().timeout(TIMEOUT);
        let http = match url.scheme() {
            "https" => http.https_only(token_url.scheme() == "https"),
            _ => http.no_proxy(),
        };
        Ok(Server {
            options,
            url,
            token_url,
            http: http.build()?,
            session: None,
        })
    }

    /// The site's program, and all its events.
    pub(crate) async fn events(&mut self) -> Result<(ProgramRequest, Vec<Event>)> {
        let Options {
            program: name,
            targets,
            ..
        } = self.options;
        let session = self.session.take().unwrap_or_else(|| self.new_session());
        let programs = session
            .get_program_list(Filter::none())
            .await
            .map_err(explained)?;
        let program = programs
            .iter()
            .find(|own| own.content().program_name == *name);
        let program = program.with_context(|| {
            let names: Vec<_> = programs
                .iter()
                .map(|own| &own.content().program_name)
                .collect();
            format!("the server has no program {name:?} for this client, only {names:?}")
        })?;
        let mut events = program
            .get_event_list(Filter::none())
            .await
            .map_err(explained)?;
        // A server that is asked for targets leaves out the events that are for everyone.
        events.retain(|event| {
            let own = &event.content().targets;
            targets.is_empty()
                || own.is_empty()
                || own
                    .iter()
                    .any(|own| targets.iter().any(|target| target == own.as_str()))
        });
        self.session = Some(session);
        Ok((program.content().clone(), events))
    }

    fn new_session(&self) -> Client<VirtualEndNode> {
        let Options {
            client_id,
            client_secret,
            ..
        } = self.options;
        let mut credentials = ClientCredentials::new(client_id.clone(), client_secret.clone());
        // The client panics on a token that lasts for less than its margin.
        credentials.refresh_margin = std::time::Duration::ZERO;
        Client::with_details(
            self.url.clone(),
            self.token_url.clone(),
            self.http.clone(),
            Some(credentials),
        )
    }
}

/// Sends the baseline and the draw of each interval, unless the server has them.
pub(crate) async fn report(event: &Event, record: &GridRecord, client_id: &str) -> Result<()> {
    let name = format!(
        "ebbtide-{}-{}",
        record.id,
        record.start.timestamp().as_second()
    );
    let earlier = event
        .get_report_list(Some(client_id))
        .await
        .map_err(explained)?;
    if earlier
        .iter()
        .any(|own| own.content().report_name.as_ref() == Some(&name))
    {
        return Ok(());
    }
    let payload = |kind: &str, watts: Watts| json!({"type": kind, "values": [watts.0 / 1000.0]});
    let interval = |(id, own): (usize, &MeteredInterval)| {
        json!({
            "id": id,
            "intervalPeriod": {"start": own.start.to_string(), "duration": format!("PT{:.0}S", own.duration.as_seconds())},
            "payloads": [payload("DEMAND", own.mean().unwrap_or_default()), payload("BASELINE", record.baseline)],
        })
    };
    let reading = if record.source == DrawSource::Meter {
        "MEAN"
    } else {
        "ESTIMATED"
    };
    let descriptor = |kind: &str| json!({"objectType": "REPORT_PAYLOAD_DESCRIPTOR", "payloadType": kind, "readingType": reading, "units": "KW"});
    let intervals: Vec<_> = record.intervals.iter().enumerate().map(interval).collect();
    let report = json!({
        "eventID": event.id(),
        "clientName": client_id,
        "reportName": name,
        "payloadDescriptors": [descriptor("DEMAND"), descriptor("BASELINE")],
        "resources": [{"resourceName": "AGGREGATED_REPORT", "intervals": intervals}],
    });
    event
        .create_report(serde_json::from_value(report)?)
        .await
        .map_err(explained)?;
    tracing::info!("the draw in event {} is reported to the server", record.id);
    Ok(())
}

/// The client's secret goes there, so it must not travel in clear.
fn address(text: &str) -> Result<Url> {
    let url = Url::parse(text).with_context(|| {
        format!("{text:?} is not an address like https://vtn.example.org/openadr3/3.1.0")
    })?;
    let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    ensure!(
        url.scheme() == "https" || url.scheme() == "http" && is_local,
        "{text} must begin with https://, unless it is on this machine"
    );
    Ok(url)
}

fn explained(error: Error) -> anyhow::Error {
    match error {
        Error::Reqwest(error) if error.is_decode() => {
            anyhow!(error).context("the server's answer is not OpenADR 3.1")
        }
        Error::Reqwest(error) => anyhow!(error).context("the server does not answer"),
        Error::AuthProblem(problem) => anyhow!(
            "the server refuses the client's id or secret: {}",
            problem
                .error_description
                .unwrap_or(format!("{:?}", problem.error))
        ),
        Error::Problem(problem) => anyhow!(
            "the server answers {}: {}",
            problem.status,
            problem.detail.or(problem.title).unwrap_or_default()
        ),
        other => other.into(),
    }
}
