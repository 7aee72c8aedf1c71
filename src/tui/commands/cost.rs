//! `/cost`: what this session and today have cost, and on what.

use anyhow::Result;
use chrono::{Days as DayCount, Local, NaiveDate};
use rust_decimal::Decimal;

use crate::config::Budgets;
use crate::history::Books;
use crate::ledger::{Days, Grouping, MetricsReport, Spending, Sums, Whose};
use crate::project::Store;
use crate::text::figures::{dollars, plural};
use crate::text::wrap;
use crate::tui::Place;
use crate::tui::effect::Effect;
use crate::tui::look::Role;
use crate::tui::overlay::Overlay;
use crate::tui::session::SessionView;
use crate::tui::widgets::Paragraph;
use crate::tui::workbench::Roster;

const CHART_DAYS: u64 = 14;
const LABEL_WIDTH: usize = 32;
const BAR_WIDTH: usize = 24;
const MOST_ROWS: usize = 8;

#[derive(Default)]
struct Sheet {
    paragraphs: Vec<Paragraph>,
}

pub fn show(view: &SessionView, roster: &Roster, place: &Place) -> Effect {
    let mut sheet = Sheet::default();
    let session = view.trace.totals;
    let budget = view.status.budget.or(place.config.budget.session);
    sheet.total("This session", &session.cost_text(), session.calls, budget);
    if roster.is_in_use(view) {
        let all = roster.total(view);
        sheet.total("All sessions here", &all.cost_text(), all.calls, None);
    }
    let place = place.clone();
    Effect::background(move || {
        if let Err(error) = sheet.add_ledgers(&place) {
            sheet.warn(format!("{error:#}"));
        }
        Overlay::sheet("Cost".into(), sheet.paragraphs).into()
    })
}

impl Sheet {
    fn add_ledgers(&mut self, Place { home, project, config }: &Place) -> Result<()> {
        let mut stores = Store::all(home);
        stores.retain(|store| *store != project.store);
        stores.insert(0, project.store.clone());
        if stores.len() > 1 || config.project_budget.has_period() {
            self.spending("In this project", &stores[..1], config.project_budget)?;
        }
        self.spending("In all projects", &stores, config.budget)?;

        let today = Local::now().date_naive();
        let first = today.checked_sub_days(DayCount::new(CHART_DAYS - 1)).unwrap_or(today);
        let since = |day| Days { since: Some(day), until: Some(today) };
        let books = Books::open(stores, since(first), &mut |warning| self.warn(warning))?;
        for grouping in [Grouping::Outcome, Grouping::Project, Grouping::Session] {
            let report = books.report(grouping, since(today), Whose::Crab)?;
            if report.groups.len() > usize::from(grouping == Grouping::Project) {
                self.heading(&format!("Today, by {grouping}"));
                self.largest(&report);
            }
        }
        self.days(&books.report(Grouping::Day, since(first), Whose::Crab)?);
        Ok(())
    }

    fn spending(&mut self, heading: &str, stores: &[Store], budget: Budgets) -> Result<()> {
        let Spending { today, month, .. } = Spending::in_stores(stores)?;
        self.heading(heading);
        self.total("Today", &today.cost_text(), today.calls, budget.day);
        self.total("This month", &month.cost_text(), month.calls, budget.month);
        Ok(())
    }

    /// What does not get a row of its own is summed in the last.
    fn largest(&mut self, report: &MetricsReport) {
        let mut rows = Vec::new();
        for (group, sums) in &report.groups {
            let title = report.titles.get(group).cloned();
            let is_outcome = report.grouping == Grouping::Outcome;
            let name = if is_outcome { group.replace('_', " ") } else { group.clone() };
            rows.push((title.unwrap_or(name), *sums));
        }
        rows.sort_by_key(|(_, sums)| std::cmp::Reverse(sums.at_least()));
        if rows.len() > MOST_ROWS {
            let rest = rows.split_off(MOST_ROWS - 1);
            let mut sums = Sums::default();
            for (_, more) in &rest {
                sums.add(more);
            }
            rows.push((format!("{} more", rest.len()), sums));
        }
        self.bars(&rows);
    }

    /// Starts at the first day that has calls, and leaves no later one out.
    fn days(&mut self, report: &MetricsReport) {
        let first = report.groups.keys().next().and_then(|day| day.parse::<NaiveDate>().ok());
        let Some(first) = first else { return };
        let mut rows = Vec::new();
        for day in first.iter_days().take_while(|day| Some(*day) <= report.days.until) {
            let sums = report.groups.get(&day.to_string()).copied().unwrap_or_default();
            rows.push((day.format("%a %-d %b").to_string(), sums));
        }
        self.heading("By day");
        self.bars(&rows);
    }

    fn bars(&mut self, rows: &[(String, Sums)]) {
        let dearest = rows.iter().filter_map(|(_, sums)| sums.at_least()).max().unwrap_or_default();
        for (label, sums) in rows {
            let share = sums.at_least().and_then(|cost| cost.checked_div(dearest));
            let cells = (share.unwrap_or_default() * Decimal::from(BAR_WIDTH)).ceil();
            let bar = format!("{:<BAR_WIDTH$} ", "█".repeat(cells.try_into().unwrap_or(0)));
            let label = wrap::clip(label, LABEL_WIDTH - 1);
            let padding = " ".repeat(LABEL_WIDTH.saturating_sub(wrap::width(&label)));
            let row = Paragraph::new(Role::Text, label + &padding).with_suffix(Role::Key, &bar);
            self.paragraphs.push(row.with_suffix(Role::Cost, &sums.cost_text()));
        }
    }

    fn total(&mut self, period: &str, cost: &str, calls: u64, limit: Option<Decimal>) {
        let mut text = format!("{period:<18}{cost} in {}", plural(calls, "call"));
        if limit.is_some() {
            text += &format!(", of a budget of {}", dollars(limit));
        }
        self.paragraphs.push(Paragraph::new(Role::Text, text));
    }

    fn heading(&mut self, text: &str) {
        self.paragraphs.push(Paragraph::new(Role::Heading, text).after_gap());
    }

    fn warn(&mut self, text: String) {
        self.paragraphs.push(Paragraph::new(Role::Warning, text));
    }
}
