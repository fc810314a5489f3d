//! Which tables are suspect, which are being audited, and when each was last proved equal to its topic.

use std::collections::{BTreeMap, BTreeSet};

use super::{AuditView, Stats};
use crate::model::{TableName, TableState};

#[derive(Default)]
pub struct Audits {
    tables: BTreeMap<TableName, AuditView>,
    running: BTreeSet<TableName>,
}

impl Stats {
    pub fn audit_state(&self, table: &TableName, state: &TableState, due: bool) {
        let tables = &mut self.lock().audits.tables;
        if !state.followed {
            tables.remove(table);
            return;
        }
        tables.insert(table.clone(), AuditView::of(table, state, due));
    }

    pub fn audit_running(&self, table: &TableName, is_running: bool) {
        let running = &mut self.lock().audits.running;
        if is_running {
            running.insert(table.clone());
        } else {
            running.remove(table);
        }
    }
}

impl AuditView {
    pub fn of(table: &TableName, state: &TableState, due: bool) -> Self {
        let audit = state.audit.as_ref();
        Self {
            table: table.to_string(),
            suspect: state.suspect.clone(),
            set_aside: state.quarantined.clone(),
            due,
            running: false,
            result: audit.map(|audit| audit.result),
            detail: audit.map(|audit| audit.detail.clone()).filter(|detail| !detail.is_empty()),
            audited_at: audit.map(|audit| audit.at),
            proved_at: state.proved_at,
        }
    }
}

impl Audits {
    pub fn view(&self) -> Vec<AuditView> {
        let view = |(table, view): (_, &AuditView)| AuditView { running: self.running.contains(table), ..view.clone() };
        self.tables.iter().map(view).collect()
    }
}
