//! The agent's part in a rewind: knowing when one is possible, and never losing track of one that has begun.

use std::sync::Arc;

use anyhow::Context;
use davit_model::agent::Assignment;
use davit_planner::member::Rewind;
use uuid::Uuid;

use super::{files, run::Instance};
use crate::engine::Rejected;

impl Instance {
    pub fn rewind_stage(&self) -> Rewind {
        match &self.state.rewind {
            Some(files::Rewind::Cutting) => Rewind::Spoiled("a rewind was cut short".into()),
            Some(files::Rewind::Spoiled(reason)) => Rewind::Spoiled(reason.clone()),
            Some(files::Rewind::Cut { after_launch, .. }) => {
                Rewind::Unverified { launched: self.state.launches > *after_launch }
            }
            None if self.state.awaiting_in != Some(self.state.launches) => Rewind::Impossible,
            None if self.jobs.plan_rewind.purpose().is_some() => Rewind::Planning,
            None => self
                .rewind_plan
                .as_ref()
                .map_or(Rewind::Possible, |plan| if plan.is_some() { Rewind::Planned } else { Rewind::Impossible }),
        }
    }

    /// Notes whether the engine waits for acknowledgements. Late is harmless for "yes"; "no" must come first.
    pub async fn note_awaiting(&mut self, awaiting: bool) -> anyhow::Result<()> {
        let awaiting_in = awaiting.then_some(self.state.launches);
        if self.state.awaiting_in != awaiting_in {
            self.save(|state| state.awaiting_in = awaiting_in).await?;
        }
        Ok(())
    }

    pub fn begin_planning_rewind(&mut self, assignment: &Arc<Assignment>) -> anyhow::Result<()> {
        let (engine, assignment, data) = (self.engine.clone(), assignment.clone(), self.data_dir()?);
        self.jobs.plan_rewind.start((), async move { engine.plan_rewind(&assignment.topology, &data).await });
        Ok(())
    }

    pub async fn rewind(&mut self) -> anyhow::Result<()> {
        let plan = self.rewind_plan.take().flatten().context("no rewind is planned")?;
        self.save(|state| {
            (state.rewind, state.rewinds) = (Some(files::Rewind::Cutting), state.rewinds + 1);
            state.data.iter_mut().for_each(|data| data.nonce = Uuid::new_v4());
        })
        .await?;
        self.engine.rewind(&self.data_dir()?, &plan).await?;
        tracing::warn!("cut {} unacknowledged transactions from {}", plan.cut, plan.file);
        self.save(|state| state.rewind = Some(files::Rewind::Cut { plan, after_launch: state.launches })).await
    }

    pub async fn verify_rewind(&mut self) -> anyhow::Result<()> {
        let (engine, Some(files::Rewind::Cut { plan, .. })) = (self.engine.clone(), self.state.rewind.clone()) else {
            return Ok(());
        };
        let verdict = match self.attend(engine.verify_rewind(&plan)).await {
            Ok(()) => None,
            Err(error) => Some(files::Rewind::Spoiled(error.downcast::<Rejected>()?.0)),
        };
        self.save(|state| state.rewind = verdict).await
    }
}
