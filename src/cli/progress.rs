//! Shows how far snapshots are: a bar a table on a terminal, and a log line now and then elsewhere.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::stats::{CopyView, units};

const LOG_EVERY: Duration = Duration::from_secs(10);
/// More would not fit a small terminal.
const MOST_SHOWN: usize = 12;

pub struct Progress {
    terminal: Option<MultiProgress>,
    bars: HashMap<String, ProgressBar>,
    logged: Option<Instant>,
}

impl Progress {
    pub fn new(bars: Option<MultiProgress>) -> Self {
        Self { terminal: bars.filter(|bars| !bars.is_hidden()), bars: HashMap::new(), logged: None }
    }

    pub fn show(&mut self, copies: &[CopyView]) {
        let mut open: Vec<_> = copies.iter().filter(|copy| !copy.finished).collect();
        open.sort_by_key(|copy| copy.rows == 0);
        open.truncate(MOST_SHOWN);
        let Some(terminal) = &self.terminal else { return self.log(&open) };
        self.bars.retain(|table, bar| {
            let shown = open.iter().any(|copy| copy.table == *table);
            if !shown {
                bar.finish_and_clear();
                terminal.remove(bar);
            }
            shown
        });
        for copy in open {
            let bar = self.bars.entry(copy.table.clone()).or_insert_with(|| terminal.add(new_bar(&copy.table)));
            bar.update(|state| {
                state.set_len(copy.rows_estimated.unwrap_or(copy.rows).max(1));
                state.set_pos(copy.rows);
            });
            bar.set_message(figures(copy));
        }
    }

    fn log(&mut self, open: &[&CopyView]) {
        let begun: Vec<_> = open.iter().filter(|copy| copy.rows > 0).collect();
        if !begun.is_empty() && self.logged.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
            self.logged = Some(Instant::now());
            for copy in begun {
                tracing::info!("copying {}: {}", units::printable(&copy.table), figures(copy));
            }
        }
    }
}

fn new_bar(table: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:24!} {bar:20.cyan/dim} {wide_msg}").expect("a valid template");
    ProgressBar::no_length().with_style(style.progress_chars("━╸─")).with_prefix(units::printable(table))
}

/// `40,000 of about 100,000 rows, 20,000/s, 3.0s left`.
pub fn figures(copy: &CopyView) -> String {
    let (rows, rate) = (units::count(copy.rows), units::rate(copy.rows_per_second));
    match (copy.rows_estimated, copy.seconds_left) {
        _ if copy.finished => format!("{rows} rows, done"),
        (Some(all), Some(left)) => {
            format!("{rows} of about {} rows, {rate}/s, {} left", units::count(all), units::time(left))
        }
        (Some(all), None) => format!("{rows} of about {} rows", units::count(all)),
        (None, _) => format!("{rows} rows, {rate}/s"),
    }
}
