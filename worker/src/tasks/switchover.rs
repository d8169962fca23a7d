//! Asks for a switchover and reports on it. The record drives it, so it goes on without Postgres or this worker.

use std::time::Duration;

use davit_model::{RequestId, SwitchoverStage, api};
use davit_planner::{requests, status};

use super::attempt::{Attempt, Context, Failure, Outcome};

pub async fn run(context: &Context, attempt: &mut Attempt<'_>, wish: &api::Switchover) -> Outcome {
    let (request, wish) = (attempt.task.request, wish.clone());
    let ask = async {
        Ok(context.cluster.ask(move |topology, view| requests::switchover(topology, view, request, &wish)).await?)
    };
    let change = async |attempt: &mut Attempt<'_>| {
        attempt.step("Let the new primary catch up", past(context, request, &[SwitchoverStage::CatchingUp])).await?;
        let changing = [SwitchoverStage::Closing, SwitchoverStage::Electing];
        attempt.step("Close the old primary and elect the new", past(context, request, &changing)).await
    };

    let outcome = match attempt.step("Choose the new primary", ask).await {
        Ok(()) => change(attempt).await,
        failure => failure,
    };
    attempt.ignore_cancel();
    if let Err(Failure::Cancelled) = outcome {
        context.cluster.ask(move |topology, _| requests::cancel_switchover(topology, request)).await?;
        if !matches!(stage(context, request).await, Some(SwitchoverStage::Electing | SwitchoverStage::Done)) {
            return Err(Failure::Cancelled);
        }
        change(attempt).await?;
    } else {
        outcome?;
    }
    attempt.step("Open it and update DNS", opened(context)).await
}

async fn stage(context: &Context, request: RequestId) -> Option<SwitchoverStage> {
    context
        .cluster
        .until(|topology, _| Some(topology.switchover.clone()))
        .await
        .filter(|it| it.request == request)
        .map(|it| it.stage)
}

/// There is no switchover in the record if the primary was where it was wanted already.
async fn past(context: &Context, request: RequestId, stages: &[SwitchoverStage]) -> Outcome {
    let outcome = context.cluster.until(|topology, _| {
        match topology.switchover.as_ref().filter(|it| it.request == request).map(|it| &it.stage) {
            Some(SwitchoverStage::Failed(reason)) => Some(Err(Failure::Permanent(reason.clone()))),
            Some(stage) if stages.contains(stage) => None,
            _ => Some(Ok(())),
        }
    });
    outcome.await
}

/// Elects without proof, on an operator's word.
pub async fn force(context: &Context, attempt: &mut Attempt<'_>, reason: &str) -> Outcome {
    let reason = reason.to_owned();
    let ask = async {
        Ok(context.cluster.ask(move |topology, view| requests::accept_data_loss(topology, view, &reason)).await?)
    };
    attempt.step("Accept the loss of data", ask).await?;
    let elected = context.within(Duration::from_secs(60), |topology, _| topology.primary.map(drop));
    attempt.step("Elect the member with the most data", elected).await?;
    attempt.step("Open it and update DNS", opened(context)).await
}

async fn opened(context: &Context) -> Outcome {
    context.within(Duration::from_secs(30), |topology, view| status::open_primary(topology, view).map(drop)).await
}
