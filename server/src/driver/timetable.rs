//! When a schedule is due, and what to do about the times that have passed. It is given the time.

use std::{iter::successors, time::Duration};

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use hostq_shared::{text::quoted, wire::later};
use jiff::{
    Timestamp,
    civil::{DateTime, date},
    tz::{AmbiguousOffset, TimeZone},
};

/// A run that is no later than this is on time, whatever its schedule says of catching up.
const ON_TIME: Duration = Duration::from_secs(5);
/// Counting stops here, so that a year of downtime takes no longer than a day.
pub(super) const MOST_MISSES: u32 = 10_000;

/// A cron expression in a time zone.
pub struct Timetable {
    cron: Cron,
    zone: TimeZone,
    /// Such a schedule follows elapsed time through a change of the clocks, and any other the wall clock.
    runs_every_hour: bool,
}

/// What to do about the due times up to now.
#[derive(Debug, PartialEq)]
pub(super) struct Plan {
    /// The first of those that get no run, and how many they are.
    pub(super) missed: Option<(Timestamp, u32)>,
    /// The one that does.
    pub(super) run: Option<Timestamp>,
    pub(super) next: Option<Timestamp>,
}

impl Timetable {
    /// The error names the cause: a bad expression or zone, or a date that never comes.
    pub fn new(expression: &str, zone: Option<&str>) -> Result<Self, String> {
        let shown = quoted(expression);
        let words = Vec::from_iter(expression.split_whitespace().rev());
        // As in cron, a day or a weekday is enough only if neither of the two fields begins with `*`.
        let needs_both =
            [0, 2].iter().any(|at| words.get(*at).is_some_and(|it| it.starts_with('*')));
        let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed);
        let (parser, fields) = (parser.dom_and_dow(needs_both).build(), words.len());
        if !(5..=6).contains(&fields) && !expression.starts_with('@') {
            return Err(format!(
                "{shown} has {fields} fields; cron has five (minute, hour, day, month, weekday), or six with seconds first"
            ));
        }
        let cron = parser.parse(expression).map_err(|why| match fields {
            1 => format!("{shown} is not @hourly, @daily, @weekly, @monthly or @yearly"),
            _ => format!("{shown} is not cron (minute 0-59, hour 0-23, day 1-31, month 1-12, weekday 0-7): {why}"),
        })?;
        let zone = match zone {
            None | Some("UTC") => TimeZone::UTC,
            Some(name) => {
                TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
                    format!(
                        "{} is not a time zone that this machine knows, like Europe/Berlin",
                        quoted(name)
                    )
                })?
            }
        };
        let next_after = |time: DateTime| cron.find_next_occurrence(&time, false).ok();
        let first = next_after(date(2026, 1, 1).at(0, 0, 0, 0));
        let first = first.ok_or_else(|| format!("{shown} names a date that never comes"))?;
        let in_hour = |hour| first.date().at(hour, first.minute(), first.second(), 0);
        let runs_every_hour =
            (0..24).all(|hour| cron.is_time_matching(&in_hour(hour)).unwrap_or(false));
        Ok(Self { cron, zone, runs_every_hour })
    }

    /// The due times after `time`.
    pub fn after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        successors(self.next_after(time), |due| self.next_after(*due))
    }

    fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let start = Timestamp::from_second(time.as_second()).ok()?.to_zoned(self.zone.clone());
        if self.runs_every_hour {
            return Some(self.cron.find_next_occurrence(&start, false).ok()?.timestamp());
        }
        let next = |wall: &DateTime| self.cron.find_next_occurrence(wall, false).ok();
        let times =
            successors(next(&start.datetime()), next).filter_map(|wall| self.first_instant(wall));
        times.into_iter().find(|due| *due > time)
    }

    /// A time that is shown twice counts the first time. One that is skipped counts just after the gap.
    fn first_instant(&self, wall: DateTime) -> Option<Timestamp> {
        let ambiguous = self.zone.to_ambiguous_timestamp(wall);
        let (offset, earlier) = (ambiguous.offset(), ambiguous.earlier().ok()?);
        match offset {
            AmbiguousOffset::Gap { .. } => Some(self.zone.following(earlier).next()?.timestamp()),
            _ => Some(earlier),
        }
    }

    /// `first` is the earliest due time that has not been dealt with, and is not after `now`.
    pub(super) fn plan(&self, first: Timestamp, now: Timestamp, catch_up: Duration) -> Plan {
        // Looking back twice as far each time finds the latest without going through them all.
        let starts =
            (0..40).map(|power| now.checked_sub(Duration::from_secs(1 << power)).unwrap_or(first));
        let last_after = |start| self.after(start).take_while(|due| *due <= now).last();
        let starts = starts.take_while(|start| *start > first).chain([first]);
        let latest = starts.filter_map(last_after).next().unwrap_or(first);
        let run = Some(latest).filter(|due| now <= later(*due, catch_up.max(ON_TIME)));
        let all = [first].into_iter().chain(self.after(first));
        let missed =
            all.take_while(|due| *due <= now && Some(*due) != run).take(MOST_MISSES as usize);
        let missed = Some((first, missed.count() as u32)).filter(|(_, times)| *times > 0);
        Plan { missed, run, next: self.next_after(now) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(cron: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
        let table = Timetable::new(cron, Some(zone)).unwrap();
        let shown =
            |due: Timestamp| due.to_zoned(table.zone.clone()).strftime("%d %R%z").to_string();
        table.after(from.parse().unwrap()).take(count).map(shown).collect()
    }

    #[test]
    fn a_skipped_hour_runs_once_just_after_and_a_repeated_one_once() {
        let (spring, autumn) = ("2027-03-27T12:00Z", "2027-10-30T12:00Z");
        let berlin = |cron, from, count| times(cron, "Europe/Berlin", from, count);
        assert_eq!(berlin("30 2 * * *", spring, 2), ["28 03:00+0200", "29 02:30+0200"]);
        assert_eq!(berlin("*/20 2 * * *", spring, 2), ["28 03:00+0200", "29 02:00+0200"]);
        assert_eq!(berlin("0 2,3 * * *", spring, 2), ["28 03:00+0200", "29 02:00+0200"]);
        assert_eq!(berlin("30 2 * * *", autumn, 2), ["31 02:30+0200", "01 02:30+0100"]);
        assert_eq!(
            berlin("0,30 2 * * *", autumn, 3),
            ["31 02:00+0200", "31 02:30+0200", "01 02:00+0100"]
        );
        assert_eq!(berlin("30 2 * * *", "2027-10-31T01:10Z", 1), ["01 02:30+0100"]);
        let hourly = berlin("30 * * * *", "2027-10-31T00:00Z", 3);
        assert_eq!(hourly, ["31 02:30+0200", "31 02:30+0100", "31 03:30+0100"]);
        assert_eq!(
            times("15 2 * * *", "Australia/Lord_Howe", "2027-10-02T00:00Z", 1),
            ["03 02:30+1100"]
        );
    }

    #[test]
    fn a_day_or_a_weekday_is_enough_unless_one_begins_with_a_star() {
        let days = |cron| times(cron, "UTC", "2026-12-31T12:00Z", 2);
        assert_eq!(days("0 0 1 * 1"), ["01 00:00+0000", "04 00:00+0000"]);
        assert_eq!(days("0 0 */2 * 1"), ["11 00:00+0000", "25 00:00+0000"]);
    }

    #[test]
    fn what_cannot_run_is_refused_with_its_cause() {
        for (cron, zone, cause) in [
            ("* * * *", "UTC", "has 4 fields"),
            ("0 0 0 1 1 * 2030", "UTC", "has 7 fields"),
            ("@reboot", "UTC", "is not @hourly"),
            ("61 * * * *", "UTC", "is not cron"),
            ("*/0 * * * *", "UTC", "is not cron"),
            ("0 0 30 2 *", "UTC", "never comes"),
            ("0 0 * * *", "Europe/Berln", "not a time zone"),
        ] {
            let why = Timetable::new(cron, Some(zone)).err().unwrap_or_default();
            assert!(why.contains(cause), "{cron}: {why}");
        }
    }

    /// A server looks at random moments, with random downtime between them, across changes of the clocks.
    #[test]
    fn each_due_time_gets_one_run_or_one_miss_and_only_the_latest_is_made_up() {
        let crons = ["*/7 * * * *", "30 2 * * *", "0,30 1-3 * * *", "10 */10 * * * *", "0 0 * * 0"];
        let (mut made_up, mut misses) = (0, 0);
        for seed in 0..60 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let zone = ["UTC", "Europe/Berlin", "America/Santiago"][rng.usize(..3)];
            let table = Timetable::new(crons[rng.usize(..crons.len())], Some(zone)).unwrap();
            let start =
                ["2027-03-27T00:00Z", "2027-10-30T00:00Z", "2027-04-03T00:00Z"][rng.usize(..3)];
            let (start, catch_up) = (start.parse().unwrap(), Duration::from_secs(rng.u64(..7200)));
            let (mut expected, mut now) = (table.after(start).peekable(), start);
            let mut first = *expected.peek().unwrap();
            for _ in 0..40 {
                let longest = [2_000, 600_000, 20_000_000][rng.usize(..3)];
                now += Duration::from_millis(rng.u64(..longest));
                if first > now {
                    continue;
                }
                let mut passed =
                    Vec::from_iter(std::iter::from_fn(|| expected.next_if(|due| *due <= now)));
                let run = passed.pop_if(|latest| *latest + catch_up.max(ON_TIME) >= now);
                let missed = passed.first().map(|first| (*first, passed.len() as u32));
                let next = expected.peek().copied();
                assert_eq!(
                    table.plan(first, now, catch_up),
                    Plan { missed, run, next },
                    "seed {seed}"
                );
                (made_up, misses, first) =
                    (made_up + usize::from(run.is_some()), misses + passed.len(), next.unwrap());
            }
        }
        assert!(made_up > 100 && misses > 100);
    }

    #[test]
    fn years_of_downtime_are_one_miss() {
        let (table, first) = (Timetable::new("* * * * * *", None).unwrap(), Timestamp::UNIX_EPOCH);
        let now: Timestamp = "2027-01-01T00:00Z".parse().unwrap();
        let Plan { missed, run, .. } = table.plan(first, now, Duration::ZERO);
        assert_eq!((missed, run), (Some((first, MOST_MISSES)), Some(now)));
    }
}
