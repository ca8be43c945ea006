//! The form that runs a command, once its hosts have been shown.

use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use hostq_producer::{DryRun, JobId};
use hostq_shared::{
    digest, ranges,
    spec::{DurationText, JobSpec},
    wire::Json,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    layout::{Visit, redirect},
    parts::{Tone, counted, empty, field, notice, short},
};
use crate::{
    app::App,
    input::{Form, Query},
    problem::{Problem, Result},
    submit::job_of,
};

/// The fields as they were typed, so that a mistake in one loses none.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RunForm {
    target: Option<String>,
    shell: Option<String>,
    module: Option<String>,
    args: Option<String>,
    name: Option<String>,
    user: Option<String>,
    timeout: Option<String>,
    retries: Option<String>,
    serial: Option<String>,
    max_failures: Option<String>,
    until: Option<String>,
    skip_offline: bool,
    /// From the button that sends: the job's ID, and the digest of what was shown.
    send: Option<String>,
}

fn parsed<T, E: ToString>(
    label: &str,
    typed: &Option<String>,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    let value = typed.as_deref().map(str::trim).map(parse).transpose();
    value.map_err(|why| Problem::unprocessable(format!("{label}: {}", why.to_string())))
}

impl RunForm {
    fn spec(&self) -> Result<JobSpec> {
        if self.shell.is_some() == self.module.is_some() {
            return Err(Problem::unprocessable("give either a command or a module"));
        }
        let args = parsed("Arguments", &self.args, |text| Json::rewrite(text, |_| None))?;
        Ok(JobSpec {
            target: self.target.as_deref().unwrap_or_default().trim().into(),
            // Browsers send CRLF, and a shell would take the CR for part of the line.
            shell: self.shell.as_ref().map(|text| text.replace("\r\n", "\n")),
            args: args.or(self.module.as_ref().map(|_| Json::of(&serde_json::Map::new()))),
            module: self.module.as_deref().map(|name| name.trim().into()),
            name: self.name.clone(),
            user: self.user.as_deref().map(|name| name.trim().into()),
            timeout: parsed("Time limit", &self.timeout, |text| {
                DurationText::try_from(text.to_owned())
            })?,
            retries: parsed("Retries", &self.retries, str::parse)?.unwrap_or(0),
            serial: parsed("At a time", &self.serial, str::parse)?,
            max_failures: parsed("Failures allowed", &self.max_failures, str::parse)?,
            until: self.until.clone(),
            skip_offline: self.skip_offline,
            ..JobSpec::default()
        })
    }
}

async fn dry_run(app: &App, spec: JobSpec) -> Result<DryRun> {
    app.condition.require_broker()?;
    Ok(Box::pin(app.reader.dry_run(job_of(spec)?)).await?)
}

pub(super) async fn show(visit: Visit, Query(form): Query<RunForm>) -> Response {
    let why_not = match visit.app.key {
        _ if visit.may_act() => return page(&visit, &form, html! {}, None),
        Some(_) => {
            html! { "Your token is a viewer's. Log in with an operator's to run something." }
        }
        None => {
            html! { "This server only reads. Start it with " code { "--key" } ", and add that key to the hosts' trust files." }
        }
    };
    visit.page("Run", html! { h1 { "Run" } (empty(why_not)) })
}

/// For the script, while a target is being typed.
pub(super) async fn matching_hosts(visit: Visit, Query(form): Query<RunForm>) -> Html<String> {
    let Some(target) = form.target else { return Html(String::new()) };
    let spec =
        JobSpec { target: target.trim().into(), shell: Some("true".into()), ..JobSpec::default() };
    let answer = dry_run(&visit.app, spec).await;
    Html(
        answer
            .map_or_else(|why| html! { (short(&why.detail, 300)) }, |it| hosts(&it))
            .into_string(),
    )
}

fn hosts(plan: &DryRun) -> Markup {
    let troubles = [("Offline", &plan.offline), ("Drained", &plan.drained), ("Stuck", &plan.stuck)];
    html! {
        @if let Some(pool) = &plan.pool { "One worker of the pool " (pool) ", which has " }
        strong { (counted(plan.hosts.len(), "host")) }
        @if !plan.hosts.is_empty() { ": " (short(&ranges(&plan.hosts), 4000)) } "."
        @for (trouble, hosts) in troubles.iter().filter(|(_, hosts)| !hosts.is_empty()) {
            " " strong { (trouble) } ": " (short(&ranges(*hosts), 1000)) "."
        }
    }
}

