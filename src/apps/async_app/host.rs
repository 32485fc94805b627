//! What an async app's runtime asks of the container.

use std::sync::Arc;
use std::time::Instant;

use super::queue::SharedQueue;
use super::responder::CallResponder;
use crate::api::abi::{AsyncHost, ForeignBody, ForeignResponder, ForeignWork, TakenRequest};
use crate::apps::blocking::WorkSubmitter;
use crate::sys::scheduling;

pub(super) struct Host {
    pub queue: Arc<SharedQueue>,
    pub work: Arc<WorkSubmitter>,
}

impl AsyncHost for Host {
    fn take(&self, is_first: bool, head: &mut dyn FnMut(&[u8])) -> Option<TakenRequest> {
        let mut queue = self.queue.queue.lock();
        let (request, slot) = queue.take(is_first)?;
        let needs_task = queue.needs_task();
        drop(queue);
        request.call.begin_handler();
        head(&request.call.head);
        let body = request.stream.map_or(ForeignBody::NONE, |it| it.into_reader(&request.call));
        let responder = CallResponder::new(request.call, request.context, self.queue.clone(), slot);
        Some(TakenRequest { body, responder: ForeignResponder::new(responder), needs_task })
    }

    fn execute(&self, work: ForeignWork) {
        self.work.submit(work);
    }

    fn before_park(&self) {
        scheduling::before_worker_sleeps(scheduling::is_contended(Instant::now()));
    }
}
