//! Stores the letters of all callers who are waiting in one commit.
//!
//! A commit costs about the same for one letter as for hundreds. One is in progress at a time, and
//! whatever arrives meanwhile goes into the next, so a lone caller never waits for company.

use std::collections::VecDeque;
use std::mem;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{LetterState, NewLetter, Outbox, OutboxError};
use crate::StoreError;
use crate::store::with_timeout;

/// The most letters that one caller may store at once.
const MAX_LETTERS: usize = 10_000;

/// A commit takes no further caller once it has this many letters, or this many bytes.
const BATCH_LETTERS: usize = 1000;
const BATCH_BYTES: usize = 16 << 20;

/// The most callers who may wait for a commit.
const MAX_WAITING: usize = 100_000;

type Stored = Result<Vec<LetterState>, OutboxError>;

#[derive(Default)]
pub(super) struct Intake(Mutex<Line>);

#[derive(Default)]
struct Line {
    callers: VecDeque<Caller>,
    /// A task is committing, and will come to every caller in the line.
    is_served: bool,
}

struct Caller {
    letters: Vec<NewLetter>,
    capacity: u32,
    reply: oneshot::Sender<Stored>,
}

impl Outbox {
    /// Stores all of `letters` or none, and returns their states once they are durable.
    pub(super) async fn put(&self, letters: Vec<NewLetter>) -> Stored {
        if letters.len() > MAX_LETTERS {
            let problem = format!("at most {MAX_LETTERS} letters can be stored at once");
            return Err(OutboxError::Unstorable(problem.into()));
        }
        let (reply, stored) = oneshot::channel();
        let needs_server = {
            let mut line = self.shared.intake.0.lock();
            if line.callers.len() >= MAX_WAITING {
                let problem = format!("{MAX_WAITING} callers are waiting for it already");
                return Err(StoreError::Unreachable(problem.into()).into());
            }
            line.callers.push_back(Caller { letters, capacity: self.settings.capacity, reply });
            !mem::replace(&mut line.is_served, true)
        };
        if needs_server {
            // It has its own task, so that a caller who leaves does not take the others' commit along.
            tokio::spawn(Server { outbox: self.clone(), has_finished: false }.serve());
        }
        let stopped = |_| StoreError::Failed("the task that commits letters has stopped".into());
        with_timeout(async { stored.await.map_err(stopped) }).await?
    }

    /// Stores one letter, and returns its id and its state.
    pub(super) async fn put_one(
        &self,
        letter: NewLetter,
    ) -> Result<(String, LetterState), OutboxError> {
        let id = letter.id.clone();
        Ok((id, self.put(vec![letter]).await?.pop().unwrap_or_default()))
    }
}

/// The one task that commits for an outbox while it has callers.
struct Server {
    outbox: Outbox,
    has_finished: bool,
}

impl Server {
    async fn serve(mut self) {
        while let Some(batch) = self.next_batch() {
            self.commit(batch).await;
            // The callers who have just been answered often have more, and should share the next commit.
            tokio::task::yield_now().await;
        }
    }

    fn next_batch(&mut self) -> Option<VecDeque<Caller>> {
        let mut line = self.outbox.shared.intake.0.lock();
        let (mut batch, mut letters, mut bytes) = (VecDeque::new(), 0, 0);
        while letters < BATCH_LETTERS
            && bytes < BATCH_BYTES
            && let Some(caller) = line.callers.pop_front()
        {
            if !caller.reply.is_closed() {
                letters += caller.letters.len();
                bytes += caller.letters.iter().map(|letter| letter.payload.len()).sum::<usize>();
                batch.push_back(caller);
            }
        }
        self.has_finished = batch.is_empty();
        line.is_served = !self.has_finished;
        line.is_served.then_some(batch)
    }

    async fn commit(&self, mut batch: VecDeque<Caller>) {
        let (mut letters, mut replies) = (Vec::new(), Vec::new());
        let (store, queue) = (self.outbox.store(), self.outbox.queue());
        let committing = async {
            let mut has_counted = false;
            while let Some(caller) = batch.front() {
                let has_room = self.has_room(caller, letters.len(), &mut has_counted).await?;
                let Some(caller) = batch.pop_front() else { break };
                if has_room {
                    replies.push((caller.reply, caller.letters.len()));
                    letters.extend(caller.letters);
                } else {
                    let _ = caller.reply.send(Err(OutboxError::Full));
                }
            }
            if letters.is_empty() { Ok(Vec::new()) } else { store.put(queue, &letters).await }
        };
        match with_timeout(committing).await {
            Ok(states) => {
                self.outbox.shared.wake.committed();
                let mut states = states.into_iter();
                for (reply, letters) in replies {
                    let _ = reply.send(Ok(states.by_ref().take(letters).collect()));
                }
            }
            Err(error) => {
                let copy = error.copies();
                let unanswered = batch.into_iter().map(|caller| caller.reply);
                for reply in replies.into_iter().map(|(reply, _)| reply).chain(unanswered) {
                    let _ = reply.send(Err(copy().into()));
                }
            }
        }
    }

    /// `accepted` letters of this batch are ahead of the caller's, and are not in the store yet.
    async fn has_room(
        &self,
        caller: &Caller,
        accepted: usize,
        has_counted: &mut bool,
    ) -> Result<bool, StoreError> {
        let (store, mut capacity) = (self.outbox.store(), self.outbox.capacity());
        capacity.limit = caller.capacity;
        if capacity.reserve(caller.letters.len()) {
            return Ok(true);
        }
        if !mem::replace(has_counted, true) {
            let size = store.size(self.outbox.queue());
            capacity.recount(async { Ok(size.await? + accepted as u64) }).await?;
            if capacity.reserve(caller.letters.len()) {
                return Ok(true);
            }
        }
        // Letters that are there already need no room.
        for letter in &caller.letters {
            if store.letter(&letter.id).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// If a store panics or the runtime stops, those who wait are told, and the next caller starts anew.
impl Drop for Server {
    fn drop(&mut self) {
        if !self.has_finished {
            *self.outbox.shared.intake.0.lock() = Line::default();
        }
    }
}
