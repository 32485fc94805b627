//! The `tracing` spans that are open, and those that each thread has entered.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tracing_core::Metadata;

use super::record::{FieldList, SpanData, unix_nanos};
use crate::api::request_id::{RequestId, TraceContext, random_id};

/// How many spans deep an event's context goes. The outer ones are left out.
const MAX_DEPTH: usize = 32;

/// By id, with the number of handles. It is in several parts, so that threads seldom meet.
type OpenSpans = BTreeMap<u64, (Arc<Span>, usize)>;
static OPEN: [Mutex<OpenSpans>; 64] = [const { Mutex::new(BTreeMap::new()) }; 64];

thread_local! {
    /// It has no destructor, which would keep an app's library in use until the thread exits.
    /// It is freed whenever it empties.
    static ENTERED: RefCell<ManuallyDrop<Vec<Arc<Span>>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

pub(super) struct Span {
    pub id: u64,
    pub metadata: &'static Metadata<'static>,
    pub request: Option<RequestId>,
    /// Outermost first. Each is shared with its span, which may record more.
    scope: Vec<(&'static str, Arc<Mutex<FieldList>>)>,
    /// If it is to be exported: its context, its parent's id and its start.
    traced: Option<(TraceContext, u64, u64)>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn open_spans(id: u64) -> MutexGuard<'static, OpenSpans> {
    lock(&OPEN[id as usize % OPEN.len()])
}

impl Span {
    /// Gives its id. It has one handle.
    pub fn open(
        metadata: &'static Metadata<'static>,
        fields: FieldList,
        parent: Option<&Self>,
        request: Option<RequestId>,
    ) -> u64 {
        let id = random_id();
        let outer = parent.map_or(&[][..], |parent| &parent.scope);
        let mut scope = outer[outer.len().saturating_sub(MAX_DEPTH - 1)..].to_vec();
        scope.push((metadata.name(), Arc::new(fields.into())));
        let trace = request.as_ref().and_then(RequestId::trace).filter(|trace| trace.is_sampled);
        let traced = trace.map(|trace| {
            let parent = parent.and_then(Self::context).filter(|it| it.trace_id == trace.trace_id);
            (TraceContext { span_id: id, ..trace }, parent.unwrap_or(trace).span_id, unix_nanos())
        });
        let span = Arc::new(Self { id, metadata, request, scope, traced });
        open_spans(id).insert(id, (span, 1));
        id
    }

    pub fn find(id: u64) -> Option<Arc<Self>> {
        Some(open_spans(id).get(&id)?.0.clone())
    }

    pub fn current() -> Option<Arc<Self>> {
        ENTERED.with_borrow(|entered| entered.last().cloned())
    }

    pub fn enter(id: u64) {
        ENTERED.with_borrow_mut(|entered| entered.extend(Self::find(id)));
    }

    pub fn exit(id: u64) {
        ENTERED.with_borrow_mut(|entered| {
            if let Some(index) = entered.iter().rposition(|span| span.id == id) {
                entered.remove(index);
            }
            if entered.is_empty() {
                **entered = Vec::new();
            }
        });
    }

    pub fn add_handle(id: u64) {
        open_spans(id).entry(id).and_modify(|(_, handles)| *handles += 1);
    }

    /// Gives the span if that was its last handle.
    pub fn drop_handle(id: u64) -> Option<Arc<Self>> {
        let mut open = open_spans(id);
        let (_, handles) = open.get_mut(&id)?;
        *handles -= 1;
        if *handles > 0 { None } else { Some(open.remove(&id)?.0) }
    }

    pub fn fields(&self) -> MutexGuard<'_, FieldList> {
        lock(&self.scope.last().expect("it is in its own scope").1)
    }

    /// Its name and fields, after those of the spans around it.
    pub fn scope(&self) -> Vec<(String, FieldList)> {
        self.scope.iter().map(|(name, fields)| ((*name).into(), lock(fields).clone())).collect()
    }

    pub fn context(&self) -> Option<TraceContext> {
        Some(self.traced?.0)
    }

    /// The span as ending now, if it is to be exported.
    pub fn finish(&self) -> Option<SpanData> {
        let (context, parent_id, start) = self.traced?;
        let (name, attributes) = (self.metadata.name().into(), self.fields().clone());
        Some(SpanData { name, context, parent_id, start, end: unix_nanos(), attributes })
    }
}
