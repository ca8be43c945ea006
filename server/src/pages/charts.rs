//! The charts of throughput, failures and waiting time.

use std::time::Duration;

use hostq_shared::{text::in_words, wire};
use hostq_store::Activity;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;

use super::parts::{Tone, number, time};

pub(super) const STEPS: usize = 60;

/// How far back the overview looks.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(super) enum Period {
    #[default]
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "24h")]
    Day,
    #[serde(rename = "7d")]
    Week,
}

impl Period {
    /// The minutes in one bar.
    pub(super) fn step(self) -> usize {
        [1, 24, 7 * 24][self as usize]
    }

    pub(super) fn as_str(self) -> &'static str {
        ["1h", "24h", "7d"][self as usize]
    }

    pub(super) fn in_words(self) -> &'static str {
        ["the last hour", "the last day", "the last week"][self as usize]
    }

    pub(super) fn start(self) -> Timestamp {
        let length = Duration::from_secs((STEPS * self.step() * 60) as u64);
        wire::now().checked_sub(length).unwrap_or_default()
    }

    pub(super) fn choices(self) -> Markup {
        html! {
            nav.choices aria-label="Period" {
                @for (period, name) in [(Self::Hour, "Hour"), (Self::Day, "Day"), (Self::Week, "Week")] {
                    a href={ "?period=" (period.as_str()) } aria-current=[(period == self).then_some("true")] { (name) }
                }
            }
        }
    }
}

pub(super) fn all(activity: &[Activity], period: Period) -> Markup {
    let sum = |of: fn(&Activity) -> u64| activity.iter().map(of).sum::<u64>();
    let mean_wait = |waited: u64, tasks| waited.checked_div(tasks).unwrap_or(0);
    let duration = |milliseconds| in_words(Duration::from_millis(milliseconds));
    let bars = |of: &dyn Fn(&Activity) -> u64| Vec::from_iter(activity.iter().map(of));
    let waited = mean_wait(sum(|it| it.waited_ms), sum(|it| it.started));
    let charts: [(_, _, _, _, &dyn Fn(u64) -> String); 3] = [
        ("Tasks ended", number(sum(|it| it.ended)), Tone::Active, bars(&|it| it.ended), &number),
        ("Failures", number(sum(|it| it.failed)), Tone::Bad, bars(&|it| it.failed), &number),
        (
            "Mean wait to start",
            duration(waited),
            Tone::Waiting,
            bars(&|it| mean_wait(it.waited_ms, it.started)),
            &duration,
        ),
    ];
    html! {
        section #charts .charts aria-label="Charts" {
            @for (name, total, tone, bars, show) in charts {
                @let peak = bars.iter().copied().max().unwrap_or(0);
                @let scale = format!("peak {}, in bars of {} min", show(peak), period.step());
                figure class=(tone.class()) {
                    figcaption { span { (name) } " " strong { (total) } }
                    small { (scale) }
                    svg viewBox={ "0 0 " (STEPS * 5) " 100" } preserveAspectRatio="none" role="img" aria-label={ (name) ": " (scale) } {
                        @for (index, value) in bars.into_iter().enumerate().filter(|(_, value)| *value > 0) {
                            @let height = (value * 100 / peak).max(2);
                            rect x=(index * 5) y=(100 - height) width="4" height=(height) {
                                title { (show(value)) ", " ((STEPS - 1 - index) * period.step()) " min ago" }
                            }
                        }
                    }
                    small.axis { (time(period.start())) span { "now" } }
                }
            }
        }
    }
}
