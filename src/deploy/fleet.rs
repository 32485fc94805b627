//! All the apps, and the steps that move each towards what is wanted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::deployer::{Facilities, Plan};
use super::order::Order;
use super::scan::scan;
use super::slot::Slot;
use super::version::Version;
use super::{AppName, routing};

/// How many apps may be starting at once.
const STARTS_AT_ONCE: usize = 16;

pub(super) struct Fleet {
    pub facilities: Facilities,
    pub plan: Plan,
    pub slots: BTreeMap<AppName, Slot>,
    /// Out of the table, and waiting for their last requests.
    retired: Vec<Version>,
    stopping: Vec<JoinHandle<()>>,
    /// Those of the last scan, so that each is logged once.
    remarks: Vec<String>,
    is_table_stale: bool,
    is_closed: bool,
}

impl Fleet {
    pub fn new(facilities: Facilities, plan: Plan) -> Self {
        Self {
            facilities,
            plan,
            slots: BTreeMap::new(),
            retired: Vec::new(),
            stopping: Vec::new(),
            remarks: Vec::new(),
            is_table_stale: true,
            is_closed: false,
        }
    }

    /// Follows a new plan. Only an app that the conf has moved is taken as it is found.
    pub fn replan(&mut self, plan: Plan) {
        let is_recompressed = plan.compression != self.plan.compression;
        for (name, slot) in &mut self.slots {
            if slot.refusal.is_some() {
                slot.tried = None;
            }
            if let Some(version) = slot.running.as_mut().filter(|_| is_recompressed)
                && let Err(error) = version.open_files(&plan.compression)
            {
                tracing::error!("{name}: {error}");
            }
        }
        let before = std::mem::replace(&mut self.plan, plan).settings;
        let after = self.plan.settings.clone();
        self.scan(&|name| before.place_of(name) != after.place_of(name));
        self.is_table_stale = true;
        self.advance();
    }

    /// Looks at the disk. What is found for a trusted app need not be seen twice to count.
    pub fn scan(&mut self, is_trusted: &dyn Fn(&AppName) -> bool) {
        let mut findings = scan(&self.plan.settings);
        findings.match_sections(self.facilities.embedded.keys());
        for name in findings.recipes.keys() {
            self.is_table_stale |= !self.slots.contains_key(name);
            self.slots.entry(name.clone()).or_default();
        }
        for (name, slot) in &mut self.slots {
            let recipe = findings.recipes.remove(name);
            if recipe.is_some() || !findings.unreadable.contains(&name.host) {
                slot.observe(recipe, is_trusted(name), self.plan.settings.scan_interval);
            }
        }
        for remark in findings.remarks.iter().filter(|remark| !self.remarks.contains(remark)) {
            tracing::warn!("{remark}");
        }
        self.remarks = findings.remarks;
    }

    /// Takes every step that can be taken without waiting.
    pub fn advance(&mut self) {
        if self.is_closed {
            return;
        }
        let retired_before = self.retired.len();
        let timeout = self.plan.settings.start_timeout;
        self.slots.retain(|name, slot| {
            self.is_table_stale |= slot.collect(name, timeout, &mut self.retired);
            let is_gone = slot.wanted.is_none() && slot.is_settled() && !slot.is_starting();
            if is_gone {
                tracing::info!("undeployed {name}");
                self.retired.extend(slot.running.take());
                self.facilities.telemetry.remove_app(&name.to_string());
                self.is_table_stale = true;
            }
            !is_gone
        });
        self.begin_starts();
        if std::mem::take(&mut self.is_table_stale) {
            self.publish();
        }
        // Only now, so that a client that reconnects at once finds the new version.
        self.retired[retired_before..].iter().for_each(|version| version.drain.begin());
        self.advance_retired();
    }

    fn begin_starts(&mut self) {
        let starting = self.slots.values().filter(|slot| slot.is_starting()).count();
        let due = self
            .slots
            .iter_mut()
            .filter_map(|(name, slot)| Some((name, slot.due()?.clone(), slot)));
        for (name, recipe, slot) in due.take(STARTS_AT_ONCE - starting) {
            slot.begin(Order {
                name: name.clone(),
                recipe,
                embedded: self.facilities.embedded.get(name).cloned(),
                replaces_native: slot
                    .running
                    .as_ref()
                    .is_some_and(|version| version.kind == "native"),
                executors: self.plan.lanes.keys().cloned().collect(),
                compression: self.plan.compression.clone(),
                provisions: self.plan.provisions.clone(),
                upstream_apps: self.plan.settings.upstream_apps,
                limits: self.plan.settings.unpack,
                work: self.facilities.work.clone(),
                sessions: Arc::clone(&self.facilities.sessions),
            });
        }
    }

    /// Stops the retired versions that have drained. Says whether any has yet to finish stopping.
    pub fn advance_retired(&mut self) -> bool {
        for version in self.retired.extract_if(.., |version| !version.is_in_use()) {
            // With no thread to be had, the closure is dropped, which stops the version here.
            let stop =
                thread::Builder::new().name("deploy-stop".into()).spawn(move || drop(version));
            self.stopping.extend(stop.ok());
        }
        self.stopping.retain(|stop| !stop.is_finished());
        !self.retired.is_empty() || !self.stopping.is_empty()
    }

    pub fn is_busy_with(&self, is_meant: &dyn Fn(&AppName) -> bool) -> bool {
        let is_busy = |slot: &Slot| slot.is_starting() || slot.due().is_some();
        !self.is_closed && self.slots.iter().any(|(name, slot)| is_busy(slot) && is_meant(name))
    }

    /// The apps whose files may still be changing.
    pub fn unsettled(&self) -> Vec<AppName> {
        let unsettled = self.slots.iter().filter(|(_, slot)| !self.is_closed && !slot.is_settled());
        unsettled.map(|(name, _)| name.clone()).collect()
    }

    pub fn stop(&mut self, name: &AppName) {
        let Some(slot) = self.slots.get_mut(name) else { return };
        slot.is_stopped = true;
        let version = slot.running.take();
        self.publish();
        if let Some(version) = version {
            tracing::info!("stopped {name}");
            version.drain.begin();
            self.retired.push(version);
        }
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        let running = self.slots.values().filter_map(|slot| slot.running.as_ref());
        running.for_each(|version| version.drain.begin());
    }

    pub fn retire_all(&mut self) {
        let slots = std::mem::take(&mut self.slots);
        self.retired.extend(slots.into_values().flat_map(Slot::into_versions));
        self.publish();
    }

    fn publish(&self) {
        for version in self.slots.values().filter_map(|slot| slot.running.as_ref()) {
            if let Some(child) = &version.child {
                child.tune(self.plan.provisions.tuning(&version.settings.executor));
            }
        }
        self.facilities.dispatcher.publish(routing::table(self));
    }
}