/// Nothing is sent unless the form and its hosts are just as they were shown.
pub(super) async fn check_or_send(visit: Visit, Form(form): Form<RunForm>) -> Result<Response> {
    visit.app.client_for(&visit.token, Default::default())?;
    let attempt = async {
        let spec = form.spec()?;
        let plan = dry_run(&visit.app, spec.clone()).await?;
        let members = plan.pool.is_none().then_some(&plan.hosts);
        let shown = digest(Json::of(&(&spec, members)).as_str().as_bytes());
        let id = form.send.as_ref().and_then(|send| send.strip_suffix(&shown)?.parse().ok());
        if id.is_some() {
            let job = visit.app.submit(&visit.token, JobSpec { id, ..spec }).await?;
            return Ok(redirect(&visit.app, &format!("jobs/{job}")));
        }
        let preview = html! {
            @if form.send.is_some() {
                (notice(Tone::Warning, html! { "Nothing was sent, since the form or its hosts have changed. Look again." }))
            }
            (notice(Tone::Active, html! {
                (hosts(&plan))
                @if plan.skipped > 0 { " It would skip " (counted(plan.skipped as usize, "task")) "." }
                @if let Some(window) = plan.window { " It goes " (counted(window as usize, "task")) " at a time." }
                @if let Some(waves) = &plan.waves { " It goes in " (counted(waves.len(), "wave")) "." }
            }))
        };
        let label = match &plan.pool {
            Some(pool) => format!("Run in pool:{pool}"),
            None => format!("Run on {}", counted(plan.hosts.len(), "host")),
        };
        Result::<_>::Ok(page(
            &visit,
            &form,
            preview,
            Some((label, format!("{}{shown}", JobId::generate()))),
        ))
    };
    match attempt.await {
        Err(problem) if problem.job.is_none() => {
            let mistake =
                notice(Tone::Bad, html! { "Nothing was sent: " (short(&problem.detail, 2000)) });
            Ok((StatusCode::UNPROCESSABLE_ENTITY, page(&visit, &form, mistake, None))
                .into_response())
        }
        outcome => outcome,
    }
}

/// `send` has the label and the value of the button that sends.
fn page(
    visit: &Visit,
    form: &RunForm,
    remarks: Markup,
    send: Option<(String, String)>,
) -> Response {
    let content = html! {
        h1 { "Run" }
        form.run method="post" action="run" {
            (field("Target", "target", form.target.as_ref(), "all, web*, role=db or pool:NAME"))
            p #matching .hint role="status" {}
            label {
                span { "Command, for the shell" }
                textarea name="shell" rows="4" placeholder="uptime" autocapitalize="off" spellcheck="false" { (form.shell.as_deref().unwrap_or_default()) }
            }
            details open[form.module.is_some()] {
                summary { "A module instead" }
                div.fields {
                    (field("Module", "module", form.module.as_ref(), "ping"))
                    div.wide { (field("Arguments", "args", form.args.as_ref(), "JSON")) }
                }
            }
            div.fields {
                (field("Name", "name", form.name.as_ref(), ""))
                (field("As user", "user", form.user.as_ref(), "the worker's"))
                (field("Time limit", "timeout", form.timeout.as_ref(), "none, or like 5m"))
                (field("Retries", "retries", form.retries.as_ref(), "0"))
            }
            div.fields {
                (field("At a time", "serial", form.serial.as_ref(), "all, 2 or 1,25%"))
                (field("Failures allowed", "max_failures", form.max_failures.as_ref(), "0"))
                div.wide { (field("Check afterwards", "until", form.until.as_ref(), "curl -fs localhost/health")) }
            }
            label.check { input type="checkbox" name="skip_offline" value="true" checked[form.skip_offline]; "Skip hosts that take no work" }
            div #preview tabindex="-1" autofocus[!remarks.0.is_empty()] { (remarks) }
            // Enter presses the first button, which must never be the one that sends.
            div.toolbar {
                button.primary[send.is_none()] { "Preview" }
                @if let Some((label, value)) = send { button.primary name="send" value=(value) { (label) } }
            }
        }
    };
    visit.page("Run", content)
}
