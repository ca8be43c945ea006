//! The webhooks, and their recent deliveries.

use axum::response::Response;
use hostq_admin::settings::WebhookSubject;
use hostq_store::Delivery;
use maud::{Markup, html};

use super::{
    layout::Visit,
    parts::{Tone, badge, empty, headings, in_words, number, short, time},
};
use crate::{problem::Result, webhooks::Webhook};

const DELIVERIES_SHOWN: usize = 25;

pub(super) async fn show(visit: Visit) -> Result<Response> {
    let mut sections = Vec::new();
    for webhook in &visit.app.webhooks {
        let name = webhook.name.clone();
        let read = visit.app.stores.run(move |store| {
            Ok((
                store.webhook_place(&name)?.waiting,
                store.recent_deliveries(&name, DELIVERIES_SHOWN)?,
            ))
        });
        let (waiting, deliveries) = read.await?;
        sections.push(section(webhook, waiting, &deliveries));
    }
    let content = html! {
        h1 { "Webhooks" }
        @if sections.is_empty() {
            (empty(html! { "There is no webhook. Add a table like this to the server's config file, and restart it." }))
            pre { "[[server.webhook]]\nname = \"on-call\"\nurl = \"https://chat.example.com/hooks/…\"\nsecret = \"whsec_…\"\nformat = \"text\"\nstates = [\"failed\", \"timed_out\", \"lost\"]" }
        }
        @for section in sections { (section) }
    };
    Ok(visit.live_page("Webhooks", content))
}

fn section(webhook: &Webhook, waiting: usize, deliveries: &[Delivery]) -> Markup {
    let filter = &webhook.filter;
    html! {
        section data-key=(webhook.name) {
            h2 { (short(&webhook.name, 100)) @if waiting > 0 { " " (badge(Tone::Waiting, format!("{} waiting", number(waiting as u64)))) } }
            p.hint {
                "Posts to " (webhook.url.host_str().unwrap_or_default()) " when a "
                @if webhook.on == WebhookSubject::Job { "job" } @else { "task" } " ends. "
                @for state in &filter.states { span.tag { (in_words(*state)) } " " }
                @if let Some(name) = &filter.name { span.tag { "named " (short(name, 80)) } " " }
                @for (key, value) in &filter.tags { span.tag { (short(&format!("{key}={value}"), 80)) } " " }
            }
            @if deliveries.is_empty() { (empty(html! { "Nothing that it asks for has ended yet." })) } @else {
                table {
                    (headings(&["About", "State", "Last answer", "Attempts", "Made"]))
                    tbody { @for delivery in deliveries { (row(delivery)) } }
                }
            }
        }
    }
}

fn row(delivery: &Delivery) -> Markup {
    html! {
        tr data-key=(delivery.cursor) {
            td.main { @if !delivery.subject.is_empty() { a href={ "jobs/" (delivery.subject) } { code { (delivery.subject) } } } }
            td {
                @match delivery.next_at {
                    Some(next) => { (badge(Tone::Waiting, "waiting")) small { "next try " (time(next)) } }
                    None if delivery.delivered => (badge(Tone::Good, "delivered")),
                    None => (badge(Tone::Bad, "given up")),
                }
            }
            td { (short(delivery.answer.as_deref().unwrap_or_default(), 200)) }
            td data-label="attempts" { (delivery.attempts) }
            td { (time(delivery.created_at)) }
        }
    }
}
