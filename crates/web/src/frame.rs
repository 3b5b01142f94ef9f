//! The page around the parts that its script fetches again and again, and what every response has.
//! It holds nothing of the cluster, so it needs no token.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{Html, Response};
use axum::routing::{MethodRouter, get};
use axum::{Router, middleware};
use maud::{DOCTYPE, Markup, html};

use crate::backend::Failure;

const STYLE: &str = concat!(
    include_str!("../../../vendor/uplot/uPlot.min.css"),
    include_str!("../assets/dashboard.css")
);
const SCRIPT: &str = concat!(
    "/* uPlot\n",
    include_str!("../../../vendor/uplot/LICENSE"),
    "*/\n",
    include_str!("../../../vendor/uplot/uPlot.iife.min.js"),
    include_str!("../assets/charts.js"),
    include_str!("../assets/dashboard.js")
);
/// Each with its label.
const STATES: [(&str, &str); 12] = [
    ("", "not ended"),
    ("pending", "pending"),
    ("running", "running"),
    ("suspended", "suspended"),
    ("ended", "ended"),
    ("completed", "completed"),
    ("failed", "failed"),
    ("cancelled", "cancelled"),
    ("timeout", "out of time"),
    ("out_of_memory", "out of memory"),
    ("node_fail", "lost with a node"),
    ("all", "any state"),
];

pub(crate) async fn of_controller() -> Html<String> {
    let listing = html! {
        section #listing hidden {
            form #search {
                h2 { "Jobs" }
                @for (name, label) in [("id", "id"), ("name", "part of a name"), ("user", "user"), ("account", "account"), ("partition", "partition")] {
                    input name=(name) placeholder=(label) aria-label=(label);
                }
                select name="state" aria-label="state" {
                    @for (value, label) in STATES { option value=(value) { (label) } }
                }
            }
            div #jobs {}
        }
        aside #panel role="dialog" aria-label="job" hidden {
            button .close data-param="job" data-value="" { "Close" }
            div #job {}
            p #refusal .warning role="alert" hidden {}
        }
    };
    page(
        "The controller",
        html! { "A token, from " code { "ebbtide token --api" } },
        listing,
    )
}

pub(crate) async fn of_steering() -> Html<String> {
    page(
        "Steering",
        html! { "The token in steering's " code { "--token-file" } },
        html! {},
    )
}

fn page(daemon: &str, prompt: Markup, listing: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "ebbtide" }
                link rel="stylesheet" href="dashboard.css";
                script src="dashboard.js" defer {}
            }
            body {
                p #trouble role="alert" data-daemon=(daemon) hidden {}
                main {
                    form #sign-in hidden {
                        label { (prompt) " " input name="token" type="password" autocomplete="off"; }
                        button { "Sign in" }
                    }
                    div #cluster {}
                    (listing)
                    p { button #sign-out hidden { "Sign out" } }
                }
            }
        }
    };
    Html(page.into_string())
}

pub(crate) fn asset<S: Clone + Send + Sync + 'static>(
    kind: &'static str,
    text: &'static str,
) -> MethodRouter<S> {
    get(async move || ([(header::CONTENT_TYPE, kind)], text))
}

/// Adds what the page loads.
pub(crate) fn complete(routes: Router) -> Router {
    routes
        .route("/dashboard.css", asset("text/css", STYLE))
        .route("/dashboard.js", asset("text/javascript", SCRIPT))
        .fallback(async || Failure(StatusCode::NOT_FOUND, "there is no such route".into()))
        .layer(middleware::map_response(with_safeguards))
}

/// If users' text ever became markup, it could still run nothing.
async fn with_safeguards(mut response: Response) -> Response {
    let policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let safeguards = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(safeguards.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
