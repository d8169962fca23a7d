//! Carries out the planner's steps, and notes what each has achieved.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use davit_model::{CopyId, Mark, agent::Assignment};
use davit_planner::member::{Applier, Comparison, Fill, Link, Step};
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    clocks::backoff,
    files,
    jobs::{Comparing, Finished},
    run::{Instance, Taken},
};
use crate::{engine::Refused, process::Process};

impl Instance {
    /// What a step achieves is noted for `assignment`, the one that it was chosen for, even if a newer one has come.
    pub async fn take(&mut self, step: Step, assignment: &Arc<Assignment>) -> anyhow::Result<Taken> {
        let (engine, topology) = (self.engine.clone(), &assignment.topology);
        match step {
            Step::Wait => return Ok(Taken::Pending),
            Step::Kill => {
                self.process.iter().for_each(|process| process.kill());
                self.attend(std::future::pending::<anyhow::Result<()>>()).await.ok();
            }
            Step::Fill(fill) => self.begin_fill(fill, assignment),
            Step::Adopt(copy) => self.adopt(copy).await?,
            Step::DiscardOldData => self.discard_old_data().await?,
            Step::Start => return self.start(assignment).await,
            Step::Close => self.attend(engine.close()).await?,
            Step::StopReceiver => self.attend(engine.stop_receiver()).await?,
            Step::StartApplier => {
                if self.answer.as_ref().is_some_and(|answer| matches!(answer.applier, Applier::Failed(_))) {
                    self.done.applier_retries = self.done.applier_retries.saturating_add(1);
                }
                self.attend(engine.start_applier()).await?;
            }
            Step::Sync => {
                self.attend(engine.sync(&self.data_dir()?)).await?;
                self.done.sealed = Some(topology.term);
            }
            Step::Compare(link) => return self.begin_compare(link, assignment),
            Step::Follow(link) => {
                // Even a failed attempt may have started the receiver, so the comparison is used up either way.
                self.done.followed = true;
                self.attend(engine.follow(topology, link)).await?;
            }
            Step::StopAwaiting => self.attend(engine.stop_awaiting()).await?,
            Step::Serve(open) => self.attend(engine.serve(open)).await?,
            Step::Admit => {
                self.attend(engine.admit(&topology.enforced.quorum)).await?;
                self.done.admitted = Some(topology.enforced.since);
            }
            Step::Detach => self.attend(engine.detach()).await?,
            Step::Enforce => {
                let position = self.attend(engine.enforce(topology.enforced.quorum.acks)).await?;
                self.done.mark = Some(Mark { since: topology.enforced.since, position });
            }
            Step::Beat => {
                self.jobs.beat.start(topology.term, async move { engine.beat().await });
                return Ok(Taken::Pending);
            }
            Step::Open => self.attend(engine.open()).await?,
        }
        Ok(Taken::Finished)
    }

    pub fn note_job(&mut self, finished: Finished) {
        match finished {
            Finished::Fill(fill, Ok(())) => (self.filled, self.problem) = (Some(fill), None),
            Finished::Fill(_, Err(error)) => self.complain(format!("cannot make its data directory: {error:#}")),
            Finished::Compare(Comparing { term, link, own }, Ok(upstream)) => {
                self.done.compared = Some(Comparison { term, link, own, upstream });
                self.done.followed = false;
                self.clocks.primary = Instant::now();
            }
            Finished::Compare(Comparing { link, .. }, Err(error)) => {
                if error.is::<Refused>() {
                    self.clocks.primary = Instant::now();
                }
                self.complain(format!("cannot connect to {}: {error}", link.upstream));
            }
            Finished::Beat(term, Ok(())) => (self.done.confirmed, self.beaten_at) = (Some(term), Some(Instant::now())),
            Finished::Beat(_, Err(error)) => self.complain(format!("cannot write the heartbeat: {error:#}")),
        }
    }

    fn data_dir(&self) -> anyhow::Result<std::path::PathBuf> {
        Ok(files::data_dir(&self.dir, self.state.data.context("it has no data directory")?.copy))
    }

    async fn save(&mut self, state: files::State) -> anyhow::Result<()> {
        files::store(self.dir.join(files::STATE), state.clone()).await?;
        self.state = state;
        Ok(())
    }

    fn begin_fill(&mut self, fill: Fill, assignment: &Arc<Assignment>) {
        let (engine, assignment, incoming) = (self.engine.clone(), assignment.clone(), self.dir.join(files::INCOMING));
        self.filled = None;
        self.jobs.fill.start(fill, async move { engine.fill(&assignment.topology, fill.donor, &incoming).await });
    }

    /// Writing the state file is the one act that switches directories.
    async fn adopt(&mut self, copy: CopyId) -> anyhow::Result<()> {
        let target = files::data_dir(&self.dir, copy);
        self.filled = None;
        files::remove_tree(&target).await?;
        tokio::fs::rename(self.dir.join(files::INCOMING), target).await?;
        let mut state = self.state.clone();
        state.data = Some(files::Data { copy, nonce: Uuid::new_v4(), adopted_after: state.launches });
        self.failed_starts = 0;
        self.save(state).await
    }

    async fn discard_old_data(&mut self) -> anyhow::Result<()> {
        let old: Vec<_> = self.state.data.iter().flat_map(|data| files::old_data(&self.dir, data.copy)).collect();
        self.attend(futures::future::try_join_all(old.iter().map(|dir| files::remove_tree(dir)))).await.map(drop)
    }

    async fn start(&mut self, assignment: &Assignment) -> anyhow::Result<Taken> {
        let pause = backoff(self.failed_starts, Duration::from_millis(500), Duration::from_secs(5));
        if self.failed_starts > 0 && self.exited_at.elapsed() < pause {
            return Ok(Taken::Pending);
        }
        let mut state = self.state.clone();
        state.launches += 1;
        self.save(state).await?;
        // A launch that fails counts as a run that ended at once.
        (self.exited_at, self.clocks.engine) = (Instant::now(), Instant::now());
        let command = self.engine.command(&assignment.topology, &self.data_dir()?);
        let launched = command.and_then(|command| Process::launch(command, &self.dir.join(files::LOG)));
        self.process = Some(Arc::new(launched.inspect_err(|_| self.failed_starts += 1)?));
        Ok(Taken::Finished)
    }

    fn begin_compare(&mut self, link: Link, assignment: &Arc<Assignment>) -> anyhow::Result<Taken> {
        let term = assignment.topology.term;
        if !self.jobs.compare.purpose().is_some_and(|running| running.term == term && running.link == link) {
            let own = self.answer.as_ref().context("the engine has not answered")?.log.clone();
            let (engine, assignment) = (self.engine.clone(), assignment.clone());
            let ask = async move { engine.upstream_position(&assignment.topology, link).await };
            self.jobs.compare.start(Comparing { term, link, own }, ask);
        }
        Ok(Taken::Pending)
    }
}
